package trial

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/vkattn/vkattn/internal/reference"
)

// Tolerance is the largest error allowed of f32 arithmetic.
const Tolerance = 1e-5

// ErrWrong reports a fault other than an inexact output.
var ErrWrong = errors.New("wrong result")

// Tolerance returns the largest error that the trial's kernel path is allowed.
func (t *Trial) Tolerance() float64 {
	if t.c.Storage == Uncached {
		return t.Attention.Tolerance(t.c.Input, t.c.Input)
	}
	return t.Attention.Tolerance(t.c.Input, t.c.Type)
}

// MaxError follows a run. It checks what was stored and the log-sum-exps, and
// returns the largest error among about samples rows, the last one included.
func (t *Trial) MaxError(ctx context.Context, samples int) (float64, error) {
	problems, err := t.completeProblems(ctx)
	if err != nil {
		return 0, err
	}
	out, err := t.Args.Out.Floats(ctx)
	var lse []float32
	if err == nil && t.Args.LSE != nil {
		lse, err = t.Args.LSE.Floats(ctx)
	}
	if err != nil {
		return 0, err
	}

	heads, dim := t.c.Config.QHeads, t.c.Config.ValueDim
	starts, _ := t.layOut(queriesOf)
	stride, worst, counted := len(out)/dim/samples|1, 0.0, 0
	for i, p := range slices.Backward(problems) {
		for n := p.Queries()*heads - 1; n >= 0; n-- {
			if counted++; (counted-1)%stride != 0 {
				continue
			}
			want, at := p.Attend(n/heads, n%heads), starts[i]*heads+n
			worst = max(worst, want.Error(out[at*dim:], reference.Slack(t.c.Output)))
			if lse != nil && !closeLSE(float64(lse[at]), want.LSE, t.Tolerance()) {
				return worst, fmt.Errorf("%w: sequence %d, query %d, head %d has lse %v, want %v", ErrWrong, i, n/heads, n%heads, lse[at], want.LSE)
			}
		}
		if padding := (starts[i] + p.Queries()) * heads * dim; t.c.Padded && !math.IsNaN(float64(out[padding])) {
			return worst, fmt.Errorf("%w: the padding of sequence %d was written", ErrWrong, i)
		}
	}
	return worst, nil
}

func closeLSE(got, want, tolerance float64) bool {
	return got == want || math.Abs(got-want) <= 2*tolerance*max(1, math.Abs(want)) && !math.IsInf(want, 0)
}

// completeProblems adds the new tokens to copies of the problems. Rotated keys
// may round either way, so they are taken from the device once they prove close.
func (t *Trial) completeProblems(ctx context.Context) ([]*reference.Problem, error) {
	var stored [][2][]float32
	if t.c.Storage != Uncached {
		var err error
		if stored, err = t.readBack(ctx); err != nil {
			return nil, err
		}
	}
	problems := make([]*reference.Problem, len(t.problems))
	for i, p := range t.problems {
		fresh := t.held([2][]float32{t.rotatedKeys(i), t.fresh[i][1]})
		if stored != nil {
			if !t.closeKeys(stored[i][0], fresh[0]) || !slices.Equal(stored[i][1], fresh[1]) {
				return nil, fmt.Errorf("%w: the cache does not hold the new tokens of sequence %d", ErrWrong, i)
			}
			fresh = stored[i]
		}
		complete := *p
		complete.K, complete.V = append(p.K, fresh[0]...), append(p.V, fresh[1]...) //nolint:gocritic // p keeps its length
		problems[i] = &complete
	}
	return problems, nil
}

func (t *Trial) rotatedKeys(sequence int) []float32 {
	p := t.problems[sequence]
	var keys []float32
	for vector := range slices.Chunk(t.fresh[sequence][0], p.Dim) {
		token := len(keys) / p.Dim / p.KVHeads
		position := t.c.Sequences[sequence].Seen + token
		if p.Parents != nil {
			position = p.Positions[token]
		}
		for _, x := range p.Rope.Rotate(vector, position) {
			keys = append(keys, float32(x))
		}
	}
	return keys
}

// closeKeys allows rotated keys the next value of their type, and others none.
func (t *Trial) closeKeys(got, want []float32) bool {
	if t.c.Config.RoPE.Dim == 0 {
		return slices.Equal(got, want)
	}
	return reference.RoundedAlike(t.c.Type.Keys(), got, want, t.c.Config.HeadDim)
}
