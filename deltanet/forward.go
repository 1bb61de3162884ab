package deltanet

import (
	"fmt"
	"slices"

	"github.com/vkattn/vkattn/deltanet/internal/kernels"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// Args are the tensors of one layer, all f32. Tokens are packed in the order of the plan's entries,
// and a token's channels are its queries, keys and values, head after head. It is plain data.
type Args struct {
	QKV   *engine.Tensor // [tokens, channels]
	Gates *engine.Tensor // [tokens, ValueHeads*ValueDim], with Gains; transformers' z
	// Betas and Decays are [tokens, ValueHeads], before their sigmoid and softplus; transformers' b and a.
	Betas, Decays *engine.Tensor
	// Fused stands for those four, with their columns side by side in that order, as one product gives them.
	Fused *engine.Tensor

	Filters *engine.Tensor // [channels, Taps], the newest token's tap last; nil without Taps
	// Rates and Biases are [ValueHeads]: a token multiplies the state by exp(-rate * softplus(decay + bias)).
	// They are transformers' exp(A_log) and dt_bias.
	Rates, Biases *engine.Tensor
	// Gains, if set, are [ValueDim]. Each head of the output is then RMS-normalized, and multiplied by the SiLU of its gates.
	Gains *engine.Tensor

	// States is [slots, Config.StateSize()]: for a batch, its cache's States of this layer. It must fit one binding.
	States *engine.Tensor
	Out    *engine.Tensor // [tokens, ValueHeads*ValueDim]
	// Scratch, if set, is [tokens, channels], and saves the recording from taking memory of its own for the convolution.
	Scratch *engine.Tensor
}

// Forward records a layer: the convolution, the delta rule and the gated norm. An entry of one token
// takes a step, and a longer one goes in chunks. An error fails the recording.
func (n *Net) Forward(rec *engine.Recording, plan *Plan, args Args) {
	if rec.Err() != nil {
		return
	}
	call, err := n.checkCall(rec, plan, &args)
	if err != nil {
		rec.Fail(fmt.Errorf("deltanet: Forward: %w", err))
		return
	}
	layout := plan.stretches.layout
	call.Stretches = rec.Input(&plan.stretches)
	if args.Scratch == nil && n.kernels.Taps > 0 {
		call.Convolved = sharedScratch(rec, n.kernels.BandBytes(layout))
	}
	n.kernels.Record(rec, layout, &call)
}

// A scratch is memory that the layers of a recording take turns with. A nil pointer to it is its key.
type scratch struct{ engine.Range }

func (scratch) Release() {}

func sharedScratch(rec *engine.Recording, bytes int64) engine.Range {
	held, _ := rec.Held((*scratch)(nil)).(scratch)
	if held.Size() < bytes {
		held.Range = rec.Scratch(bytes)
		rec.Hold((*scratch)(nil), held)
	}
	return held.Range
}

// A checker keeps the first error among a call's tensors.
type checker struct {
	dev     *engine.Device
	err     error
	checked []argument
}

type argument struct {
	name   string
	memory engine.Range
}

// read returns the memory of a tensor that must have a shape.
func (c *checker) read(name string, t *engine.Tensor, shape ...int) engine.Range {
	if c.err == nil {
		c.err = kvstore.CheckTensor(c.dev, name, t)
	}
	if c.err == nil && (t.Type() != engine.F32 || !slices.Equal(t.Shape(), shape)) {
		c.err = invalid("%s is %v, want f32%v", name, t, shape)
	}
	c.checked = append(c.checked, argument{name, t.Range()})
	return t.Range()
}

// written is read for a tensor that must overlap none of those before it.
func (c *checker) written(name string, t *engine.Tensor, shape ...int) engine.Range {
	for _, other := range c.checked {
		if c.err == nil && other.memory.Overlaps(t.Range()) {
			c.err = invalid("%s shares memory with %s", name, other.name)
		}
	}
	return c.read(name, t, shape...)
}

func (c *checker) refuse(wrong bool, reason string) {
	if c.err == nil && wrong {
		c.err = invalid("%s", reason)
	}
}

func (n *Net) checkCall(rec *engine.Recording, plan *Plan, a *Args) (call kernels.Call, err error) {
	switch err := n.usable(); {
	case err != nil:
		return call, err
	case rec.Device() != n.dev:
		return call, fmt.Errorf("%w: the net is not on the recording's device", engine.ErrWrongDevice)
	case plan == nil || plan.stretches.net != n:
		return call, invalid("the plan is not one of this net's")
	}
	s, tokens, c := n.kernels.Shape, plan.stretches.tokens, checker{dev: n.dev}
	columns := func(name string, t *engine.Tensor, width int) kernels.Columns {
		return kernels.Columns{Matrix: c.read(name, t, tokens, width), Stride: width}
	}
	if a.Fused != nil {
		c.refuse(a.QKV != nil || a.Gates != nil || a.Betas != nil || a.Decays != nil, "set either Fused, or QKV, Gates, Betas and Decays")
		call.QKV, call.Gates, call.Betas, call.Decays = s.Fused(c.read("Fused", a.Fused, tokens, s.FusedWidth()))
	} else {
		call.QKV = columns("QKV", a.QKV, s.Channels())
		call.Betas, call.Decays = columns("Betas", a.Betas, s.ValueHeads), columns("Decays", a.Decays, s.ValueHeads)
	}
	call.Rates, call.Biases = c.read("Rates", a.Rates, s.ValueHeads), c.read("Biases", a.Biases, s.ValueHeads)

	c.refuse(s.Taps == 0 && a.Filters != nil, "Filters is set, but the config has no Taps")
	if s.Taps > 0 {
		call.Filters = c.read("Filters", a.Filters, s.Channels(), s.Taps)
	}
	c.refuse(a.Gains == nil && a.Gates != nil, "Gates is set without Gains")
	if a.Gains != nil {
		call.Gains = c.read("Gains", a.Gains, s.ValueDim)
	}
	if a.Gains != nil && a.Fused == nil {
		call.Gates = columns("Gates", a.Gates, s.Values())
	}

	call.States = c.written("States", a.States, max(a.States.Dim(0), plan.stretches.slots), s.StateSize())
	call.Out = kernels.Columns{Matrix: c.written("Out", a.Out, tokens, s.Values()), Stride: s.Values()}
	if a.Scratch != nil {
		call.Convolved = c.written("Scratch", a.Scratch, tokens, s.Channels())
	}
	c.refuse(kernel.ViewOf(call.States, 4).Skip%4 != 0, "States does not start at a multiple of 16 bytes")
	if most := kernel.BindingBytes(n.dev); c.err == nil && call.States.Size() > most {
		c.err = fmt.Errorf("%w: States has %d bytes, and the device binds %d", engine.ErrLimit, call.States.Size(), most)
	}
	return call, c.err
}
