package batch

import "time"

const (
	// targetDelay is how much longer than its fastest answer a server may take. It is a third of the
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
	// fastest is the time of the quickest success, which stands for the server's distance.
	fastest time.Duration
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
	if err == nil && (w.fastest == 0 || took < w.fastest) {
		w.fastest = took
	}
	allowed := w.fastest + targetDelay
	fits := int(min(max(time.Duration(p.load)*allowed/took, minWindow), maxQueued))
	switch {
	case took > allowed && (w.limit == 0 || fits < w.limit):
		w.limit = fits
	case took <= allowed && err == nil && w.limit != 0:
		w.limit = max(w.limit, min(fits, w.limit+p.calls))
	}
}
