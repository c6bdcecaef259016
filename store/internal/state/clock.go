package state

import "time"

// Clocks is the store's memory of the wall clocks that have dated its records.
//
// A record's age is the difference of two clocks: the one that dated it and the one that
// judges it. Either may be wrong, and to a lone server a clock that has jumped ahead looks
// just like a long stop. So the store carries each clock that it has seen forward, by
// time that a process has measured while it ran, and judges by the slowest. A clock keeps
// its say for one to two retentions, by when all that it dated has truly expired.
type Clocks struct {
	// Current is the slowest clock of this period, and Previous that of the one before.
	// A period lasts for one retention.
	Current  time.Time `json:"current"`
	Previous time.Time `json:"previous"`
	// Age is how much of this period has passed.
	Age time.Duration `json:"age"`
	// WrittenAt is by the writer's own clock. It is only shown to people.
	WrittenAt time.Time `json:"written_at"`

	Version Version `json:"-"`
}

// After returns the clocks once some measured time has passed, at whose end a process's
// own clock shows now.
func (c Clocks) After(passed, retention time.Duration, now time.Time) Clocks {
	c.Current, c.Previous, c.Age = c.Current.Add(passed), c.Previous.Add(passed), c.Age+passed
	if c.Age >= retention {
		c.Current, c.Previous, c.Age = now, c.Current, 0
	}
	if now.Before(c.Current) {
		c.Current = now
	}
	c.WrittenAt = now
	return c
}

// Slowest is the time by which the retention is judged.
func (c Clocks) Slowest() time.Time {
	if c.Previous.Before(c.Current) {
		return c.Previous
	}
	return c.Current
}
