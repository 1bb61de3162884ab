package deltanet_test

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/deltanet"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/reference"
)

func TestMain(m *testing.M) { enginetest.Main(m) }

// small has the head sizes of the tiny models, and so their pipelines.
var small = deltanet.Config{KeyHeads: 2, ValueHeads: 4, KeyDim: 8, ValueDim: 8, Taps: 4}

// A layer is random weights, on the device and in the reference.
type layer struct {
	*deltanet.Net
	t         testing.TB
	dev       *engine.Device
	config    deltanet.Config
	random    *rand.Rand
	reference reference.DeltaNet
	weights   deltanet.Args
}

func newLayer(t testing.TB, dev *engine.Device, c deltanet.Config) *layer {
	net, err := deltanet.New(dev, c)
	require.NoError(t, err)
	require.NoError(t, net.Warning())
	l := &layer{Net: net, t: t, dev: dev, config: c, random: rand.New(rand.NewPCG(1, 1))}
	r := &l.reference
	*r = reference.DeltaNet{
		KeyHeads: c.KeyHeads, ValueHeads: c.ValueHeads, KeyDim: c.KeyDim, ValueDim: c.ValueDim, Tiled: c.Tiled,
		Epsilon: cmp.Or(float64(c.Epsilon), 1e-6), Biases: l.draw(c.ValueHeads), Gains: l.draw(c.ValueDim),
	}
	for head := range c.ValueHeads { // from a memory of hundreds of tokens to none
		r.Rates = append(r.Rates, []float32{0.003, 0.2, 16, 1}[head%4])
	}
	l.weights = deltanet.Args{Rates: l.tensor(r.Rates), Biases: l.tensor(r.Biases), Gains: l.tensor(r.Gains)}
	if c.Taps > 0 {
		r.Filters = l.draw(l.channels() * c.Taps)
		l.weights.Filters = l.tensor(r.Filters, l.channels(), c.Taps)
	}
	return l
}

func (l *layer) values() int   { return l.config.ValueHeads * l.config.ValueDim }
func (l *layer) channels() int { return 2*l.config.KeyHeads*l.config.KeyDim + l.values() }
func (l *layer) width() int    { return l.channels() + l.values() + 2*l.config.ValueHeads }

func (l *layer) draw(n int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(l.random.NormFloat64())
	}
	return values
}

// tensor returns a view that starts 16 bytes into its memory, between NaNs.
func (l *layer) tensor(values []float32, shape ...int) *engine.Tensor {
	nans := slices.Repeat([]float32{float32(math.NaN())}, 4)
	view, err := enginetest.Tensor(l.t, l.dev, engine.F32, slices.Concat(nans, values, nans), len(values)+8).Slice(4, 4+len(values))
	if err == nil && shape != nil {
		view, err = view.Reshape(shape...)
	}
	require.NoError(l.t, err)
	return view
}

// args returns the arguments for fused inputs.
func (l *layer) args(inputs []float32, states *engine.Tensor) deltanet.Args {
	args, tokens := l.weights, len(inputs)/l.width()
	args.Fused, args.States = l.tensor(inputs, tokens, l.width()), states
	args.Out = l.tensor(l.draw(tokens*l.values()), tokens, l.values())
	return args
}

// expect returns the reference's outputs for fused inputs, and updates the state.
func (l *layer) expect(state []float64, inputs []float32) (out []float64) {
	for row := range slices.Chunk(inputs, l.width()) {
		gates := row[l.channels():]
		out = append(out, l.reference.Token(state, row[:l.channels()], gates, gates[l.values():], gates[l.values()+l.config.ValueHeads:])...)
	}
	return out
}

func requireClose(t require.TestingT, want []float64, got []float32, name string) {
	require.Len(t, got, len(want))
	for i, x := range got {
		if !(math.Abs(float64(x)-want[i]) <= 3e-4*(1+math.Abs(want[i]))) {
			require.Failf(t, "wrong "+name, "element %d is %g, want %g", i, x, want[i])
		}
	}
}

// check runs entries over random states, and compares the outputs and every slot. Change may alter the arguments.
func (l *layer) check(t require.TestingT, entries []deltanet.Entry, slots int, change func(args *deltanet.Args, inputs []float32)) {
	tokens, size := 0, l.config.StateSize()
	for _, e := range entries {
		tokens += e.Tokens
	}
	inputs, states := l.draw(tokens*l.width()), l.draw(slots*size)
	args := l.args(inputs, l.tensor(states, slots, size))
	if change != nil {
		change(&args, inputs)
	}
	plan, err := l.PlanEntries(entries)
	require.NoError(t, err)
	enginetest.Run(l.t, l.dev, func(rec *engine.Recording) { l.Forward(rec, plan, args) })

	var wantOut, wantStates []float64
	for _, x := range states {
		wantStates = append(wantStates, float64(x))
	}
	for _, e := range entries {
		state := make([]float64, size)
		if e.From >= 0 {
			copy(state, wantStates[e.From*size:])
		}
		for token := 1; token <= e.Tokens; token++ {
			wantOut, inputs = append(wantOut, l.expect(state, inputs[:l.width()])...), inputs[l.width():]
			if token == e.SnapshotAfter {
				copy(wantStates[e.Snapshot*size:], state)
			}
			copy(wantStates[e.To*size:], state)
		}
	}
	requireClose(t, wantOut, enginetest.Floats(l.t, args.Out), "output")
	requireClose(t, wantStates, enginetest.Floats(l.t, args.States), "state")
}

// ragged has steps between prompts, a shared start, a state in place and snapshots. It takes 9 slots.
var ragged = []deltanet.Entry{
	{Tokens: 1, From: 0, To: 1},
	{Tokens: 19, From: 0, To: 2, Snapshot: 3, SnapshotAfter: 2},
	{Tokens: 0, From: 0, To: 0},
	{Tokens: 1, From: -1, To: 4},
	{Tokens: 2, From: 5, To: 5},
	{Tokens: 16, From: -1, To: 6, Snapshot: 7, SnapshotAfter: 11},
}
