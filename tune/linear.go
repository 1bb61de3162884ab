package tune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/ops"
	"github.com/vkattn/vkattn/internal/tuning"
)

// LinearOptions describe the model to tune for. The zero value suits most uses. It is plain data.
type LinearOptions struct {
	// Hidden is the model's hidden size, a multiple of 8 up to 32,768. The default is 4,096, or
	// 1,024 on a CPU driver.
	Hidden int
	// Progress, if set, is called after each variant.
	Progress func(Variant)
}

// A LinearResult is the outcome of [Linear]. It is plain data.
type LinearResult struct {
	Tiles []Tile
	// File is where the result was saved, or "" if saving is off.
	File string
}

// A Tile is the winner for steps of some size. It is plain data.
type Tile struct {
	Phase  string // such as "1 token" or "prompts"
	Winner string // such as "rows=64 depth=16"
	Gain   Gain   // for a gated layer and the one after it, both of the hidden size
}

// Linear tunes the tiles of the linear layers of package model, and saves the winners
// for every model on the device. Only a tile that agrees with the reference can win.
func Linear(ctx context.Context, dev *engine.Device, o LinearOptions) (result LinearResult, err error) {
	const mostHidden = 1 << 15
	if o.Hidden < 0 || o.Hidden > mostHidden || o.Hidden%8 != 0 {
		return result, fmt.Errorf("%w: tuning for a hidden size of %d, want a multiple of 8 up to %d", engine.ErrInvalid, o.Hidden, mostHidden)
	}
	if err := dev.Err(); err != nil {
		return result, err
	}
	p, hidden := kernel.Profile(dev), 4096
	if dev.Info().Kind == engine.CPU {
		hidden = 1024
	}
	contest, err := ops.NewContest(ctx, dev, cmp.Or(o.Hidden, hidden), 2*p.LastCacheBytes)
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, contest.Close()) }()

	s := &tileSearch{dev: dev, progress: o.Progress}
	s.measure = func(load ops.Load, size ops.Size) (time.Duration, error) { return timeTile(ctx, contest, load, size) }
	winners := map[ops.Load]ops.Size{}
	for _, load := range contest.Loads() {
		winner, gain, err := s.tune(ctx, load, contest.Best(load), contest.Rivals(load))
		if err != nil {
			return LinearResult{}, err
		}
		contest.Keep(load, winner)
		winners[load] = winner
		result.Tiles = append(result.Tiles, Tile{load.String(), winner.String(), gain})
	}
	result.File = tuning.Path(dev.Info())
	return result, ops.SaveWinners(dev, winners)
}

// A tileSearch tries every size of tile, since there are few.
type tileSearch struct {
	dev      *engine.Device
	progress func(Variant)
	measure  func(ops.Load, ops.Size) (time.Duration, error)
}

func (s *tileSearch) tune(ctx context.Context, load ops.Load, best ops.Size, rivals []ops.Size) (_ ops.Size, gain Gain, err error) {
	gain.Default, err = s.measure(load, best)
	if errors.Is(err, tuning.ErrFailed) {
		err = fmt.Errorf("the default linear kernel for %v fails on this device; please report the output of `vkattn check`: %w", load, err)
	}
	if err != nil {
		return best, gain, err
	}
	gain.Tuned = gain.Default
	for _, size := range rivals {
		v := Variant{Phase: "linear, " + load.String(), Change: size.String()}
		v.Time, v.Rejected = s.measure(load, size)
		if err := errors.Join(ctx.Err(), s.dev.Err()); err != nil {
			return best, gain, err
		}
		if s.progress != nil {
			s.progress(v)
		}
		if v.Rejected != nil || !faster(v.Time, gain.Tuned) {
			continue
		}
		// The best so far runs again, in case it was timed at a busy moment.
		again, err := s.measure(load, best)
		if err != nil {
			return best, gain, err
		}
		gain.Tuned = min(gain.Tuned, again)
		if faster(v.Time, gain.Tuned) {
			best, gain.Tuned = size, v.Time
		}
	}
	return best, gain, nil
}

// timeTile checks a size, and returns its least time for one pair of layers.
func timeTile(ctx context.Context, contest *ops.Contest, load ops.Load, size ops.Size) (least time.Duration, err error) {
	const budget, leastRuns = 100 * time.Millisecond, 5
	pass, pairs, err := contest.Record(load, size)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, pass.Close()) }()
	least = math.MaxInt64
	for runs, began := 0, time.Now(); runs < leastRuns || time.Since(began) < budget; runs++ {
		start := time.Now()
		if err := pass.Rec.Submit(ctx); err != nil {
			return 0, err
		}
		least = min(least, time.Since(start)/time.Duration(pairs))
	}
	return least, nil
}
