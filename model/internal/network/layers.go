package network

import (
	"cmp"
	"math"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/family"
	"github.com/vkattn/vkattn/internal/ops"
)

// A layer is a [family.Layer] on a device. Its first linear normalizes the hidden
// state, and its last adds to it.
type layer interface {
	// widths says how much room it needs in the activations.
	widths() widths
	record(f *forward)
}

// A stack is a [family.Stack] on a device. Its last norm is part of the linears that read its output.
type stack struct {
	embeddings ops.Matrix
	scale      float32 // of the embeddings
	layers     []layer
}

// record embeds ids and runs the layers, which leaves the result in f.hidden.
func (s *stack) record(f *forward, ids engine.Range) {
	f.ids = ids
	f.LookUpScaled(s.embeddings, ids, s.scale, f.hidden)
	for _, l := range s.layers {
		l.record(f)
	}
}

// stack loads a stack. EncodedGains are those of the encoder's last norm, if it has cross-attention.
func (l *loader) stack(s *family.Stack, masking attention.Masking, encodedGains *engine.Tensor) *stack {
	loaded := &stack{embeddings: l.table(s.Embeddings), scale: cmp.Or(s.EmbeddingScale, 1)}
	var embeddings *layerEmbeddings
	if s.LayerEmbeddings != nil {
		embeddings = l.layerEmbeddings(s.LayerEmbeddings)
		loaded.layers = append(loaded.layers, embeddings)
	}
	cacheLayer := -1
	for _, described := range s.Layers {
		switch described := described.(type) {
		case family.SelfAttention:
			cacheLayer++
			loaded.layers = append(loaded.layers, l.selfAttention(described, masking, cacheLayer))
		case family.CrossAttention:
			loaded.layers = append(loaded.layers, l.crossAttention(described, encodedGains, cacheLayer))
		case family.DeltaNet:
			loaded.layers = append(loaded.layers, l.deltaNet(described))
		case family.LayerEmbedding:
			loaded.layers = append(loaded.layers, l.layerEmbedding(described, embeddings))
		case family.FeedForward:
			loaded.layers = append(loaded.layers, l.feedForward(described))
		}
	}
	return loaded
}

type selfAttention struct {
	qkv           *ops.Linear // only Q if it reads another layer's keys and values
	gate          *ops.Linear // may be nil
	out           closing
	heads         family.Heads
	headGains     headGains
	relativeBias  *engine.Tensor // may be nil
	sinks         *engine.Tensor // may be nil
	rope          *family.RoPE   // may be nil
	attention     *attention.Attention
	keyBias       keyBias
	cached, reads bool
	cacheLayer    int
}

func (l *loader) selfAttention(a family.SelfAttention, masking attention.Masking, cacheLayer int) *selfAttention {
	hidden, dim := l.checkpoint.diagram.Hidden, a.Heads.Dim
	queries, keys := a.Heads.Query*dim, a.Heads.KV*dim
	s := &selfAttention{heads: a.Heads, rope: a.RoPE, cached: masking == attention.Causal, reads: a.Reads, cacheLayer: cacheLayer}
	projections := []projection{{a.Q, queries}}
	if !a.Reads {
		projections = append(projections, projection{a.K, keys}, projection{a.V, keys})
	}
	s.qkv = l.linear(ops.Linear{Gains: l.gains(a.Norm)}, hidden, projections...)
	if a.Gate.Module != "" {
		s.gate = l.linear(ops.Linear{Gains: s.qkv.Gains}, hidden, projection{a.Gate, queries})
	}
	s.out = l.closing(a.Out, queries, a.After)
	s.headGains = l.headGains(a)
	s.keyBias = l.keyBias(a)
	s.relativeBias = l.relativeBias(a.Relative, a.Heads.Query)
	if a.Sinks != "" {
		s.sinks = l.upload(l.finiteFloats(a.Sinks, a.Heads.Query), a.Heads.Query)
	}

	kind := attentionKind{heads: a.Heads, scale: a.Scale, masking: masking, window: a.Window}
	if a.Relative.Module != "" {
		kind.relative = attention.RelativeBias{Buckets: a.Relative.Buckets, MaxDistance: a.Relative.MaxDistance, Bidirectional: !s.cached}
	}
	if a.RoPE != nil {
		kind.position = attention.RotateHalf
		if a.RoPE.Dim() < dim {
			kind.rope.Dim = a.RoPE.Dim()
		} else if amplitude := a.RoPE.Amplitude; amplitude != 1 { // it is on both sides of each dot product
			kind.scale = float32(amplitude * amplitude * cmp.Or(float64(a.Scale), 1/math.Sqrt(float64(dim))))
		}
	}
	s.attention = l.attention(kind)
	return s
}

func (s *selfAttention) widths() widths {
	w := widths{wide: max(s.qkv.Rows, s.out.spareWidth()), mixed: s.out.Columns}
	if s.gate != nil {
		w.q = w.mixed
	}
	if !s.cached {
		w.q, w.k, w.v = w.mixed, w.mixed, w.mixed
	}
	return w
}

func (s *selfAttention) record(f *forward) {
	qkv, mixed := f.rows(f.wide, s.qkv.Rows), f.rows(f.mixed, s.out.Columns)
	f.Apply(s.qkv, f.hidden, qkv)
	if s.gate != nil { // here it runs beside that product
		f.Apply(s.gate, f.hidden, f.rows(f.q, s.gate.Rows))
	}
	s.headGains.record(f, qkv)
	args := attention.Args{Out: mixed, InvFreqs: s.freqs(f.long), RelativeBias: s.relativeBias, Sinks: s.sinks}
	switch {
	case s.reads:
		args.Q, args.Layer = qkv, f.self.Cache().Layer(s.cacheLayer)
	case s.cached:
		args.QKV, args.Layer = qkv, f.self.Cache().Layer(s.cacheLayer)
	default:
		args.Q, args.K, args.V = s.separate(f, qkv)
	}
	s.attention.Forward(f.Rec, f.plan(s.attention, f.self), args)
	if s.gate != nil {
		f.GateBySigmoid(mixed, f.rows(f.q, s.gate.Rows))
	}
	s.out.record(f, mixed, f.wide)
}

func (s *selfAttention) freqs(long bool) []float32 {
	switch {
	case s.rope == nil:
		return nil
	case long && s.rope.LongFreqs != nil:
		return s.rope.LongFreqs
	}
	return s.rope.Freqs
}

// separate copies Q, K and V apart, as attention without a cache needs them.
func (s *selfAttention) separate(f *forward, qkv *engine.Tensor) (q, k, v *engine.Tensor) {
	width := s.out.Columns
	q, k, v = f.rows(f.q, width), f.rows(f.k, width), f.rows(f.v, width)
	// With each token as a batch of its own, the copies keep the tokens packed.
	byHead := func(t *engine.Tensor) *engine.Tensor { return f.View(t, f.tokens, s.heads.Query, 1, s.heads.Dim) }
	attention.SplitQKV(f.Rec, f.View(qkv, f.tokens, 1, 3*width), byHead(q), byHead(k), byHead(v))
	return q, k, v
}

type crossAttention struct {
	q, k, v, out *ops.Linear
	attention    *attention.Attention
	cacheLayer   int
}

func (l *loader) crossAttention(a family.CrossAttention, encodedGains *engine.Tensor, cacheLayer int) *crossAttention {
	hidden := l.checkpoint.diagram.Hidden
	queries, keys := a.Heads.Query*a.Heads.Dim, a.Heads.KV*a.Heads.Dim
	return &crossAttention{
		q:          l.linear(ops.Linear{Gains: l.gains(a.Norm)}, hidden, projection{a.Q, queries}),
		k:          l.linear(ops.Linear{Gains: encodedGains}, hidden, projection{a.K, keys}),
		v:          l.linear(ops.Linear{Gains: encodedGains}, hidden, projection{a.V, keys}),
		out:        l.linear(ops.Linear{Residual: true}, queries, projection{a.Out, hidden}),
		attention:  l.attention(attentionKind{heads: a.Heads, scale: a.Scale, masking: attention.NoMasking}),
		cacheLayer: cacheLayer,
	}
}

func (c *crossAttention) widths() widths {
	return widths{mixed: c.q.Rows, q: c.q.Rows, k: c.k.Rows, v: c.v.Rows}
}

// store writes the keys and values of the encoder's output, which is f.hidden, to f.cross.
func (c *crossAttention) store(f *forward) {
	k, v := f.rows(f.k, c.k.Rows), f.rows(f.v, c.v.Rows)
	f.Apply(c.k, f.hidden, k)
	f.Apply(c.v, f.hidden, v)
	f.cross.Cache().Layer(c.cacheLayer).Write(f.Rec, f.cross, k, v)
}

func (c *crossAttention) record(f *forward) {
	q, mixed := f.rows(f.q, c.q.Rows), f.rows(f.mixed, c.q.Rows)
	f.Apply(c.q, f.hidden, q)
	c.attention.Forward(f.Rec, f.plan(c.attention, f.cross), attention.Args{Layer: f.cross.Cache().Layer(c.cacheLayer), Q: q, Out: mixed})
	f.Apply(c.out, mixed, f.hidden)
}

type feedForward struct {
	up   *ops.Linear
	down closing
}

func (l *loader) feedForward(n family.FeedForward) layer {
	if n.Alongside != nil {
		return l.alongside(n)
	}
	if n.Experts != nil {
		return l.mixture(n)
	}
	hidden := l.checkpoint.diagram.Hidden
	up := ops.Linear{Gains: l.gains(n.Norm), Activation: n.Activation, Gated: n.Gate.Module != ""}
	projections := []projection{{n.Up, n.Inner}}
	if up.Gated {
		projections = []projection{{n.Gate, n.Inner}, {n.Up, n.Inner}}
	}
	return &feedForward{
		up:   l.linear(up, hidden, projections...),
		down: l.closing(n.Down, n.Inner, n.After),
	}
}

func (n *feedForward) widths() widths {
	return widths{wide: n.down.Columns, mixed: n.down.spareWidth()}
}

func (n *feedForward) record(f *forward) {
	inner := f.rows(f.wide, n.down.Columns)
	f.Apply(n.up, f.hidden, inner)
	n.down.record(f, inner, f.mixed)
}
