package hub

import (
	"testing"
	"time"
)

// SetPause makes every pause between tries last for d, until the test ends.
func SetPause(t *testing.T, d time.Duration) {
	after = func(time.Duration) <-chan time.Time { return time.After(d) }
	t.Cleanup(func() { after = time.After })
}
