package attention

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/vkattn/vkattn/attention/internal/forward"
	"github.com/vkattn/vkattn/attention/internal/geometry"
	"github.com/vkattn/vkattn/attention/internal/schedule"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// Limits of a Config and a Plan.
const (
	maxGroup    = 128     // query heads for each KV head
	maxTokens   = 1 << 28 // in a sequence, and in a step
	maxDistance = 1 << 16 // of a relative-position table
)

// Masking says which keys a query sees. A Window narrows any of them.
type Masking uint8

const (
	// Causal shows a query the keys up to its own position. It ignores Args.Mask.
	Causal Masking = iota
	// NoMasking shows every key, or those that Args.Mask marks if there is one.
	NoMasking
	// Local is NoMasking that requires a Window, which reaches both ways, or one of its sides.
	Local
	// Symmetric requires an Args.Mask with one row for each sequence, which all
	// of its queries share.
	Symmetric
	// Asymmetric requires an Args.Mask, which may differ from query to query.
	Asymmetric
)

// Position is a kind of positional embedding.
type Position uint8

const (
	// NoPosition leaves queries, keys and scores as they are.
	NoPosition Position = iota
	// RotateHalf is RoPE that pairs element i with i + RoPE.Dim/2.
	RotateHalf
	// RotateEveryOther is RoPE that pairs element 2i with 2i + 1.
	RotateEveryOther
	// ALiBi subtracts slope times distance, by default with the paper's slopes.
	ALiBi
)

// Precision says when prefill may multiply in f16, on a GPU's cooperative
// matrices. Sums are always f32. See [Attention.Tolerance].
type Precision uint8

const (
	// AsStored allows it when the queries and the cache are f16, without RoPE.
	AsStored Precision = iota
	// Full never allows it.
	Full
	// Half always allows it. Queries, keys and values are rounded to f16 on the way.
	Half
)

// RoPE configures RotateHalf and RotateEveryOther.
type RoPE struct {
	// Theta is the base of the frequencies. Zero means 10,000.
	Theta float64
	// Dim is how many leading elements turn; it is even. Zero means the whole head.
	Dim int
	// TrainedFreqs makes Args.InvFreqs required, or else Args.Cos and Args.Sin.
	TrainedFreqs bool
	// Queries is the position by which each query turns.
	Queries QueryTurn `json:",omitzero"`
}

// QueryTurn says by which position RoPE turns query i of a sequence. It changes
// neither masking nor position biases.
type QueryTurn uint8

const (
	// ByPosition is the query's own: the queries are the last of the keys.
	ByPosition QueryTurn = iota
	// FromSeen is i plus the keys that were there before the step. With one query
	// for each new token, that is the same.
	FromSeen
	// AtSeen is the number of keys that were there before the step, for every query.
	AtSeen
)

// RelativeBias describes T5's table of position biases, Args.RelativeBias.
type RelativeBias struct {
	Buckets     int
	MaxDistance int
	// Bidirectional gives half the buckets to later keys, as T5's encoder does.
	Bidirectional bool
}

// Config describes one kind of attention layer. Only QHeads and HeadDim are
// required; docs/attention.md has the formula.
type Config struct {
	// QHeads is a multiple of KVHeads, at most 128 times as many.
	QHeads int
	// KVHeads is at most 512. Zero means QHeads.
	KVHeads int
	// HeadDim is the size of a query and a key, at most 576.
	HeadDim int
	// ValueDim is the size of a value and an output. Zero means HeadDim.
	ValueDim int

	// MaxTokens and MaxSequences make a larger step an error. Zero sets no limit.
	MaxTokens, MaxSequences int
	// InputType and OutputType, if set, are required of Q, K and V, and of Out.
	// Otherwise each may be f32, f16 or bf16.
	InputType, OutputType engine.DType

	// Scale multiplies each dot product. Zero means 1/sqrt(HeadDim); T5 uses 1.
	Scale float32
	// Softcap, if above zero, bounds scores by Softcap * tanh(score / Softcap).
	Softcap float32

	Masking Masking
	// Window, if above zero, hides the keys that many positions away or more.
	Window int
	// WindowBehind and WindowAhead do the same for the earlier keys alone, and for
	// the later ones. Beside a Window, the narrower holds.
	WindowBehind, WindowAhead int `json:",omitzero"`

	Position Position
	RoPE     RoPE
	// Slopes holds an ALiBi slope for each query head. It turns ALiBi on under
	// any Position.
	Slopes []float32
	// Relative, if set, makes Args.RelativeBias required.
	Relative RelativeBias

	Precision Precision
	// Deterministic keeps a row's bits independent of the other sequences in the
	// batch, at some cost in speed.
	Deterministic bool
	// Intermediates supplies scratch memory. Nil means the device's shared one.
	Intermediates *Intermediates
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", engine.ErrInvalid, fmt.Sprintf(format, args...))
}

func overLimit(format string, args ...any) error {
	return fmt.Errorf("%w: %s", engine.ErrLimit, fmt.Sprintf(format, args...))
}

func finite[T float32 | float64](x T) bool { return math.Abs(float64(x)) <= math.MaxFloat64 }

func (c *Config) group() int    { return c.QHeads / c.KVHeads }
func (c *Config) rotates() bool { return c.Position == RotateHalf || c.Position == RotateEveryOther }

// windowSide returns the narrower of a side and the Window, where zero is no bound.
func (c *Config) windowSide(side int) int {
	return min(cmp.Or(side, schedule.Unlimited), cmp.Or(c.Window, schedule.Unlimited), schedule.Unlimited)
}

// formula works out a complete config for the kernels.
func (c *Config) formula() *forward.Formula {
	r := c.Relative
	return &forward.Formula{
		Heads: geometry.Heads{Query: c.QHeads, KV: c.KVHeads, KeyDim: c.HeadDim, ValueDim: c.ValueDim},
		Scale: c.Scale, Softcap: c.Softcap, Causal: c.Masking == Causal, Slopes: c.Slopes,
		Window: schedule.Reach{Behind: c.windowSide(c.WindowBehind), Ahead: c.windowSide(c.WindowAhead)},
		Rotary: kvstore.Rotary{Dim: c.RoPE.Dim, Interleaved: c.Position == RotateEveryOther}, Theta: c.RoPE.Theta, Freqs: c.RoPE.freqs(),
		QueryTurn:     forward.Turn(c.RoPE.Queries),
		Relative:      forward.Relative{Buckets: r.Buckets, MaxDistance: r.MaxDistance, Bidirectional: r.Bidirectional, BucketOf: r.buckets()},
		Deterministic: c.Deterministic, Half: c.Precision == Half,
	}
}

// complete returns c with its defaults filled in, or the first thing wrong with it.
func (c Config) complete() (Config, error) {
	c.KVHeads = cmp.Or(c.KVHeads, c.QHeads)
	c.ValueDim = cmp.Or(c.ValueDim, c.HeadDim)
	if err := c.checkShape(); err != nil {
		return c, err
	}
	c.Scale = cmp.Or(c.Scale, float32(1/math.Sqrt(float64(c.HeadDim))))
	if c.rotates() {
		c.RoPE.Theta, c.RoPE.Dim = cmp.Or(c.RoPE.Theta, 10000), cmp.Or(c.RoPE.Dim, c.HeadDim)
	}
	if c.Slopes = slices.Clone(c.Slopes); c.Position == ALiBi && c.Slopes == nil {
		c.Slopes = defaultSlopes(c.QHeads)
	}
	return c, cmp.Or(c.checkScores(), c.checkPosition(), c.Relative.check())
}

func (c *Config) checkShape() error {
	if err := cmp.Or(
		kvstore.CheckSize("QHeads", c.QHeads, kvstore.MaxHeads*maxGroup/2),
		kvstore.CheckSize("KVHeads", c.KVHeads, kvstore.MaxHeads),
		kvstore.CheckSize("HeadDim", c.HeadDim, kvstore.MaxDim),
		kvstore.CheckSize("ValueDim", c.ValueDim, kvstore.MaxDim),
	); err != nil {
		return err
	}
	for _, t := range []engine.DType{c.InputType, c.OutputType} {
		if t != 0 && !kvstore.IsRowType(t) {
			return invalid("InputType and OutputType must be f32, f16 or bf16, not %v", t)
		}
	}
	switch {
	case c.QHeads%c.KVHeads != 0:
		return invalid("%d query heads are not a multiple of %d KV heads", c.QHeads, c.KVHeads)
	case c.group() > maxGroup:
		return overLimit("%d query heads share each KV head, want at most %d", c.group(), maxGroup)
	case c.MaxTokens < 0 || c.MaxSequences < 0:
		return invalid("MaxTokens is %d and MaxSequences is %d, want 0 or more", c.MaxTokens, c.MaxSequences)
	}
	return nil
}

func (c *Config) checkScores() error {
	switch {
	case !finite(c.Scale):
		return invalid("Scale is %v, want a finite number", c.Scale)
	case !finite(c.Softcap) || c.Softcap < 0:
		return invalid("Softcap is %v, want a finite number, 0 or more", c.Softcap)
	case c.Precision > Half:
		return invalid("unknown Precision %d", c.Precision)
	case c.Masking > Asymmetric:
		return invalid("unknown Masking %d", c.Masking)
	case c.Window < 0:
		return invalid("Window is %d, want 1 or more, or 0 for none", c.Window)
	case c.WindowBehind < 0 || c.WindowAhead < 0:
		return invalid("WindowBehind is %d and WindowAhead is %d, want 1 or more, or 0 for none", c.WindowBehind, c.WindowAhead)
	case c.Masking == Local && max(c.Window, c.WindowBehind, c.WindowAhead) == 0:
		return invalid("Local masking needs a Window of 1 or more, or one of its sides")
	}
	return nil
}

func (c *Config) checkPosition() error {
	switch {
	case c.Position > ALiBi:
		return invalid("unknown Position %d", c.Position)
	case c.Slopes != nil && len(c.Slopes) != c.QHeads:
		return invalid("%d ALiBi slopes, want one for each of %d query heads", len(c.Slopes), c.QHeads)
	case slices.ContainsFunc(c.Slopes, func(s float32) bool { return !finite(s) }):
		return invalid("an ALiBi slope is not finite")
	case !c.rotates() && c.RoPE != RoPE{}:
		return invalid("RoPE is set, but Position is neither RotateHalf nor RotateEveryOther")
	case !c.rotates():
		return nil
	case c.RoPE.Dim < 2 || c.RoPE.Dim%2 != 0 || c.RoPE.Dim > c.HeadDim:
		return invalid("the rotary size is %d, want an even number from 2 to the head size, %d", c.RoPE.Dim, c.HeadDim)
	case c.RoPE.Queries > AtSeen:
		return invalid("unknown QueryTurn %d", c.RoPE.Queries)
	case !finite(c.RoPE.Theta) || c.RoPE.Theta < 0:
		return invalid("RoPE.Theta is %v, want a positive, finite number", c.RoPE.Theta)
	}
	return nil
}
