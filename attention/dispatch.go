package attention

import (
	"fmt"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// A forward is one call of the tuned implementation, ready to dispatch.
type forward struct {
	call
	rec      *engine.Recording
	tuned    *tuned
	store    *kvstore.Store
	schedule *schedule
	spec     softmaxSpec
	rotation kvstore.Rotation

	work, pieces, partials, partialLSE engine.Range
}

func (t *tuned) Forward(rec *engine.Recording, plan *Plan, args Args) error {
	f := forward{rec: rec, tuned: t}
	step, store, err := beginCall(rec, &f.call, plan, args)
	if err != nil || f.queries.tokens() == 0 || rec.Err() != nil {
		return err
	}
	f.store, f.rotation = store, step.rotation(rec, &f.call, f.queries)
	f.specialize()
	key, err := f.scheduleKey()
	if err != nil {
		return err
	}
	if f.schedule, err = step.schedule(t, key); err != nil {
		return err
	}
	f.work = rec.Input(f.schedule)
	if f.spec.addresses {
		table := step.addresses.add()
		table.Set(store)
		f.pieces = rec.Input(table)
	}
	if rows := f.schedule.partialRows; rows > 0 {
		if f.partials, f.partialLSE, err = t.config.Intermediates.lease(rec, rows, int(f.schedule.partialBytes()/4)); err != nil {
			return err
		}
	}
	for i := range f.schedule.recorded {
		if err := f.dispatch(&f.schedule.recorded[i]); err != nil {
			return err
		}
	}
	return nil
}

func (f *forward) specialize() {
	t, pieces := f.tuned, len(f.store.Pieces())
	addresses := t.settings.addresses.or(pieces > 1) && t.dev.Info().Features.Addresses
	for _, p := range f.store.Pieces() {
		addresses = addresses && p.Keys.Range.Address() != 0 // a host's buffer may have none
	}
	f.spec = softmaxSpec{
		resultSpec: resultSpec{t.config.QHeads, f.out.Type, f.out.Aligned(), f.LSE != nil, typeOf(f.Sinks), t.geometry.lanes},
		Geometry:   f.store.Geometry(), Rotary: f.rotation.Rotary,
		QueryType: f.q.Type, QueryAligned: f.q.Aligned(),
		Piecewise: pieces > 1 && !addresses, addresses: addresses, FastUnpack: t.fastUnpack,
		texels:  !addresses && t.geometry.texels && f.store.HasTexels(),
		Softcap: t.config.Softcap > 0, ALiBi: t.config.Slopes != nil, Mask: f.Mask != nil, Tree: f.plan.trees != nil,
		BiasType: typeOf(f.Bias), RelativeType: typeOf(f.RelativeBias),
	}
}

func (f *forward) scheduleKey() (scheduleKey, error) {
	c, spec, limit := f.config, &f.spec, kernel.BindingBytes(f.tuned.dev)
	key := scheduleKey{
		placement: f.placement(f.store), padded: f.queries.padded, passes: 1, matrices: f.tuned.multipliesInHalf(f.q.Type, engine.DType(spec.Codec)),
		windowRows: int(limit / int64(max(f.q.RowBytes(), f.out.RowBytes(), 4*c.QHeads, f.rotation.RowBytes()))),
	}
	if spec.Piecewise {
		key.passes, key.pieceBlocks = len(f.store.Pieces()), f.store.PieceBlocks()
		if c.Deterministic && f.Dense == nil {
			return key, fmt.Errorf("%w: deterministic mode over a layer larger than one binding (%d bytes) needs device addresses",
				engine.ErrUnsupported, limit)
		}
	}
	for _, t := range [...]*engine.Tensor{f.Mask, f.Bias} {
		if t != nil && t.Bytes() > limit {
			return key, overLimit("a mask or bias of %d bytes, and the device binds %d: feed fewer queries a step", t.Bytes(), limit)
		}
	}
	// A group's queries stand in for one sequence's, so nothing may depend on
	// which sequence a row is from, or on its distance to a key.
	ownScores := spec.ALiBi || spec.Mask || spec.Tree || spec.BiasType != 0 || spec.RelativeType != 0 || c.Window > 0
	key.mayShare = f.plan.batch != nil && !ownScores && key.padded <= 1 &&
		!c.Deterministic && f.plan.capacity == 0 && f.plan.splits == 0 && f.tuned.settings.sharedPrefix.or(true)
	return key, nil
}

func (f *forward) dispatch(l *launch) error {
	dev, g := f.tuned.dev, &f.tuned.geometry
	var space [56]engine.Arg
	args := f.appendResultArgs(space[:0], l)
	grid := engine.Grid{X: f.schedule.tiling(l.kind).Tiles * f.config.KVHeads, Y: l.items, Work: l.work}

	var pipeline *engine.Pipeline
	var err error
	switch {
	case l.reduce:
		grid.X, grid.Y, grid.Z = f.config.QHeads, l.tokens, l.items
		pipeline, err = kernel.Pipeline(dev, g.reduceSpec(&f.spec, l.manySplits))
	case l.kind == decodeKind:
		pipeline, err = kernel.Pipeline(dev, g.decodeSpec(&f.spec))
	case f.schedule.matrices:
		pipeline, err = kernel.Pipeline(dev, matrixSpec{f.spec, g.matrix, g.matrixTile})
	default:
		pipeline, err = kernel.Pipeline(dev, prefillSpec{f.spec, g.prefill, g.handover})
	}
	if err != nil {
		return err
	}
	if !l.reduce {
		args = f.appendScoreArgs(f.appendInputArgs(args, l))
	}
	f.rec.Dispatch(pipeline, grid, args...)
	return nil
}

// whole returns the view of a whole tensor, which may be absent.
func whole(t *engine.Tensor) kernel.View {
	if t == nil {
		return kernel.View{}
	}
	return kernel.ViewOf(t.Range(), t.Type().Size())
}

func word(name string, value int) engine.Arg { return engine.Uint(name, uint32(value)) }

func (f *forward) appendResultArgs(args []engine.Arg, l *launch) []engine.Arg {
	out, sinks := f.out.View(l.firstRow, l.rows), whole(f.Sinks)
	lse := kernel.RowsView(rangeOf(f.LSE), l.firstRow, l.rows, 4*f.config.QHeads, 4)
	return append(args,
		engine.Bind("Plan", f.work), word("firstItem", f.schedule.itemsAt/itemWords+l.firstItem), word("firstRow", l.firstRow),
		engine.Bind("Output", out.Range), engine.Uint("outputSkip", out.Skip),
		kernel.Optional("Lse", lse.Range), engine.Uint("lseSkip", lse.Skip),
		kernel.Optional("Sinks", sinks.Range), engine.Uint("sinkSkip", sinks.Skip),
		kernel.Optional("Partials", f.partials), kernel.Optional("PartialLse", f.partialLSE))
}

func (f *forward) appendInputArgs(args []engine.Arg, l *launch) []engine.Arg {
	q, angles := f.q.View(l.firstRow, l.rows), f.rotation.View(l.firstRow, l.rows)
	args = append(args,
		engine.Bind("Query", q.Range), engine.Uint("querySkip", q.Skip), word("queryStride", f.q.Stride),
		kernel.Optional("Angles", angles.Range), engine.Uint("angleSkip", angles.Skip))
	if f.spec.addresses {
		return f.store.AppendAddressArgs(args, f.pieces)
	}
	return f.store.Pieces()[l.pass].AppendArgs(args)
}

func (f *forward) appendScoreArgs(args []engine.Arg) []engine.Arg {
	c, s := f.config, f.schedule
	behind, ahead := c.reach()
	mask, bias, relative := whole(f.Mask), whole(f.Bias), whole(f.RelativeBias)
	return append(args,
		engine.Float("scale", c.Scale), engine.Float("softcap", c.Softcap),
		engine.Int("behind", int32(behind)), engine.Int("ahead", int32(ahead)),
		kernel.Optional("Mask", mask.Range), engine.Uint("maskSkip", mask.Skip),
		word("maskRow", f.mask.row), word("maskSequence", f.mask.sequence), word("maskQuery", f.mask.query),
		kernel.Optional("Bias", bias.Range), engine.Uint("biasSkip", bias.Skip), word("biasHead", f.bias.head),
		word("biasRow", f.bias.row), word("biasSequence", f.bias.sequence), word("biasQuery", f.bias.query),
		kernel.Optional("Relative", relative.Range), engine.Uint("relativeSkip", relative.Skip),
		engine.Int("relativeReach", int32(c.Relative.MaxDistance)),
		word("bucketsAt", s.bucketsAt), word("treeAt", s.nodesAt/nodeWords))
}
