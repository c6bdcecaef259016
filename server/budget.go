package server

import "sync/atomic"

const (
	// The last eighth of a budget is kept for requests that hold no more than
	// smallRequest, so that a flood of large bodies does not stop ordinary payments.
	reserveDivisor = 8
	smallRequest   = 64 << 10
)

// budget counts the bytes that are held for all protected requests.
type budget struct {
	limit, used atomic.Int64
}

// account is one request's share of a budget. It is returned when its last user
// leaves, since a handler can outlive its request.
type account struct {
	budget *budget
	held   atomic.Int64
	users  atomic.Int32
}

// take holds n more bytes if there is room.
func (a *account) take(n int) bool {
	limit := a.budget.limit.Load()
	if a.held.Load()+int64(n) > smallRequest {
		limit -= limit / reserveDivisor
	}
	for {
		used := a.budget.used.Load()
		if used+int64(n) > limit {
			return false
		}
		if a.budget.used.CompareAndSwap(used, used+int64(n)) {
			a.held.Add(int64(n))
			return true
		}
	}
}

// adjust holds n more bytes whether or not there is room, or with a negative n
// gives some back.
func (a *account) adjust(n int) {
	a.budget.used.Add(int64(n))
	a.held.Add(int64(n))
}

func (a *account) join() { a.users.Add(1) }

func (a *account) leave() {
	if a.users.Add(-1) == 0 {
		a.budget.used.Add(-a.held.Swap(0))
	}
}
