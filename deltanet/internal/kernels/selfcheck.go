package kernels

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/reference"
	"github.com/vkattn/vkattn/internal/tuning"
)

// tolerance is far above f32's rounding, and far below what a wrong lane or token does.
const tolerance = 2e-3

// New returns the fastest kernels that pass their self-check on the device. The
// warning says if those are not the fastest of all.
func New(dev *engine.Device, s Shape) (k *Kernels, warning, err error) {
	p := kernel.Profile(dev)
	return choose(dev, s, geometryFor(p, s, false), geometryFor(p, s, true))
}

func choose(dev *engine.Device, s Shape, fast, portable geometry) (k *Kernels, warning, err error) {
	const report = "please report the output of `vkattn check`"
	k, err = prove(dev, s, fast, fast == portable)
	if errors.Is(err, tuning.ErrFailed) && fast != portable {
		warning = fmt.Errorf("the gated delta net runs without shuffles, and slower: %w; %s", err, report)
		k, err = prove(dev, s, portable, true)
	}
	if errors.Is(err, tuning.ErrFailed) {
		err = fmt.Errorf("%w: even the portable kernels of the gated delta net cannot be used: %w; %s", engine.ErrDriver, err, report)
	}
	return k, warning, err
}

func prove(dev *engine.Device, s Shape, g geometry, lastResort bool) (*Kernels, error) {
	fingerprint, err := kernel.Fingerprint(g.specs()...)
	if err != nil {
		return nil, err
	}
	err = tuning.Check(dev, "delta net "+fingerprint, lastResort, func() error {
		small := Shape{KeyHeads: 2, ValueHeads: 4, KeyDim: s.KeyDim, ValueDim: s.ValueDim, Taps: g.convolve.Taps, Epsilon: 1e-6}
		k, err := compile(dev, small, g)
		if err != nil {
			return tuning.CompileError(err)
		}
		// A step alone, and one beside a prompt with a snapshot within a chunk.
		step, prompt := Entry{Tokens: 1, From: 0, To: 2}, Entry{Tokens: 21, From: 1, To: 3, Snapshot: 4, SnapshotAfter: 11}
		return errors.Join(k.selfCheck(dev, step), k.selfCheck(dev, step, prompt))
	})
	if err != nil {
		return nil, err
	}
	return compile(dev, s, g)
}

// selfCheck compares the kernels with the reference, on entries that use five slots at most.
func (k *Kernels) selfCheck(dev *engine.Device, entries ...Entry) (err error) {
	const slots = 5
	tokens, counts := 0, []int{}
	for _, e := range entries {
		tokens, counts = tokens+e.Tokens, append(counts, e.Tokens)
	}
	rec, random := dev.Record(), rand.New(rand.NewPCG(1, 2))
	defer func() { err = errors.Join(err, rec.Close()) }()
	draw := func(n int, least float32) ([]float32, engine.Range) {
		values, memory := make([]float32, n), rec.Scratch(4*int64(n)).Sub(0, 4*int64(n))
		for i := range values {
			values[i] = least + (1-least)*random.Float32()
		}
		rec.Upload(memory, kernel.Bytes(values))
		return values, memory
	}

	var c Call
	net := reference.DeltaNet{KeyHeads: k.KeyHeads, ValueHeads: k.ValueHeads, KeyDim: k.KeyDim, ValueDim: k.ValueDim, Epsilon: float64(k.Epsilon)}
	net.Filters, c.Filters = draw(k.Channels()*k.Taps, -1)
	net.Rates, c.Rates = draw(k.ValueHeads, 0)
	net.Biases, c.Biases = draw(k.ValueHeads, -1)
	net.Gains, c.Gains = draw(k.ValueDim, -1)
	inputs, fused := draw(tokens*k.FusedWidth(), -1)
	c.QKV, c.Gates, c.Betas, c.Decays = k.Fused(fused)
	states, statesMemory := draw(slots*k.StateSize(), -1)
	out, outMemory := draw(tokens*k.Values(), -1)
	c.States, c.Out = statesMemory, Columns{Matrix: outMemory, Stride: k.Values()}
	wantOut, wantStates := k.expect(&net, entries, inputs, states)

	layout := k.Lay(dev, counts)
	stretches := make([]byte, layout.Size())
	layout.Fill(stretches, entries)
	c.Stretches, c.Convolved = rec.Scratch(int64(len(stretches))), rec.Scratch(k.BandBytes(layout))
	rec.Upload(c.Stretches.Sub(0, int64(len(stretches))), stretches)
	k.Record(rec, layout, &c)
	rec.Download(kernel.Bytes(out), outMemory)
	rec.Download(kernel.Bytes(states), statesMemory)
	if err := rec.Submit(context.Background()); err != nil {
		return err
	}
	return errors.Join(compare("output", out, wantOut), compare("state", states, wantStates))
}

// expect returns what the reference makes of fused inputs, and of states that no entry begins at zero.
func (s Shape) expect(net *reference.DeltaNet, entries []Entry, inputs, states []float32) (out, after []float64) {
	for _, x := range states {
		after = append(after, float64(x))
	}
	slot := func(i int) []float64 { return after[i*s.StateSize():][:s.StateSize()] }
	_, gates, betas, decays := s.Fused(engine.Range{})
	for _, e := range entries {
		state := slices.Clone(slot(e.From))
		for token := range e.Tokens {
			out = append(out, net.Token(state, inputs[:s.Channels()], inputs[gates.First:], inputs[betas.First:], inputs[decays.First:])...)
			inputs = inputs[s.FusedWidth():]
			if token+1 == e.SnapshotAfter {
				copy(slot(e.Snapshot), state)
			}
		}
		copy(slot(e.To), state)
	}
	return out, after
}

func compare(name string, got []float32, want []float64) error {
	for i, x := range got {
		if !(math.Abs(float64(x)-want[i]) <= tolerance*(1+math.Abs(want[i]))) {
			return fmt.Errorf("%w: element %d of the %s is %g, want %g", tuning.ErrFailed, i, name, x, want[i])
		}
	}
	return nil
}
