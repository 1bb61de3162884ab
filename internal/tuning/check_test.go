package tuning_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/tuning"
)

// check returns the error of a check whose attempt gives outcome, and whether it was attempted.
func check(dev *engine.Device, name string, lastResort bool, outcome error) (attempted bool, err error) {
	err = tuning.Check(dev, name, lastResort, func() error {
		attempted = true
		return outcome
	})
	return attempted, err
}

func TestWhichOutcomesAreRemembered(t *testing.T) {
	t.Setenv(tuning.Variable, t.TempDir())
	first := enginetest.Open(t, engine.Options{})
	cases := map[string]struct {
		lastResort    bool
		outcome, then error // then is nil where it is attempted again, or had passed
		again         bool
	}{
		"a pass":                 {},
		"a failure":              {outcome: tuning.ErrFailed, then: tuning.ErrFailed},
		"a lost device":          {outcome: engine.ErrDeviceLost, then: tuning.ErrFailed},
		"a lack of memory":       {outcome: engine.ErrOutOfMemory, again: true},
		"a last resort's pass":   {lastResort: true},
		"a last resort's defeat": {lastResort: true, outcome: tuning.ErrFailed, again: true},
	}
	for name, c := range cases {
		_, err := check(first, name, c.lastResort, c.outcome)
		require.ErrorIs(t, err, c.outcome, name)
	}
	later := enginetest.Open(t, engine.Options{})
	for name, c := range cases {
		attempted, err := check(later, name, c.lastResort, nil)
		assert.Equal(t, c.again, attempted, name)
		assert.ErrorIs(t, err, c.then, name)
	}
}

func TestAnAttemptThatEndedItsProcessIsNotRepeated(t *testing.T) {
	const child = "TUNING_TEST_CHILD"
	if os.Getenv(child) != "" {
		_ = tuning.Check(enginetest.Open(t, engine.Options{}), "fatal", false, func() error {
			os.Exit(3)
			return nil
		})
	}
	dir := t.TempDir()
	t.Setenv(tuning.Variable, dir)
	command := exec.CommandContext(t.Context(), os.Args[0], "-test.run", t.Name())
	command.Env = append(os.Environ(), child+"=1")
	exit, ok := errors.AsType[*exec.ExitError](command.Run())
	require.True(t, ok && exit.ExitCode() == 3)

	dev := enginetest.Open(t, engine.Options{})
	attempted, err := check(dev, "fatal", false, nil)
	assert.False(t, attempted)
	require.ErrorIs(t, err, tuning.ErrFailed)

	left, _ := filepath.Glob(filepath.Join(dir, "*.attempt"))
	require.Len(t, left, 1)
	assert.ErrorContains(t, err, left[0])
	require.NoError(t, os.Chtimes(left[0], time.Time{}, time.Now().Add(-25*time.Hour)))
	attempted, err = check(dev, "fatal", false, nil)
	assert.True(t, attempted, "a day later")
	require.NoError(t, err)
	assert.NoFileExists(t, left[0])
}

func TestAnAttemptInProgressIsNotTakenForACrash(t *testing.T) {
	t.Setenv(tuning.Variable, t.TempDir())
	one, other := enginetest.Open(t, engine.Options{}), enginetest.Open(t, engine.Options{})
	require.NoError(t, tuning.Check(one, "shared", false, func() error {
		attempted, err := check(other, "shared", false, nil)
		assert.True(t, attempted)
		return err
	}))
}
