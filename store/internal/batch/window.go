package batch

import "time"

const (
	// targetDelay is how much longer than with no queue a server may take. It is a third of the
	// time after which a call to etcd or the archive is given up.
	targetDelay = 500 * time.Millisecond
	// minWindow calls may always be in flight, so that an outage holds up no light traffic after it.
	minWindow = 2 * MaxCalls
)

// window bounds the calls in flight to what the server answers in good time.
//
// Without it, an overloaded server would have the queue, and would spend its time on calls that
// have been given up. Nobody would know whether those had landed, and heartbeats and results would
// wait behind them. In this process's own queue, a call can be refused cleanly.
type window struct {
	inFlight int
	// limit is 0 until the server has been slow.
	limit int
	// distance is how long the server takes with no queue, or 0 until it has answered.
	distance time.Duration
}

// passage is the calls that went out together.
type passage struct {
	// load is how many calls were in flight with them, themselves included.
	calls, load int
	began       time.Time
}

func (w *window) open() bool { return w.limit == 0 || w.inFlight < w.limit }

func (w *window) enter(calls int) passage {
	w.inFlight += calls
	return passage{calls, w.inFlight, time.Now()}
}

// leave scales the passage's load to one that would have taken the time allowed. A slow passage narrows
// the window to that. A quick one widens it by no more than its own calls, since it may have been lucky.
func (w *window) leave(p passage, err error) {
	w.inFlight -= p.calls
	took := max(time.Since(p.began), 1)
	if err == nil {
		w.gauge(p, took)
	}
	allowed := w.distance + targetDelay
	fits := int(min(max(time.Duration(p.load)*allowed/took, minWindow), maxQueued))
	switch {
	case took > allowed && (w.limit == 0 || fits < w.limit):
		w.limit = fits
	case took <= allowed && err == nil && w.limit != 0:
		w.limit = max(w.limit, min(fits, w.limit+p.calls))
	}
}

// gauge takes the quickest success for the distance. But a server that is slow through the narrowest
// window has probably got a slower disk or route, which holding calls back does not help. The queue
// may also be that of other processes, so this leaves the time allowed well short of a timeout.
func (w *window) gauge(p passage, took time.Duration) {
	switch {
	case w.distance == 0 || took < w.distance:
		w.distance = took
	case w.limit == minWindow && p.load < minWindow+MaxCalls && took > w.distance+targetDelay:
		w.distance = max(w.distance, targetDelay)
	}
}
