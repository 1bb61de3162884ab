// Package bench times attention beside its floors. The command, the comparison
// with ggml and the Go benchmarks all measure with it, so their figures agree.
//
// A timed run is one Submit of a recording made once: the attention of one
// layer, reduction included, over shuffled blocks that are already on the device.
// On a GPU it is several layers of a [trial.Rotation], and times are for each layer.
package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/trial"
)

const (
	leastRuns, mostRuns = 5, 1000
	// sampledRows is about how many rows are compared with the reference.
	sampledRows = 32
)

// A Bench is a shape that is ready to time. One goroutine may use it at a time.
type Bench struct {
	// First is the time to plan, record, compile and run for the first time.
	First time.Duration
	// Bytes are the keys and values that a layer needs, and Flops its arithmetic.
	Bytes, Flops int64
	Rotation     trial.Rotation

	trial *trial.Trial
	loop  *trial.Loop
}

// New puts a shape on the device and runs it once. Base gives the choices that
// a shape does not make, and may be zero. Close the result.
func New(ctx context.Context, dev *engine.Device, shape Shape, base trial.Case) (*Bench, error) {
	if need, has := shape.leastBytes(), float64(dev.Info().Memory); need > has {
		return nil, fmt.Errorf("%w: the shape needs %.1f GiB, and the device has %.1f", engine.ErrOutOfMemory, need/(1<<30), has/(1<<30))
	}
	c := base
	c.Rotate = true
	c.Config.QHeads, c.Config.KVHeads, c.Config.HeadDim = shape.QHeads, shape.KVHeads, shape.HeadDim
	c.Type, c.Sequences, c.SharedPrefix = shape.Type, shape.entries(), shape.SharedPrefix
	t, err := trial.New(ctx, dev, c)
	if err != nil {
		return nil, err
	}
	b := &Bench{
		Bytes: t.TokensRead() * t.Cache.BytesPerToken() / int64(t.Rotation.Layers), Flops: 2 * t.MultiplyAdds(),
		Rotation: t.Rotation, trial: t,
	}
	start := time.Now()
	err = t.Replan(t.Attention)
	if err == nil {
		err = t.Run(ctx)
	}
	b.First = time.Since(start)
	if err == nil {
		b.loop, err = t.NewLoop(ctx, t.RecordLayer)
	}
	if err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return b, nil
}

// Close frees the bench's memory.
func (b *Bench) Close() error { return errors.Join(b.loop.Close(), b.trial.Close()) }

// Run does one timed run's work, which is Rotation.PerRun layers.
func (b *Bench) Run(ctx context.Context) error {
	_, err := b.loop.Run(ctx)
	return err
}

// Check compares sampled rows of the last run with the reference. Above the
// tolerance of the kernel path, it returns trial.ErrWrong beside the error.
func (b *Bench) Check(ctx context.Context) (maxError float64, err error) {
	maxError, err = b.trial.MaxError(ctx, sampledRows)
	if err == nil && maxError > b.trial.Tolerance() {
		err = fmt.Errorf("%w: an error of %.2g, and the tolerance is %g", trial.ErrWrong, maxError, b.trial.Tolerance())
	}
	return maxError, err
}

// A Timing summarizes runs. It is plain data.
type Timing struct {
	Median, Least time.Duration
	Runs          int
}

// Time repeats the run for about the budget, and five times at least.
func (b *Bench) Time(ctx context.Context, budget time.Duration) (Timing, error) {
	return repeat(ctx, b.loop, budget)
}

func repeat(ctx context.Context, loop *trial.Loop, budget time.Duration) (Timing, error) {
	var times []time.Duration
	for begin := time.Now(); len(times) < leastRuns || len(times) < mostRuns && time.Since(begin) < budget; {
		took, err := loop.Run(ctx)
		if err != nil {
			return Timing{}, err
		}
		times = append(times, took)
	}
	slices.Sort(times)
	return Timing{Median: times[len(times)/2], Least: times[0], Runs: len(times)}, nil
}

// ReadFloor returns the least time of a kernel that only reads the same keys and values.
func (b *Bench) ReadFloor(ctx context.Context, budget time.Duration) (time.Duration, error) {
	return b.floor(ctx, budget, b.trial.RecordReadFloor)
}

// ArithmeticFloor returns the least time of a kernel that only does as many multiply-adds.
func (b *Bench) ArithmeticFloor(ctx context.Context, budget time.Duration) (time.Duration, error) {
	return b.floor(ctx, budget, func(rec *engine.Recording, _, variant int) { b.trial.RecordArithmeticFloor(rec, variant) })
}

func (b *Bench) floor(ctx context.Context, budget time.Duration, record func(rec *engine.Recording, layer, variant int)) (time.Duration, error) {
	var least [trial.FloorVariants]time.Duration
	for variant := range least {
		loop, err := b.trial.NewLoop(ctx, func(rec *engine.Recording, layer int) { record(rec, layer, variant) })
		if err != nil {
			return 0, err
		}
		t, err := repeat(ctx, loop, budget/trial.FloorVariants)
		err = errors.Join(err, loop.Close())
		if err != nil {
			return 0, err
		}
		least[variant] = t.Least
	}
	return slices.Min(least[:]), nil
}

// A Result is all that is measured of a shape. It is plain data.
type Result struct {
	Shape
	trial.Rotation
	Device       string  `json:"device"`
	MedianMS     float64 `json:"median_ms"`
	MinMS        float64 `json:"min_ms"`
	Runs         int     `json:"runs"`
	FirstMS      float64 `json:"first_ms"`
	FloorMS      float64 `json:"floor_ms"`
	ArithmeticMS float64 `json:"arithmetic_ms"`
	MaxError     float64 `json:"max_error"`
	Tolerance    float64 `json:"tolerance"`
	// The rates are those of the least time.
	GBPerSecond    float64 `json:"gb_per_s"`
	GFlopPerSecond float64 `json:"gflop_per_s"`
	// Warning is what kept the best kernels from running, if anything.
	Warning error `json:"-"`
}

// Milliseconds is the unit of results.
func Milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// Measure checks a shape, then times it for the budget and each floor for half
// as long. A wrong result is an error, since its time would mean nothing.
func Measure(ctx context.Context, dev *engine.Device, shape Shape, base trial.Case, budget time.Duration) (r Result, err error) {
	b, err := New(ctx, dev, shape, base)
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	maxError, err := b.Check(ctx)
	if err != nil {
		return r, err
	}
	t, err := b.Time(ctx, budget)
	if err != nil {
		return r, err
	}
	read, err := b.ReadFloor(ctx, budget/2)
	if err != nil {
		return r, err
	}
	arithmetic, err := b.ArithmeticFloor(ctx, budget/2)
	nanoseconds := float64(max(t.Least, 1))
	return Result{
		Shape: shape, Rotation: b.Rotation, Device: dev.Info().Name, MaxError: maxError, Tolerance: b.trial.Tolerance(), Warning: b.trial.Attention.Warning(),
		MedianMS: Milliseconds(t.Median), MinMS: Milliseconds(t.Least), Runs: t.Runs, FirstMS: Milliseconds(b.First),
		FloorMS: Milliseconds(read), ArithmeticMS: Milliseconds(arithmetic),
		GBPerSecond: float64(b.Bytes) / nanoseconds, GFlopPerSecond: float64(b.Flops) / nanoseconds,
	}, err
}
