package model

import (
	"context"
	"errors"
	"slices"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/model/internal/ops"
	"github.com/vkattn/vkattn/paged"
)

func (m *Model) newPass() *ops.Pass {
	return ops.NewPass(m.dev, m.tiling, m.epsilon)
}

// recordStack records the embedding of ids and the layers of s, and returns the
// hidden states. Self and cross are nil for an encoder, which has no cache.
func (m *Model) recordStack(p *ops.Pass, s *stack, ids *ops.Indices, self, cross *paged.Batch, plan func(*attention.Attention) *attention.Plan) *engine.Tensor {
	tokens, width := len(*ids), m.heads*m.headDim
	hidden, qkv := p.Floats(tokens, m.hidden), p.Floats(tokens, s.layers[0].qkv.Rows)
	mixed, inner := p.Floats(tokens, width), p.Floats(tokens, m.inner)
	var q, k, v *engine.Tensor
	if m.cross != nil {
		q = p.Floats(tokens, width)
	}
	if self == nil {
		k, v = p.Floats(tokens, width), p.Floats(tokens, width)
	}

	p.LookUp(m.embeddings, p.Rec.Input(ids), hidden)
	for i := range s.layers {
		l := &s.layers[i]
		p.Apply(l.qkv, hidden, qkv)
		if l.headGains != nil {
			p.NormalizeHeads(qkv, l.headGains, m.heads, m.kvHeads)
		}
		args := attention.Args{QKV: qkv, Out: mixed, InvFreqs: m.invFreqs, RelativeBias: s.relativeBias}
		if self != nil {
			args.Layer = self.Cache().Layer(i)
		} else {
			// With each token as a batch of its own, the split leaves the tokens packed.
			heads := func(t *engine.Tensor) *engine.Tensor { return p.View(t, tokens, m.heads, 1, m.headDim) }
			attention.SplitQKV(p.Rec, p.View(qkv, tokens, 1, 3*width), heads(q), heads(k), heads(v))
			args.QKV, args.Q, args.K, args.V = nil, q, k, v
		}
		l.attention.Forward(p.Rec, plan(l.attention), args)
		p.Apply(l.out, mixed, hidden)

		if cross != nil {
			p.Apply(l.crossQ, hidden, q)
			m.cross.Forward(p.Rec, plan(m.cross), attention.Args{Layer: cross.Cache().Layer(i), Q: q, Out: mixed})
			p.Apply(l.crossOut, mixed, hidden)
		}

		p.Apply(l.up, hidden, inner)
		p.Apply(l.down, inner, hidden)
	}
	return hidden
}

// encode runs the encoder on a prompt, and stores every decoder layer's
// cross-attention keys and values in an empty sequence.
func (m *Model) encode(ctx context.Context, cache *paged.Cache, seq *paged.Sequence, prompt ops.Indices) (err error) {
	batch, err := cache.Append(seq.Tokens(len(prompt)))
	if err != nil {
		return err
	}
	defer batch.Abort()
	plan, err := m.encoder.layers[0].attention.PlanLengths([]paged.Entry{{New: len(prompt), Queries: len(prompt)}})
	if err != nil {
		return err
	}
	p := m.newPass()
	defer func() { err = errors.Join(err, p.Close()) }()

	hidden := m.recordStack(p, &m.encoder, &prompt, nil, nil, func(*attention.Attention) *attention.Plan { return plan })
	k, v := p.Floats(len(prompt), m.heads*m.headDim), p.Floats(len(prompt), m.heads*m.headDim)
	for i, l := range m.decoder.layers {
		p.Apply(l.crossK, hidden, k)
		p.Apply(l.crossV, hidden, v)
		cache.Layer(i).Write(p.Rec, batch, k, v)
	}
	if err := p.Rec.Submit(ctx); err != nil {
		return err
	}
	return batch.Commit()
}

// A step is one run of the decoder. It keeps its recording, and submits it
// again for as long as the steps have the same shape.
type step struct {
	model *Model
	cache *paged.Cache
	pass  *ops.Pass

	// The inputs, which the caller sets after clear.
	extents, crossExtents []paged.Extent
	ids                   ops.Indices // the new tokens of all extents
	wanted                ops.Indices // the ones of those whose logits are needed
	download              bool        // whole logits are needed, and not only the largest

	self, cross *paged.Batch
	recorded    shape
	winners     ops.Maxima
	logits      []byte
}

// A shape is what a recording depends on, apart from what attention checks itself.
type shape struct {
	sequences, tokens, wanted int
	download                  bool
}

func (s *step) clear() {
	s.extents, s.crossExtents, s.ids, s.wanted, s.download = s.extents[:0], s.crossExtents[:0], s.ids[:0], s.wanted[:0], false
}

// open reserves the step's blocks, or changes nothing.
func (s *step) open() error {
	err := s.reopen(&s.self, s.extents)
	if err == nil && len(s.crossExtents) > 0 {
		if err = s.reopen(&s.cross, s.crossExtents); err != nil {
			s.self.Abort()
		}
	}
	return err
}

func (s *step) reopen(batch **paged.Batch, extents []paged.Extent) (err error) {
	if *batch != nil {
		return (*batch).Append(extents...)
	}
	*batch, err = s.cache.Append(extents...)
	return err
}

// run computes an open step, then commits or aborts it.
func (s *step) run(ctx context.Context) error {
	defer s.self.Abort()
	if s.cross != nil {
		defer s.cross.Abort() // it only reads
	}
	err := engine.ErrStale
	now := shape{len(s.extents), len(s.ids), len(s.wanted), s.download}
	if now == s.recorded {
		err = s.pass.Rec.Submit(ctx)
	}
	if errors.Is(err, engine.ErrStale) {
		s.record()
		s.recorded, err = now, s.pass.Rec.Submit(ctx)
	}
	if err != nil {
		s.recorded = shape{}
		s.pass.Reset() // waits, so that no work writes to the blocks that are given back
		return err
	}
	return s.self.Commit()
}

func (s *step) record() {
	m, p := s.model, s.pass
	p.Reset()
	plans := map[*attention.Attention]*attention.Plan{}
	hidden := m.recordStack(p, &m.decoder, &s.ids, s.self, s.cross, func(a *attention.Attention) *attention.Plan {
		if plans[a] == nil {
			plans[a] = s.plan(a)
		}
		return plans[a]
	})
	if len(s.wanted) == 0 || p.Rec.Err() != nil {
		return
	}
	if len(s.wanted) < len(s.ids) {
		all := ops.MatrixOf(hidden)
		hidden = p.Floats(len(s.wanted), m.hidden)
		p.LookUp(all, p.Rec.Input(&s.wanted), hidden)
	}
	logits := p.Floats(len(s.wanted), m.vocabulary)
	p.Apply(m.head, hidden, logits)
	s.winners = p.Argmax(logits)
	if s.download {
		s.logits = slices.Grow(s.logits[:0], int(logits.Bytes()))[:logits.Bytes()]
		p.Rec.Download(s.logits, logits.Range())
	}
}

// headroom is how many decode steps a plan allows for.
const headroom = 128

func (s *step) plan(a *attention.Attention) *attention.Plan {
	batch, capacity := s.self, 0
	if a == s.model.cross {
		batch = s.cross
	} else if len(s.ids) == batch.Len() {
		for i := range batch.Len() {
			capacity = max(capacity, batch.Entry(i).Seen+headroom)
		}
	}
	plan, err := a.Plan(batch, attention.Capacity(capacity))
	s.pass.Rec.Fail(err)
	return plan
}

// largest returns the most likely token after wanted token i, or -1 if its logits are not numbers.
func (s *step) largest(i int) int32 { return s.winners.Largest(i) }

// row returns the downloaded logits of wanted token i.
func (s *step) row(i int) []float32 {
	return kernel.As[float32](s.logits)[i*s.model.vocabulary:][:s.model.vocabulary]
}
