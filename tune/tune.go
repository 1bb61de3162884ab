// Package tune finds the fastest attention kernels on the device at hand, and
// with [Linear] the fastest tiles for a model's linear layers.
//
// The winners are saved in the user's cache folder, by device, driver and kernel
// version, and [attention.New] and model.Load use them from then on. The variable
// VKATTN_TUNING_DIR moves the folder; "off" there disables saved tuning.
package tune

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/trial"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/tuning"
	"github.com/vkattn/vkattn/paged"
)

// Options describe the work to tune for. The zero value suits most uses. It is plain data.
type Options struct {
	// CacheType is the type of the KV cache; f16 by default.
	CacheType engine.DType
	// Keys is a typical context length; 4,096 by default.
	Keys int
	// Progress, if set, is called after each variant.
	Progress func(Variant)
}

// A Variant is one set of kernel options, and how it did. It is plain data.
type Variant struct {
	Phase  string // "decode", "prefill" or "f16 prefill"; from [Linear], "linear, " and a Tile.Phase
	Change string // from the best variant before it
	Time   time.Duration
	// Rejected says why it cannot be used: it is wrong, or it does not compile.
	Rejected error
}

// A Result is the outcome of tuning one shape. It is plain data.
type Result struct {
	Options         attention.Options
	Decode, Prefill Gain
	// File is where the result was saved, or "" if saving is off.
	File string
}

// A Gain compares least times. It is plain data.
type Gain struct{ Default, Tuned time.Duration }

// Run tunes the kernels for a config's head counts and sizes, and saves the
// winners for every config with the same head sizes and GQA ratio. Only a
// variant that agrees with the reference can win. It takes seconds on a GPU,
// and a minute or so on a CPU driver, most of it compiling.
func Run(ctx context.Context, dev *engine.Device, config attention.Config, o Options) (Result, error) {
	if o.Keys < 0 {
		return Result{}, fmt.Errorf("%w: tuning for %d keys, want 1 or more", engine.ErrInvalid, o.Keys)
	}
	if o.Keys == 0 {
		o.Keys = 4096
	}
	// Deterministic mode leaves out earlier tuning.
	config = attention.Config{QHeads: config.QHeads, KVHeads: config.KVHeads, HeadDim: config.HeadDim, ValueDim: config.ValueDim, Deterministic: true}
	untuned, err := checkedDefault(ctx, dev, config, o.CacheType)
	if err != nil {
		return Result{}, err
	}
	s := &search{dev: dev, config: untuned.Config(), options: o, best: untuned.Path().Options}
	s.config.Deterministic = false

	m := kernel.Profile(dev).Matrices
	matrices := m.Present() && !m.Emulated && s.best["matrices"] == nil // emulated ones never win
	var result Result
	if result.Decode, err = s.tune(ctx, decodePhase(o.Keys, matrices)); err != nil {
		return Result{}, err
	}
	if result.Prefill, err = s.tune(ctx, prefillPhase(o.Keys, kernel.Profile(dev).ForCPU())); err != nil {
		return Result{}, err
	}
	if matrices {
		inUse := untuned.Tolerance(engine.F16, engine.F16) > untuned.Tolerance(engine.F32, engine.F32)
		s.options.CacheType = engine.F16
		if _, err = s.tune(ctx, matrixPhase(o.Keys, inUse)); err != nil {
			return Result{}, err
		}
	}
	result.Options, result.File = s.best, tuning.Path(dev.Info())
	return result, tuning.Update(dev.Info(), func(f *tuning.File) {
		f.Winners[tuning.Shape(s.config.QHeads/s.config.KVHeads, s.config.HeadDim, s.config.ValueDim)] = s.best
	})
}

// checkedDefault returns the config's attention once a step through both kernels
// has moved it off any path that fails its self-check.
func checkedDefault(ctx context.Context, dev *engine.Device, config attention.Config, cacheType engine.DType) (*attention.Attention, error) {
	step := []paged.Entry{{Seen: 64, Queries: 1}, {Seen: 64, Queries: 64}}
	t, err := trial.New(ctx, dev, trial.Case{Config: config, Sequences: step, Type: cacheType})
	if err != nil {
		return nil, err
	}
	return t.Attention, errors.Join(t.Run(ctx), t.Close())
}

// A phase tunes one kernel, on steps that are typical of it.
type phase struct {
	name    string
	steps   [][]paged.Entry
	input   engine.DType
	numbers []string            // options to halve and to double
	changes []attention.Options // to try after that, in order
}

func decodePhase(keys int, matrices bool) phase {
	batch := make([]paged.Entry, 8)
	for i := range batch {
		batch[i] = paged.Entry{Seen: keys/4 + i, Queries: 1}
	}
	p := phase{
		name: "decode", steps: [][]paged.Entry{{{Seen: keys, Queries: 1}}, batch},
		numbers: []string{"lanes", "decode_rows", "decode_team", "decode_step", "decode_groups"},
		changes: []attention.Options{{"fast_unpack": false}},
	}
	if matrices {
		p.changes = append(p.changes, attention.Options{"decode_matrices": true})
	}
	return p
}

func prefillSteps(keys int) [][]paged.Entry {
	return [][]paged.Entry{{{Seen: keys/4 + 1, Queries: keys/16 + 1}}}
}

func prefillPhase(keys int, forCPU bool) phase {
	p := phase{name: "prefill", steps: prefillSteps(keys), numbers: []string{"prefill_rows", "prefill_team", "prefill_step", "prefill_groups"}}
	if !forCPU { // the default suits the compiler that is worst with registers, and another may fit far more rows
		p.changes = []attention.Options{{"prefill_rows": 4}, {"prefill_rows": 8}}
	}
	return p
}

// matrixPhase gives the matrices their best step before it judges them against the plain kernel.
func matrixPhase(keys int, inUse bool) phase {
	changes := []attention.Options{{"matrix_step": 32}, {"matrix_step": 64}, {"matrix_subgroups": 8}, {"fragments": false}, {"matrices": false}}
	if !inUse {
		changes = []attention.Options{{"matrices": true}, {"matrices": true, "matrix_step": 32}, {"matrices": true, "matrix_step": 64}}
	}
	return phase{name: "f16 prefill", steps: prefillSteps(keys), input: engine.F16, changes: changes}
}

// A search improves one option at a time.
type search struct {
	dev     *engine.Device
	config  attention.Config
	options Options
	best    attention.Options

	phase    phase
	trials   []*trial.Trial
	bestTime time.Duration
}

func (s *search) tune(ctx context.Context, p phase) (gain Gain, err error) {
	s.phase, s.trials, s.bestTime = p, nil, 0
	defer func() {
		for _, t := range s.trials {
			err = errors.Join(err, t.Close())
		}
	}()
	for _, step := range p.steps {
		t, err := trial.New(ctx, s.dev, trial.Case{
			Config: s.config, Options: s.best, Sequences: step, Type: s.options.CacheType, Input: p.input, Rotate: true,
		})
		if err != nil {
			return gain, err
		}
		s.trials = append(s.trials, t)
	}
	if s.bestTime, err = s.measure(ctx, s.best); err != nil {
		return gain, fmt.Errorf("the default %s kernel fails on this device; please report the output of `vkattn check`: %w", p.name, err)
	}
	gain.Default = s.bestTime

	for _, name := range p.numbers {
		if err := s.climb(ctx, name); err != nil {
			return gain, err
		}
	}
	for _, change := range p.changes {
		if _, err := s.try(ctx, change); err != nil {
			return gain, err
		}
	}
	gain.Tuned = s.bestTime
	return gain, nil
}

// climb doubles an option while that wins; if it never does, it halves it likewise.
func (s *search) climb(ctx context.Context, name string) error {
	start := s.best[name].(int)
	for _, next := range []func(int) int{func(n int) int { return 2 * n }, func(n int) int { return (n + 1) / 2 }} {
		for value := next(start); value != s.best[name] && s.worthTrying(name, value); value = next(value) {
			won, err := s.try(ctx, attention.Options{name: value})
			if err != nil {
				return err
			}
			if !won {
				break
			}
		}
		if s.best[name] != start {
			break
		}
	}
	return nil
}

func (s *search) worthTrying(name string, value int) bool {
	switch name {
	case "lanes":
		return kernel.Profile(s.dev).Subgroups.Has(value)
	case "decode_rows":
		return value < 2*s.config.QHeads/s.config.KVHeads
	default:
		return true
	}
}

// try keeps a change if it is right, and faster by more than timing noise.
func (s *search) try(ctx context.Context, change attention.Options) (won bool, err error) {
	options := maps.Clone(s.best)
	maps.Copy(options, change)
	if maps.Equal(options, s.best) {
		return false, nil
	}
	v := Variant{Phase: s.phase.name, Change: describe(change)}
	v.Time, v.Rejected = s.measure(ctx, options)
	switch {
	case errors.Is(v.Rejected, engine.ErrInvalid): // no such kernel
		return false, nil
	case ctx.Err() != nil || s.dev.Err() != nil:
		return false, errors.Join(ctx.Err(), s.dev.Err())
	case s.options.Progress != nil:
		s.options.Progress(v)
	}
	if v.Rejected != nil || !faster(v.Time, s.bestTime) {
		return false, nil
	}
	// The best so far runs again, in case it was timed at a busy moment.
	again, err := s.measure(ctx, s.best)
	if s.bestTime = min(s.bestTime, again); err != nil || !faster(v.Time, s.bestTime) {
		return false, err
	}
	s.best, s.bestTime = options, v.Time
	return true, nil
}

func describe(change attention.Options) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(change)) {
		parts = append(parts, fmt.Sprintf("%s=%v", name, change[name]))
	}
	return strings.Join(parts, " ")
}

func faster(a, b time.Duration) bool { return a < b-b/25 }

// measure checks a variant, and returns the sum of its least times on the phase's steps.
func (s *search) measure(ctx context.Context, options attention.Options) (total time.Duration, err error) {
	const checkedRows = 64
	attn, err := attention.Instantiate(s.dev, attention.Tuned, s.config, options)
	if err != nil {
		return 0, err
	}
	for _, t := range s.trials {
		if err := t.Replan(attn); err != nil {
			return 0, err
		}
		if err := t.Check(ctx, checkedRows); err != nil {
			return 0, err
		}
		least, err := leastTime(ctx, t)
		if err != nil {
			return 0, err
		}
		total += least
	}
	return total, nil
}

// leastTime returns that of one layer.
func leastTime(ctx context.Context, t *trial.Trial) (least time.Duration, err error) {
	const budget, leastRuns = 200 * time.Millisecond, 5
	loop, err := t.NewLoop(ctx, t.RecordLayer)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, loop.Close()) }()
	least = math.MaxInt64
	for runs, began := 0, time.Now(); runs < leastRuns || time.Since(began) < budget; runs++ {
		took, err := loop.Run(ctx)
		if err != nil {
			return 0, err
		}
		least = min(least, took)
	}
	return least, nil
}
