package model

import (
	"context"
	"errors"
	"slices"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/paged"
)

// indices are read anew at each submission, as an [engine.Source].
type indices []int32

func (s *indices) Size() int { return 4 * len(*s) }

func (s *indices) Fill(dst []byte) error {
	copy(kernel.As[int32](dst), *s)
	return nil
}

func (m *Model) newPass() *pass {
	return &pass{rec: m.dev.Record(), tiling: m.tiling, epsilon: m.epsilon}
}

// recordStack records the embedding of ids and the layers of s, and returns the
// hidden states. Self and cross are nil for an encoder, which has no cache.
func (m *Model) recordStack(p *pass, s *stack, ids *indices, self, cross *paged.Batch, plan func(*attention.Attention) *attention.Plan) *engine.Tensor {
	tokens, width := len(*ids), m.heads*m.headDim
	hidden, qkv := p.floats(tokens, m.hidden), p.floats(tokens, s.layers[0].qkv.rows)
	mixed, inner := p.floats(tokens, width), p.floats(tokens, m.inner)
	var q, k, v *engine.Tensor
	if m.cross != nil {
		q = p.floats(tokens, width)
	}
	if self == nil {
		k, v = p.floats(tokens, width), p.floats(tokens, width)
	}

	p.lookUp(m.embeddings, p.rec.Input(ids), hidden)
	for i := range s.layers {
		l := &s.layers[i]
		p.apply(l.qkv, hidden, qkv)
		if l.headGains != nil {
			p.normalizeHeads(qkv, l.headGains, m.heads, m.kvHeads)
		}
		args := attention.Args{QKV: qkv, Out: mixed, InvFreqs: m.invFreqs, RelativeBias: s.relativeBias}
		if self != nil {
			args.Layer = self.Cache().Layer(i)
		} else {
			// With each token as a batch of its own, the split leaves the tokens packed.
			heads := func(t *engine.Tensor) *engine.Tensor { return p.view(t, tokens, m.heads, 1, m.headDim) }
			attention.SplitQKV(p.rec, p.view(qkv, tokens, 1, 3*width), heads(q), heads(k), heads(v))
			args.QKV, args.Q, args.K, args.V = nil, q, k, v
		}
		l.attention.Forward(p.rec, plan(l.attention), args)
		p.apply(l.out, mixed, hidden)

		if cross != nil {
			p.apply(l.crossQ, hidden, q)
			m.cross.Forward(p.rec, plan(m.cross), attention.Args{Layer: cross.Cache().Layer(i), Q: q, Out: mixed})
			p.apply(l.crossOut, mixed, hidden)
		}

		p.apply(l.up, hidden, inner)
		p.apply(l.down, inner, hidden)
	}
	return hidden
}

// encode runs the encoder on a prompt, and stores every decoder layer's
// cross-attention keys and values in an empty sequence.
func (m *Model) encode(ctx context.Context, cache *paged.Cache, seq *paged.Sequence, prompt indices) (err error) {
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
	defer func() { err = errors.Join(err, p.close()) }()

	hidden := m.recordStack(p, &m.encoder, &prompt, nil, nil, func(*attention.Attention) *attention.Plan { return plan })
	k, v := p.floats(len(prompt), m.heads*m.headDim), p.floats(len(prompt), m.heads*m.headDim)
	for i, l := range m.decoder.layers {
		p.apply(l.crossK, hidden, k)
		p.apply(l.crossV, hidden, v)
		cache.Layer(i).Write(p.rec, batch, k, v)
	}
	if err := p.rec.Submit(ctx); err != nil {
		return err
	}
	return batch.Commit()
}

// A step is one run of the decoder. It keeps its recording, and submits it
// again for as long as the steps have the same shape.
type step struct {
	model *Model
	cache *paged.Cache
	pass  *pass

	// The inputs, which the caller sets after clear.
	extents, crossExtents []paged.Extent
	ids                   indices // the new tokens of all extents
	wanted                indices // the ones of those whose logits are needed
	download              bool    // whole logits are needed, and not only the largest

	self, cross *paged.Batch
	recorded    shape
	winners     []winner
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
		err = s.pass.rec.Submit(ctx)
	}
	if errors.Is(err, engine.ErrStale) {
		s.record()
		s.recorded, err = now, s.pass.rec.Submit(ctx)
	}
	if err != nil {
		s.recorded = shape{}
		s.pass.reset() // waits, so that no work writes to the blocks that are given back
		return err
	}
	return s.self.Commit()
}

func (s *step) record() {
	m, p := s.model, s.pass
	p.reset()
	plans := map[*attention.Attention]*attention.Plan{}
	hidden := m.recordStack(p, &m.decoder, &s.ids, s.self, s.cross, func(a *attention.Attention) *attention.Plan {
		if plans[a] == nil {
			plans[a] = s.plan(a)
		}
		return plans[a]
	})
	if len(s.wanted) == 0 || p.rec.Err() != nil {
		return
	}
	if len(s.wanted) < len(s.ids) {
		all := matrix{parts: []*engine.Tensor{hidden}, rows: len(s.ids), columns: m.hidden}
		hidden = p.floats(len(s.wanted), m.hidden)
		p.lookUp(all, p.rec.Input(&s.wanted), hidden)
	}
	logits := p.floats(len(s.wanted), m.vocabulary)
	p.apply(m.head, hidden, logits)
	s.winners = p.argmax(logits)
	if s.download {
		s.logits = slices.Grow(s.logits[:0], int(logits.Bytes()))[:logits.Bytes()]
		p.rec.Download(s.logits, logits.Range())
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
	s.pass.rec.Fail(err)
	return plan
}

// largest returns the most likely token after wanted token i, or -1 if its logits are not numbers.
func (s *step) largest(i int) int32 {
	n := len(s.winners) / len(s.wanted)
	best := s.winners[i*n]
	for _, w := range s.winners[i*n : (i+1)*n] {
		if w.logit > best.logit {
			best = w
		}
	}
	return int32(best.id)
}

// row returns the downloaded logits of wanted token i.
func (s *step) row(i int) []float32 {
	return kernel.As[float32](s.logits)[i*s.model.vocabulary:][:s.model.vocabulary]
}
