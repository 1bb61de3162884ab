// Package panics turns a panic into an error, so that a bug in a goroutine
// of the library does not end the application.
package panics

import (
	"errors"
	"fmt"
	"runtime/debug"
)

// Err is matched by every error that was a panic.
var Err = errors.New("vkattn: panic")

// Catch runs work, and returns nil, or its panic's value and stack as an [Err].
func Catch(work func()) (err error) {
	defer func() {
		cause := recover()
		if cause != nil {
			err = fmt.Errorf("%w: %v\n%s", Err, cause, debug.Stack())
		}
	}()
	work()
	return nil
}
