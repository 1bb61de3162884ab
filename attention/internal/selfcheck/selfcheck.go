// Package selfcheck proves the very pipelines that a call needs on the device,
// before it uses them: they must give the float64 reference's results on a small step.
package selfcheck

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/vkattn/vkattn/attention/internal/forward"
	"github.com/vkattn/vkattn/attention/internal/geometry"
	"github.com/vkattn/vkattn/attention/internal/schedule"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/reference"
	"github.com/vkattn/vkattn/internal/tuning"
)

// A Chain is the pipelines that a token passes through: scatter, one attention
// kernel and perhaps a reduction. It is comparable.
type Chain struct {
	Kernels   forward.Kernels
	Kernel    geometry.Kernel
	Reduction schedule.Reduction

	// Scatter is specialized by these too.
	keyType, valueType engine.DType
	rowsAligned        bool
	// dealt is set for pools, whose slots and items the device finds.
	dealt bool
}

// ChainOf returns one of a call's chains.
func ChainOf(s *forward.Scheduled, of geometry.Kernel, r schedule.Reduction) Chain {
	k, v := s.K, s.V
	switch {
	case s.Fresh.Tokens() > 0:
	case s.Plan.Batch == nil && s.Dense == nil && !s.Pools.Given(): // the keys' type is that of their store
		k = s.Q
		k.Type = engine.DType(s.Kernels.Spec.Store.Codecs.Keys)
		v = k
	default: // the tokens in the cache are taken to have been like the queries
		k, v = s.Q, s.Q
	}
	return Chain{s.Kernels, of, r, k.Type, v.Type, k.Aligned() && v.Aligned(), s.Pools.Given()}
}

// Run checks a chain of the call s, unless the device's tuning file has the outcome.
// A chain that is wrong, does not compile or once ended the process gives tuning.ErrFailed.
func Run(s *forward.Stored, c Chain, lastResort bool) error {
	name, err := c.name()
	if err != nil {
		return err
	}
	dev := s.Store.Device()
	return tuning.Check(dev, name, lastResort, func() error {
		if err := c.compile(dev); err != nil {
			return err
		}
		return c.attend(context.Background(), s)
	})
}

// name changes with the code and the constants of any of the chain's pipelines.
func (c *Chain) name() (string, error) {
	attend, reduce := c.Kernels.Describe(c.Kernel, schedule.NoReduction), c.Kernels.Describe(c.Kernel, c.Reduction)
	pipelines := []kernel.Described{kernel.Module{Name: "scatter"}, attend, reduce}
	if c.dealt {
		pipelines = append(pipelines, kernel.Module{Name: "locate"}, kernel.Module{Name: "deal"})
	}
	fingerprint, err := kernel.Fingerprint(pipelines...)
	return fmt.Sprintf("%v %s, %v %v %v", c.Kernel, fingerprint, c.keyType, c.valueType, c.rowsAligned), err
}

func (c *Chain) compile(dev *engine.Device) error {
	for _, r := range []schedule.Reduction{schedule.NoReduction, c.Reduction} {
		if _, err := c.Kernels.Pipeline(dev, c.Kernel, r); err != nil {
			return tuning.CompileError(err)
		}
	}
	return nil
}

// attend runs the step in one split, and then in several if the chain reduces.
func (c *Chain) attend(ctx context.Context, like *forward.Stored) (err error) {
	step, err := newSample(ctx, like, c)
	defer func() { err = errors.Join(err, step.close()) }()
	if err != nil {
		return err
	}
	counts := []int{1}
	switch c.Reduction {
	case schedule.Narrow:
		counts = append(counts, 3)
	case schedule.Wide:
		counts = append(counts, c.Kernels.Geometry.Reduce.MostSplits()+1)
	case schedule.NoReduction:
	}
	for _, splits := range counts {
		out, lse, err := step.run(ctx, c.Kernels, splits)
		if err == nil {
			err = step.adoptKeys(ctx)
		}
		if err == nil {
			err = step.compare(out, lse, c.tolerance())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *Chain) tolerance() float64 {
	tolerance := 2 * forward.Tolerance(c.Kernel == geometry.Prefill && c.Kernels.Matrices)
	if spec := &c.Kernels.Spec; spec.Rotary.Dim > 0 && spec.Store.Codecs.Keys != codec.F32 { // a rotated key may round to either neighbour
		tolerance += 1e-3
	}
	return tolerance
}

// compare wants every row written, and as many as the host can afford to be right.
func (s *sample) compare(out, lse []float32, tolerance float64) error {
	const multiplyAdds = 1 << 24
	if slices.ContainsFunc(out, func(x float32) bool { return math.IsNaN(float64(x)) }) {
		return fmt.Errorf("%w: it left outputs that are not numbers", tuning.ErrFailed)
	}
	for i, p := range s.problems {
		rows := s.random.Perm(p.Queries() * p.QHeads)
		for _, row := range rows[:min(len(rows), multiplyAdds/(p.Keys()*(p.Dim+p.ValueDim)))] {
			want, at := p.Attend(row/p.QHeads, row%p.QHeads), s.call.Queries.Row(i)*p.QHeads+row
			miss := want.Error(out[at*p.ValueDim:], reference.Slack(s.call.Out.Type))
			if lse != nil && float64(lse[at]) != want.LSE {
				miss = max(miss, math.Abs(float64(lse[at])-want.LSE)/max(2, math.Abs(want.LSE)))
			}
			if right := miss <= tolerance; !right { // NaN is not
				return fmt.Errorf("%w: its error is %.2g, and %g is allowed", tuning.ErrFailed, miss, tolerance)
			}
		}
	}
	return nil
}
