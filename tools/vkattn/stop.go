package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
)

var errOutput = errors.New("cannot write to standard output")

// output is a command's standard output. The first write that fails, as on a
// full disk, stops the command and becomes its error.
type output struct {
	to   io.Writer
	stop context.CancelFunc
	err  error
}

func (o *output) Write(data []byte) (int, error) {
	if o.err != nil {
		return 0, o.err
	}
	n, err := o.to.Write(data)
	if err == nil {
		return n, nil
	}
	named, ok := errors.AsType[*fs.PathError](err)
	if ok {
		err = named.Err // the path is /dev/stdout, wherever that leads
	}
	o.err = fmt.Errorf("%w: %w", errOutput, err)
	o.stop()
	return n, o.err
}

// interruptible returns what work returns, or the context's error as soon as it
// has one. It is for work that takes no context, and may be left to end with the process.
func interruptible[T any](ctx context.Context, work func() (T, error)) (T, error) {
	var value T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = work()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		var none T
		return none, ctx.Err()
	}
}
