package ops

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/tuning"
)

// winnersName is the entry of the tuning file. It changes with the kernels.
func winnersName() (string, error) {
	fingerprint, err := kernel.Fingerprint(kernel.Module{Name: "matvec", Lanes: 1}, kernel.Module{Name: "matvec_packs", Lanes: 1},
		kernel.Module{Name: "matvec_rows"}, kernel.Module{Name: "matmul"}, kernel.Module{Name: "matmul_matrix"})
	return "linear " + fingerprint, err
}

// SaveWinners makes later choosers on the device start from these sizes.
func SaveWinners(dev *engine.Device, winners map[Load]Size) error {
	name, err := winnersName()
	if err != nil {
		return err
	}
	saved := map[string]any{}
	for load, size := range winners {
		saved[load.String()] = size.String()
	}
	return tuning.Update(dev.Info(), func(f *tuning.File) { f.Winners[name] = saved })
}

// useWinners takes the saved sizes that are among the candidates. Its error is only a warning.
func (c *Chooser) useWinners(half bool) error {
	name, err := winnersName()
	if err != nil {
		return err
	}
	file, warning := tuning.Load(c.dev.Info())
	for load := range loads {
		winner, saved := file.Winners[name][load.String()]
		if !saved || load == OnMatrices && !half {
			continue
		}
		candidates := c.tiling.candidates(load)
		i := slices.IndexFunc(candidates, func(s Size) bool { return winner == s.String() })
		if i < 0 {
			warning = tuning.Damaged(c.dev.Info(), fmt.Errorf("no tile for %v is called %q", load, fmt.Sprint(winner)))
			continue
		}
		c.tiling.sizes[load], c.settled[load] = candidates[i], true
	}
	return warning
}

// A Contest is a stack of feed-forward layers with random weights, on which sizes of
// tile are timed. One goroutine may use it at a time.
type Contest struct {
	sample *sample
	best   Tiling
	// By turns, layers are gated with a norm, and residual.
	layers, quantizedLayers []*Linear
}

// NewContest makes layers of a hidden size that is a multiple of 8. Those in bf16, and those
// in Q4_K, have at least weightBytes of weights, if 64 of them do, so that a pass need not find them in a cache.
func NewContest(ctx context.Context, dev *engine.Device, hidden int, weightBytes int64) (*Contest, error) {
	best, err := defaultTiling(dev, true)
	if err != nil {
		return nil, err
	}
	s := newSample(ctx, &Pass{Rec: dev.Record()})
	c := &Contest{sample: s, best: best, layers: s.feedForwards(codec.BF16, hidden, weightBytes)}
	if best.takesPacks() {
		c.quantizedLayers = s.feedForwards(codec.Q4_K, kernel.RoundUp(hidden, codec.Q4_K.Definition().BlockElements), weightBytes)
	}
	if err := s.Rec.Err(); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (s *sample) feedForwards(c codec.Codec, hidden int, weightBytes int64) (layers []*Linear) {
	const mostLayers, distinctWeights = 64, 1 << 16
	data, gains := s.weights(c, distinctWeights), s.tensor(s.normals(1/float64(hidden), hidden), 1)
	for s.Rec.Err() == nil && (layers == nil || weightBytes > 0 && len(layers) < mostLayers) {
		layers = append(layers,
			&Linear{Matrix: s.upload(c, 2*hidden, hidden, data), Gains: gains, Activation: SiLU, Gated: true},
			&Linear{Matrix: s.upload(c, hidden, hidden, data), Residual: true})
		weightBytes -= 3 * int64(hidden) * c.Bytes(hidden)
	}
	return layers
}

func (c *Contest) layersFor(load Load) []*Linear {
	switch {
	case load.quantized():
		return c.quantizedLayers
	case load >= ManyTokens: // arithmetic is the limit, wherever the weights are
		return c.layers[:2]
	}
	return c.layers
}

// Close frees the weights.
func (c *Contest) Close() error { return c.sample.Close() }

// Loads returns those that the device has a choice for.
func (c *Contest) Loads() (list []Load) {
	for load := range loads {
		if c.best.candidates(load) != nil {
			list = append(list, load)
		}
	}
	return list
}

// Best returns a load's default size, or the one that was kept.
func (c *Contest) Best(load Load) Size { return c.best.sizes[load] }

// Keep makes a size the best.
func (c *Contest) Keep(load Load, size Size) { c.best.sizes[load] = size }

// Rivals returns the other sizes for a load that fit the device's shared memory.
func (c *Contest) Rivals(load Load) []Size {
	return slices.DeleteFunc(slices.Clone(c.best.candidates(load)), func(size Size) bool {
		shared, _ := kernel.SharedBytes(productOf(c.layersFor(load)[0], load.Tokens()).spec(c.tiling(load, size))) // an error comes again in Record
		return size == c.Best(load) || shared > kernel.Profile(c.sample.Rec.Device()).Limits.SharedBytes
	})
}

func (c *Contest) tiling(load Load, size Size) Tiling {
	return c.best.with(OnMatrices, Size{}).with(load, size)
}

// Record checks the kernels of a size, and returns a pass of that many layers on
// them, which the caller closes. A wrong kernel gives tuning.ErrFailed.
func (c *Contest) Record(load Load, size Size) (p *Pass, layers int, err error) {
	dev, used := c.sample.Rec.Device(), c.layersFor(load)
	chooser := newChooser(dev, c.tiling(load, size))
	chooser.settled[load] = true
	for _, l := range used[:2] {
		if err := chooser.check(productOf(l, load.Tokens()), false); err != nil {
			return nil, 0, err
		}
	}
	s := newSample(c.sample.ctx, NewPass(chooser, sampleEpsilon))
	hidden := used[0].Columns
	states, inner := s.tensor(s.normals(1, load.Tokens()*hidden), load.Tokens()), s.Floats(load.Tokens(), hidden)
	for pair := range slices.Chunk(used, 2) {
		s.Apply(pair[0], states, inner)
		s.Apply(pair[1], inner, states)
	}
	if err := s.Rec.Err(); err != nil {
		return nil, 0, errors.Join(err, s.Close())
	}
	return s.Pass, len(used) / 2, nil
}
