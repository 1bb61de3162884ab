package attention_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/reference"
	"github.com/vkattn/vkattn/paged"
)

// requireStateMatches compares a state with the reference, row by row.
func requireStateMatches(t *testing.T, got attention.State, rows int, want func(row int) reference.Row) {
	t.Helper()
	out, dim := enginetest.Floats(t, got.Out), got.Out.Len()/rows
	var lse []float32
	if got.LSE != nil {
		lse = enginetest.Floats(t, got.LSE)
	}
	for row := range rows {
		w := want(row)
		require.LessOrEqual(t, w.Error(out[row*dim:][:dim], reference.Slack(got.Out.Type())), 1e-5, "row %d", row)
		if lse != nil && float64(lse[row]) != w.LSE {
			require.False(t, math.IsInf(w.LSE, -1), "row %d is empty, but its LSE is %v", row, lse[row])
			require.InDelta(t, w.LSE, lse[row], 1e-5*max(1, math.Abs(w.LSE)), "LSE of row %d", row)
		}
	}
}

type mergeCase struct {
	rows, dim int
	types     [3]engine.DType // of a, b and dst
	into      int             // which of the three receives the result
	lead      int             // elements before each tensor
	noLSE     bool
}

func (c mergeCase) check(t *testing.T, dev *engine.Device) {
	t.Helper()
	noise := rand.NewChaCha8([32]byte{6})
	random := rand.New(noise)
	extremes := []float32{float32(math.Inf(-1)), float32(math.Inf(-1)), 3e38, -3e38, 1000, 1000.5, -90}
	var outs, lses [3]guardedView
	var states [3]attention.State
	var rows [3][]reference.Row
	for i, dtype := range c.types {
		out, lse := make([]float32, c.rows*c.dim), make([]float32, c.rows)
		for r := range lse {
			if lse[r] = float32(4 * random.NormFloat64()); random.IntN(2) == 0 {
				lse[r] = extremes[random.IntN(len(extremes))]
			}
			row := reference.Row{LSE: float64(lse[r])}
			for d := range c.dim {
				x := reference.Round(dtype, float32(random.NormFloat64()))
				if math.IsInf(row.LSE, -1) {
					x = float32(math.NaN())
				}
				out[r*c.dim+d], row.Out, row.Largest = x, append(row.Out, float64(x)), max(row.Largest, math.Abs(float64(x)))
			}
			rows[i] = append(rows[i], row)
		}
		outs[i], lses[i] = newGuardedView(t, dev, noise, dtype, c.lead, c.rows, c.dim), newGuardedView(t, dev, noise, engine.F32, c.lead, c.rows)
		require.NoError(t, outs[i].SetFloats(t.Context(), out))
		require.NoError(t, lses[i].SetFloats(t.Context(), lse))
		states[i] = attention.State{Out: outs[i].Tensor, LSE: lses[i].Tensor}
	}
	dst := states[c.into]
	if c.noLSE {
		dst.LSE = nil
	}
	enginetest.Run(t, dev, func(rec *engine.Recording) { attention.Merge(rec, dst, states[0], states[1]) })
	requireStateMatches(t, dst, c.rows, func(r int) reference.Row { return reference.Merge(rows[0][r], rows[1][r]) })
	outs[c.into].current(t)
	lses[c.into].current(t)
}

func TestMergeMatchesReference(t *testing.T) {
	cases := rapid.Custom(func(t *rapid.T) mergeCase {
		c := mergeCase{
			rows: rapid.IntRange(60, 150).Draw(t, "rows"), dim: rapid.SampledFrom([]int{64, 1, 24, 21, 576}).Draw(t, "dim"),
			into: rapid.IntRange(0, 2).Draw(t, "into"), lead: rapid.SampledFrom([]int{8, 3}).Draw(t, "lead"), noLSE: rapid.Bool().Draw(t, "noLSE"),
		}
		for i := range c.types {
			c.types[i] = rapid.SampledFrom([]engine.DType{engine.F32, engine.F16, engine.BF16}).Draw(t, "type")
		}
		return c
	})
	all := func(dtype engine.DType) [3]engine.DType { return [3]engine.DType{dtype, dtype, dtype} }
	chosen := []mergeCase{
		{rows: 99, dim: 128, types: all(engine.F32)}, {rows: 99, dim: 576, types: all(engine.F16)},
		{rows: 99, dim: 21, types: all(engine.BF16), into: 1}, {rows: 99, dim: 64, types: all(engine.F16), into: 2},
	}
	for seed := range 10 {
		chosen = append(chosen, cases.Example(seed))
	}
	for _, c := range chosen {
		t.Run(fmt.Sprint(c), func(t *testing.T) { c.check(t, enginetest.Device(t)) })
	}
}

func TestMergeIsCutToTheWorkBudget(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{WorkBudget: time.Microsecond})
	mergeCase{rows: 301, dim: 21, types: [3]engine.DType{engine.F16, engine.F32, engine.F32}, lead: 1}.check(t, dev)
	require.Greater(t, dev.Stats().Dispatches, int64(1))
}

// The first call has the old keys, which every query sees. The second has the
// queries' own keys, and the sinks.
func TestMergeJoinsASplitContext(t *testing.T) {
	const queries, old, qHeads, kvHeads, dim = 3, 50, 4, 2, 16
	random := rand.New(rand.NewPCG(1, 2))
	normal := func(n int) []float32 {
		values := make([]float32, n)
		for i := range values {
			values[i] = float32(1.5 * random.NormFloat64())
		}
		return values
	}
	whole := reference.Problem{
		QHeads: qHeads, KVHeads: kvHeads, Dim: dim, ValueDim: dim, Scale: 0.25, Causal: true, Sinks: []float32{-1, 2, 4, 7},
		Q: normal(queries * qHeads * dim), K: normal((old + queries) * kvHeads * dim), V: normal((old + queries) * kvHeads * dim),
	}
	attend := func(t *testing.T, dev *engine.Device, masking attention.Masking, from, to int, sinks []float32) attention.State {
		attn, err := attention.New(dev, attention.Config{QHeads: qHeads, KVHeads: kvHeads, HeadDim: dim, Masking: masking})
		require.NoError(t, err)
		plan, err := attn.PlanLengths([]paged.Entry{{New: to - from, Queries: queries}})
		require.NoError(t, err)
		f32 := func(values []float32, shape ...int) *engine.Tensor {
			return enginetest.Tensor(t, dev, engine.F32, values, shape...)
		}
		args := attention.Args{
			Q: f32(whole.Q, queries, qHeads, dim), Out: f32(nil, queries, qHeads*dim), LSE: f32(nil, queries, qHeads),
			K: f32(whole.K[from*kvHeads*dim:to*kvHeads*dim], to-from, kvHeads, dim),
			V: f32(whole.V[from*kvHeads*dim:to*kvHeads*dim], to-from, kvHeads, dim),
		}
		if sinks != nil {
			args.Sinks = f32(sinks, qHeads)
		}
		enginetest.Run(t, dev, func(rec *engine.Recording) { attn.Forward(rec, plan, args) })
		return attention.State{Out: args.Out, LSE: args.LSE}
	}
	join := func(t *testing.T, a, b attention.State) {
		enginetest.Run(t, a.Out.Device(), func(rec *engine.Recording) { attention.Merge(rec, a, a, b) })
		requireStateMatches(t, a, queries*qHeads, func(row int) reference.Row { return whole.Attend(row/qHeads, row%qHeads) })
	}

	t.Run("two calls", func(t *testing.T) {
		dev := enginetest.Device(t)
		join(t, attend(t, dev, attention.NoMasking, 0, old, nil), attend(t, dev, attention.Causal, old, old+queries, whole.Sinks))
	})
	t.Run("one call without keys", func(t *testing.T) {
		dev := enginetest.Device(t)
		join(t, attend(t, dev, attention.NoMasking, 0, 0, nil), attend(t, dev, attention.Causal, 0, old+queries, whole.Sinks))
	})
	t.Run("two devices", func(t *testing.T) {
		dev := enginetest.Device(t)
		far := attend(t, enginetest.Open(t, engine.Options{}), attention.NoMasking, 0, old, nil)
		bring := func(tensor *engine.Tensor) *engine.Tensor {
			return enginetest.Tensor(t, dev, engine.F32, enginetest.Floats(t, tensor), tensor.Shape()...)
		}
		near := attend(t, dev, attention.Causal, old, old+queries, whole.Sinks)
		requireFailedRecording(t, dev, func(rec *engine.Recording) { attention.Merge(rec, near, near, far) }, engine.ErrWrongDevice, "b.Out")
		join(t, near, attention.State{Out: bring(far.Out), LSE: bring(far.LSE)})
	})
}

func TestMergeOfNoRowsDoesNothing(t *testing.T) {
	dev := enginetest.Device(t)
	s := attention.State{Out: enginetest.Tensor(t, dev, engine.F16, nil, 0, 3, 8), LSE: enginetest.Tensor(t, dev, engine.F32, nil, 0, 3)}
	before := dev.Stats().Dispatches
	enginetest.Run(t, dev, func(rec *engine.Recording) { attention.Merge(rec, s, s, s) })
	require.Equal(t, before, dev.Stats().Dispatches)
}

func TestMergeRefusesBadArguments(t *testing.T) {
	dev := enginetest.Device(t)
	tensor := func(dtype engine.DType, shape ...int) *engine.Tensor {
		return enginetest.Tensor(t, dev, dtype, nil, shape...)
	}
	state := func(dim int) attention.State {
		return attention.State{Out: tensor(engine.F32, 5, 3, dim), LSE: tensor(engine.F32, 5, 3)}
	}
	shifted := func(shape ...int) (low, high *engine.Tensor) {
		whole := tensor(engine.F32, shape...)
		low, err := whole.Slice(0, 5)
		require.NoError(t, err)
		high, err = whole.Slice(1, 6)
		require.NoError(t, err)
		return low, high
	}
	dst, a, b := state(8), state(8), state(8)
	lowOut, highOut := shifted(6, 3, 8)
	lowLSE, highLSE := shifted(6, 3)
	for _, test := range []struct {
		message   string
		dst, a, b attention.State
	}{
		{"a.LSE is missing", dst, attention.State{Out: a.Out}, b},
		{"b.LSE is missing", dst, a, attention.State{Out: b.Out}},
		{"dst.Out is missing", attention.State{}, a, b},
		{"a.LSE is f16[5 3], want f32", dst, attention.State{Out: a.Out, LSE: tensor(engine.F16, 5, 3)}, b},
		{"a.Out is f32[5 25], want shape [5 3 8]", dst, attention.State{Out: tensor(engine.F32, 5, 25), LSE: a.LSE}, b},
		{"b.Out is f32[5 3 7], want shape [5 3 8]", dst, a, state(7)},
		{"want f32, f16 or bf16", attention.State{Out: tensor(engine.E4M3, 5, 3, 8)}, a, b},
		{"dst.LSE is f32[3 5], want f32[5 3]", attention.State{Out: dst.Out, LSE: tensor(engine.F32, 3, 5)}, a, b},
		{"share memory", a, a, a},
		{"share memory", attention.State{Out: lowOut}, attention.State{Out: highOut, LSE: a.LSE}, b},
		{"share memory", attention.State{Out: dst.Out, LSE: lowLSE}, a, attention.State{Out: b.Out, LSE: highLSE}},
	} {
		requireFailedRecording(t, dev, func(rec *engine.Recording) { attention.Merge(rec, test.dst, test.a, test.b) }, engine.ErrInvalid, test.message)
	}
	requireFailedRecording(t, dev, func(rec *engine.Recording) { attention.Merge(rec, state(577), state(577), state(577)) }, engine.ErrLimit, "576")
}
