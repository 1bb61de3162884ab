package main

import (
	"context"
	"io/fs"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/model"
)

// A fullDisk takes some bytes, and then no more.
type fullDisk struct{ room int }

func (d *fullDisk) Write(data []byte) (int, error) {
	n := min(len(data), d.room)
	d.room -= n
	if n < len(data) {
		return n, &fs.PathError{Op: "write", Path: "/dev/stdout", Err: syscall.ENOSPC}
	}
	return n, nil
}

func TestAFullDiskFailsEveryCommand(t *testing.T) {
	generate := []string{"generate", "--model", tinyWithTokenizer(t), "--prompt", "a", "--max-tokens", "100"}
	for _, args := range [][]string{
		{"help"}, {"run", "--help"}, {"version"}, {"devices", "--json"}, {"run", smallFile(t), "--impl", "reference"},
		generate, append(generate, "--prompt", "b"),
	} {
		var stderr strings.Builder
		assert.Equal(t, exitFailed, execute(t.Context(), args, &fullDisk{room: 3}, &stderr), args)
		assert.Equal(t, "vkattn "+args[0]+": cannot write to standard output: "+syscall.ENOSPC.Error()+"\n", stderr.String())
	}
}

func TestAFullDiskEndsTheWork(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	generated := 0
	stream := func(yield func(model.Event, error) bool) {
		for generated = 1; generated < 1000 && yield(model.Event{Token: 7}, nil); generated++ {
		}
	}
	err := new(completion).read(stream, false, false, &output{to: &fullDisk{room: len("7,7,7")}, stop: cancel})
	require.ErrorIs(t, err, syscall.ENOSPC)
	assert.Equal(t, 4, generated)
	assert.Error(t, ctx.Err(), "the other prompts of a batch stop too")
}

func TestAnInterruptDoesNotWaitForTheWork(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	_, err := interruptible(ctx, func() (int, error) {
		cancel()
		<-t.Context().Done()
		return 1, nil
	})
	require.ErrorIs(t, err, context.Canceled)
}
