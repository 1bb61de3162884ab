// Package attention records attention over a paged cache, a dense cache, an
// application's own [Pools] or no cache, for batches that mix prefill, chunked
// prefill and decode.
//
// Make one [Attention] for each kind of layer. For each step, make one [Plan],
// and call [Attention.Forward] with it for every layer. Nothing runs until the
// recording is submitted. docs/attention.md has the formula and every option.
//
// Types that say nothing of goroutines, such as Config and Args, are plain data.
package attention

import (
	"fmt"
	"maps"
	"slices"

	"github.com/vkattn/vkattn/attention/internal/forward"
	"github.com/vkattn/vkattn/engine"
)

// An Attention is one Config on one device. It owns no device memory, so it
// needs no closing. Goroutines may share it.
type Attention struct {
	dev     *engine.Device
	name    string
	config  Config
	options Options
	impl    Implementation
	formula *forward.Formula
}

// New returns attention by the tuned kernels.
func New(dev *engine.Device, config Config) (*Attention, error) {
	return Instantiate(dev, Tuned, config, nil)
}

// Name returns the name of the implementation.
func (a *Attention) Name() string { return a.name }

// Config returns the config, with its defaults filled in.
func (a *Attention) Config() Config {
	config := a.config
	config.Slopes = slices.Clone(config.Slopes)
	return config
}

// Options returns a copy of the options that it was made with.
func (a *Attention) Options() Options { return maps.Clone(a.options) }

// KVBlockSize returns the cache block size that the implementation prefers.
func (a *Attention) KVBlockSize() int { return a.impl.KVBlockSize() }

// QBlockSize returns the most query tokens in an atom.
func (a *Attention) QBlockSize() int { return a.impl.QBlockSize() }

// Forward records one layer of a step: it stores the new keys and values, then
// the queries attend. An error fails the recording, and Submit returns it.
//
// The first call that needs a kernel compiles it. Unless the device's tuning file
// has the outcome, it also waits for a small step that checks that kernel on the
// device; one that fails is replaced by a safer one. See [Attention.Warning]. That
// step queues behind earlier work, so signal any semaphore that such work waits for first.
func (a *Attention) Forward(rec *engine.Recording, plan *Plan, args Args) {
	var err error
	switch {
	case rec.Err() != nil:
	case rec.Device() != a.dev:
		err = fmt.Errorf("%w: the recording", engine.ErrWrongDevice)
	case plan == nil || plan.attn != a:
		err = invalid("the plan was not made by this Attention")
	default:
		plan.tellCache(rec, args.Mask != nil || args.Bias != nil)
		err = a.impl.Forward(rec, plan, args)
	}
	if err != nil {
		rec.Fail(fmt.Errorf("attention: %w", err))
	}
}
