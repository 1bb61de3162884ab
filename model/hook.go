package model

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/vkattn/vkattn/internal/ops"
)

var (
	// ErrHook means that a request's Hook failed, panicked, or left a logit that is NaN or plus
	// infinity, or that the function of [Generator.ScoreEach] failed. Its own error matches too.
	ErrHook = errors.New("model: the logits hook failed")
	// ErrNoToken means that a request's options together ban every token, or that the
	// vocabulary cannot spell what its Schema or Choices need next.
	ErrNoToken = errors.New("model: no token is left to choose")

	errGoexit  = errors.New("it called runtime.Goexit")
	errDamaged = fmt.Errorf("%w: some logits are not numbers, or are infinite, so the weights are probably damaged", ErrFormat)
)

func notFinite(x float32) bool { return !within(float64(x), -math.MaxFloat32, math.MaxFloat32) }

// guarded runs the application's code, and turns its failure into ErrHook. The code gets a
// goroutine of its own, since nothing can stop [runtime.Goexit] from ending that.
func guarded(call func() error) error {
	outcome := make(chan error)
	go func() {
		err := errGoexit
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("it panicked: %v", cause)
			}
			outcome <- err
		}()
		err = call()
	}()
	if err := <-outcome; err != nil {
		return fmt.Errorf("%w: %w", ErrHook, err)
	}
	return nil
}

// runHook lets the request's hook change a row of logits, and makes them fit for the device.
func (j *job) runHook(logits []float32) error {
	if slices.ContainsFunc(logits, notFinite) {
		return errDamaged
	}
	err := guarded(func() error { return j.Hook(slices.Clone(j.generated()), logits) })
	if err != nil {
		return err
	}

	anyLeft := false
	for id, logit := range logits {
		switch {
		case logit <= ops.Banned:
			logits[id] = ops.Banned
		case notFinite(logit):
			return fmt.Errorf("%w: it set the logit of token %d to %v", ErrHook, id, logit)
		default:
			anyLeft = true
		}
	}
	if !anyLeft {
		return fmt.Errorf("%w: the hook set every logit to minus infinity", ErrNoToken)
	}
	return nil
}
