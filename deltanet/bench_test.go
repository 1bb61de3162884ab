package deltanet_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/deltanet"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/kernel"
)

// qwen is a layer of Qwen3.5-9B.
var qwen = deltanet.Config{KeyHeads: 16, ValueHeads: 32, KeyDim: 128, ValueDim: 128, Taps: 4}

// benchLayers are timed together, so that a GPU's submission does not drown them.
const benchLayers = 8

func (l *layer) recording() *engine.Recording {
	rec := l.dev.Record()
	l.t.Cleanup(func() { assert.NoError(l.t, rec.Close()) })
	return rec
}

func (l *layer) slots(n int) *engine.Tensor {
	return enginetest.Tensor(l.t, l.dev, engine.F32, make([]float32, n*l.config.StateSize()), n, l.config.StateSize())
}

type copySpec struct {
	Width  int `glsl:"WIDTH"`
	Passes int `glsl:"PASSES"`
}

func (copySpec) Module() kernel.Module { return kernel.Module{Name: "floor_copy"} }

// copyHalf records a kernel that copies the first half of some memory to the second.
func copyHalf(rec *engine.Recording, memory engine.Range) {
	stream, half := kernel.Profile(rec.Device()).Stream, memory.Size()/2
	pipeline, err := kernel.Pipeline(rec.Device(), copySpec{stream.Width, stream.Passes})
	rec.Fail(err)
	rec.Dispatch(pipeline, engine.Grid{X: kernel.CeilDiv(int(half/16), stream.Width*stream.Passes), Work: memory.Size() * kernel.WorkPerByte},
		engine.Bind("Source", memory.Sub(0, half)), engine.Bind("Target", memory.Sub(half, half)), engine.Uint("quads", uint32(half/16)))
}

func (l *layer) plan(entries ...deltanet.Entry) *deltanet.Plan {
	plan, err := l.PlanEntries(entries)
	require.NoError(l.t, err)
	return plan
}

// BenchmarkStepByLength has a step after 100,000 tokens, and as its floor one after 1,000.
func BenchmarkStepByLength(b *testing.B) {
	l := newLayer(b, enginetest.Device(b), qwen)
	after := func(tokens int) *engine.Recording {
		cache := newCache(b, l.dev, qwen, tokens/4+1)
		seq, rec := cache.NewSequence(), l.recording()
		const most = 1000
		prompt := l.args(l.draw(most*l.width()), cache.States(0))
		for seq.Len() < tokens {
			batch, err := cache.Append(seq.Tokens(most))
			require.NoError(b, err)
			if seq.Len() < 2*most || l.dev.Info().Kind != engine.CPU { // a CPU driver would take minutes to fill both slots again and again
				plan, err := l.Plan(batch)
				require.NoError(b, err)
				enginetest.Run(b, l.dev, func(rec *engine.Recording) { l.Forward(rec, plan, prompt) })
			}
			require.NoError(b, batch.Commit())
		}
		batch, err := cache.Append(seq.Tokens(1))
		require.NoError(b, err)
		plan, err := l.Plan(batch)
		require.NoError(b, err)
		args := l.args(l.draw(l.width()), cache.States(0))
		for range benchLayers {
			l.Forward(rec, plan, args)
		}
		return rec
	}
	enginetest.AgainstFloor(b, after(100_000), after(1000))
}

// BenchmarkStep has as its floor a kernel that only reads and writes the states.
func BenchmarkStep(b *testing.B) {
	for _, sequences := range []int{1, 16} {
		b.Run(fmt.Sprint(sequences), func(b *testing.B) {
			l := newLayer(b, enginetest.Device(b), qwen)
			entries := make([]deltanet.Entry, sequences)
			for i := range entries {
				entries[i] = deltanet.Entry{Tokens: 1, From: i, To: sequences + i}
			}
			plan, inputs, work, floor := l.plan(entries...), l.draw(sequences*l.width()), l.recording(), l.recording()
			args := l.args(inputs, nil)
			for range benchLayers {
				args.States = l.slots(2 * sequences)
				l.Forward(work, plan, args)
				copyHalf(floor, args.States.Range())
			}
			enginetest.AgainstFloor(b, work, floor)
		})
	}
}

// BenchmarkSteppingAgainstChunks has a prompt token by token, and as its floor the same in chunks.
func BenchmarkSteppingAgainstChunks(b *testing.B) {
	const tokens = 256
	l := newLayer(b, enginetest.Device(b), qwen)
	states, stepping, chunked := l.slots(1), l.recording(), l.recording()
	step, args := l.plan(deltanet.Entry{Tokens: 1}), l.args(l.draw(l.width()), states)
	for range tokens {
		l.Forward(stepping, step, args)
	}
	l.Forward(chunked, l.plan(deltanet.Entry{Tokens: tokens}), l.args(l.draw(tokens*l.width()), states))
	enginetest.AgainstFloor(b, stepping, chunked)
}
