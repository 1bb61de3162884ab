package attention

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/kvstore"
	"github.com/vkattn/vkattn/internal/reference"
)

type referenceFactory struct{}

func (referenceFactory) Name() string          { return Reference }
func (referenceFactory) Supports(Config) error { return nil }

func (referenceFactory) New(_ *engine.Device, _ Config, options Options) (Implementation, error) {
	for name := range options {
		return nil, invalid("unknown option %q; the reference has none", name)
	}
	return onHost{}, nil
}

// onHost stores new tokens as the tuned implementation does. It then reads the
// cache back, attends in internal/reference, and uploads the results.
type onHost struct{}

func (onHost) KVBlockSize() int { return preferredBlockSize }
func (onHost) QBlockSize() int  { return 1 }

func (onHost) BuildAtoms(atoms []Atom, _ *Plan) []Atom { return atoms }

func (onHost) Forward(rec *engine.Recording, plan *Plan, args Args) error {
	h := &hostCall{}
	args.InvFreqs = slices.Clone(args.InvFreqs)
	step, store, err := beginCall(rec, &h.call, plan, args)
	if err != nil || h.queries.tokens() == 0 {
		return err
	}
	if h.step, h.store = step, store; h.Dense != nil {
		h.store = &kvstore.Store{} // the step's view of Dense lasts for this call only
		if err := h.store.BorrowDense(h.Dense, h.DenseStride); err != nil {
			return err
		}
	}
	rec.Host(h.run)
	return nil
}

// A hostCall is a call with its tensors' values.
type hostCall struct {
	call
	step  *step
	store *kvstore.Store

	queryValues, outValues, lseValues, biasValues, relativeValues, sinkValues []float32
	maskValues                                                                []byte
}

func (h *hostCall) run(ctx context.Context) error {
	if err := cmp.Or(h.step.checkPlan(), h.download(ctx)); err != nil {
		return err
	}
	heads, dim := h.config.QHeads, h.config.ValueDim
	for i := range h.plan.Len() {
		p, err := h.problem(ctx, i)
		if err != nil {
			return err
		}
		for n := range p.Queries() * heads {
			if err := ctx.Err(); err != nil {
				return err
			}
			result, at := p.Attend(n/heads, n%heads), h.queries.row(i)*heads+n
			for d, x := range result.Out {
				h.outValues[at*dim+d] = float32(x)
			}
			if h.LSE != nil {
				h.lseValues[at] = float32(result.LSE)
			}
		}
	}
	if err := h.Out.SetFloats(ctx, h.outValues); err != nil || h.LSE == nil {
		return err
	}
	return h.LSE.SetFloats(ctx, h.lseValues)
}

// download reads the outputs too, so that their padding is written back as it was.
func (h *hostCall) download(ctx context.Context) (err error) {
	for values, t := range map[*[]float32]*engine.Tensor{
		&h.queryValues: cmp.Or(h.QKV, h.Q), &h.outValues: h.Out, &h.lseValues: h.LSE,
		&h.biasValues: h.Bias, &h.relativeValues: h.RelativeBias, &h.sinkValues: h.Sinks,
	} {
		if t != nil && err == nil {
			*values, err = t.Floats(ctx)
		}
	}
	if h.Mask == nil || err != nil {
		return err
	}
	h.maskValues = make([]byte, h.Mask.Len())
	return h.Mask.Download(ctx, h.maskValues)
}

func (h *hostCall) problem(ctx context.Context, sequence int) (*reference.Problem, error) {
	c, e, row := h.config, h.plan.Entry(sequence), h.queries.row(sequence)
	p := &reference.Problem{
		QHeads: c.QHeads, KVHeads: c.KVHeads, Dim: c.HeadDim, ValueDim: c.ValueDim,
		Scale: float64(c.Scale), Softcap: float64(c.Softcap), Causal: c.Masking == Causal, Window: c.Window,
		Slopes: c.Slopes, Sinks: h.sinkValues,
		Rope: reference.Rope{Freqs: reference.Freqs(c.RoPE.Theta, c.RoPE.Dim), Interleaved: c.Position == RotateEveryOther},
		Relative: reference.Relative{
			Table: h.relativeValues, Buckets: c.Relative.Buckets, MaxDistance: c.Relative.MaxDistance, Bidirectional: c.Relative.Bidirectional,
		},
	}
	for pair, freq := range h.InvFreqs {
		p.Rope.Freqs[pair] = float64(freq)
	}
	for query := range e.Queries {
		p.Q = append(p.Q, h.queryValues[(row+query)*h.q.Stride:][:c.QHeads*c.HeadDim]...)
	}
	entry := func(s strides, head, query, key int) int {
		return (row+query)*s.row + sequence*s.sequence + query*s.query + head*s.head + key
	}
	if h.Mask != nil {
		p.Mask = func(query, key int) bool { return h.maskValues[entry(h.mask, 0, query, key)] != 0 }
	}
	if h.Bias != nil {
		p.Bias = func(head, query, key int) float64 { return float64(h.biasValues[entry(h.bias, head, query, key)]) }
	}
	for _, n := range h.plan.tree(sequence) {
		p.Parents, p.Positions = append(p.Parents, n.parent), append(p.Positions, e.Seen+n.offset)
	}
	if e.Queries == 0 {
		return p, nil
	}
	return p, h.readCache(ctx, p, sequence)
}

// readCache sets the problem's K and V. Keys that no query can see stay zero.
func (h *hostCall) readCache(ctx context.Context, p *reference.Problem, sequence int) error {
	e, place := h.plan.Entry(sequence), h.placement(h.store)
	begin, end := h.plan.keyRange(sequence, e, 0, e.Queries)
	if _, err := h.step.blocksOf(place, sequence, begin, end); err != nil {
		return err
	}
	slots := make([]byte, 4*(end-begin))
	h.step.fillSlots(kernel.As[int32](slots), place, sequence, begin)

	rec := h.plan.attn.dev.Record()
	k, v := kvstore.Rows{Type: engine.F32, Dim: p.Dim}, kvstore.Rows{Type: engine.F32, Dim: p.ValueDim}
	for _, rows := range []*kvstore.Rows{&k, &v} {
		rows.Stride = p.KVHeads * rows.Dim
		rows.Range = rec.Scratch(int64(end-begin) * int64(rows.RowBytes()))
	}
	keys, values := make([]byte, keyCount(e)*k.RowBytes()), make([]byte, keyCount(e)*v.RowBytes())
	p.K, p.V = kernel.As[float32](keys), kernel.As[float32](values)
	if begin == end {
		return rec.Close()
	}
	list := rec.Scratch(int64(len(slots)))
	rec.Upload(list, slots)
	h.store.Gather(rec, list, k, v)
	rec.Download(keys[begin*k.RowBytes():end*k.RowBytes()], k.Range)
	rec.Download(values[begin*v.RowBytes():end*v.RowBytes()], v.Range)
	return errors.Join(rec.Submit(ctx), rec.Close())
}
