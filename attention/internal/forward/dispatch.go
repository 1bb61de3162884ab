package forward

import (
	"github.com/vkattn/vkattn/attention/internal/schedule"
	"github.com/vkattn/vkattn/attention/internal/scratch"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
)

// A dispatcher is a scheduled call with the memory that all its launches bind.
type dispatcher struct {
	Scheduled
	list, addresses, partials, partialLSE engine.Range
	slopes                                kernel.View
}

// A slopeList uploads a formula's own ALiBi slopes.
type slopeList struct{ *Formula }

func (l slopeList) Size() int { return 4 * len(l.Slopes) }

func (l slopeList) Fill(dst []byte) error {
	copy(kernel.As[float32](dst), l.Slopes)
	return nil
}

// Dispatch records the launches, with partial results in memory from the pool.
func Dispatch(s *Scheduled, pool *scratch.Pool) (err error) {
	d := dispatcher{Scheduled: *s, slopes: whole(s.Slopes.Tensor)}
	if d.list, err = s.fillList(); err != nil {
		return err
	}
	if s.Slopes.Tensor == nil && s.Formula.Slopes != nil {
		d.slopes.Range = s.rec.Input(slopeList{s.Formula})
	}
	if s.Kernels.Spec.Addresses {
		table := s.step.addresses.add()
		table.Set(s.Store)
		d.addresses = s.rec.Input(table)
	}
	if plan := &s.work.schedule; plan.PartialRows > 0 {
		d.partials, d.partialLSE, err = s.state.leases.Take(pool, plan.PartialRows, plan.PartialFloats())
		if err != nil {
			return err
		}
	}
	launches := s.Launches()
	for i := range launches {
		if err := d.launch(&launches[i]); err != nil {
			return err
		}
	}
	return nil
}

// fillList returns the list's memory, which the host fills at each run, or else the device.
func (s *Scheduled) fillList() (engine.Range, error) {
	if s.dealt != nil {
		return s.dealt.memory, s.deal()
	}
	return s.rec.Input(s.filled), nil
}

func (d *dispatcher) launch(l *schedule.Launch) error {
	pipeline, err := d.Kernels.Pipeline(d.rec.Device(), l.Kernel, l.Reduction)
	if err != nil {
		return err
	}
	var space [64]engine.Arg
	args := d.appendTouches(d.appendResultArgs(space[:0], l), l)
	if l.Reduction == schedule.NoReduction {
		args = d.appendScoreArgs(d.appendInputArgs(args, l))
	}
	d.rec.Dispatch(pipeline, l.Grid, args...)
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

func (d *dispatcher) appendResultArgs(args []engine.Arg, l *schedule.Launch) []engine.Arg {
	out, sinks := d.Out.View(l.FirstRow, l.Rows), whole(d.Sinks)
	lse := kernel.RowsView(RangeOf(d.LSE), l.FirstRow, l.Rows, 4*d.Formula.Heads.Query, 4)
	return append(args,
		engine.Bind("Plan", d.list), word("firstItem", d.work.itemsAt/itemWords+l.FirstItem), word("firstRow", l.FirstRow),
		engine.Bind("Output", out.Range), engine.Uint("outputSkip", out.Skip),
		kernel.Optional("Lse", lse.Range), engine.Uint("lseSkip", lse.Skip),
		kernel.Optional("Sinks", sinks.Range), engine.Uint("sinkSkip", sinks.Skip),
		kernel.Optional("Partials", d.partials), kernel.Optional("PartialLse", d.partialLSE))
}

// appendTouches lets decode and prefill run together. No partial result has two
// writers, and a reduction reads them all before they are written again.
func (d *dispatcher) appendTouches(args []engine.Arg, l *schedule.Launch) []engine.Arg {
	touches := func(block string, memory engine.Range, rowBytes int) {
		if memory.Size() > 0 {
			args = append(args, kernel.Touches(block, memory.Sub(int64(l.FirstResult)*int64(rowBytes), int64(l.Results)*int64(rowBytes))))
		}
	}
	touches("Output", d.Out.Range, d.Out.RowBytes())
	touches("Lse", RangeOf(d.LSE), 4*d.Formula.Heads.Query)
	if l.Reduction == schedule.NoReduction {
		touches("Partials", d.partials, 0)
		touches("PartialLse", d.partialLSE, 0)
	}
	return args
}

func (d *dispatcher) appendInputArgs(args []engine.Arg, l *schedule.Launch) []engine.Arg {
	q, angles := d.Q.View(l.FirstRow, l.Rows), d.turn.View(l.FirstRow, l.Rows)
	args = append(args,
		engine.Bind("Query", q.Range), engine.Uint("querySkip", q.Skip), word("queryStride", d.Q.Stride),
		kernel.Optional("Angles", angles.Range), engine.Uint("angleSkip", angles.Skip))
	if d.Kernels.Spec.Addresses {
		return d.Store.AppendAddressArgs(args, d.addresses)
	}
	return d.Store.Pieces()[l.Pass].AppendArgs(args)
}

func (d *dispatcher) appendScoreArgs(args []engine.Arg) []engine.Arg {
	f, reach := d.Formula, d.work.schedule.Reach
	mask, bias, relative := whole(d.Mask.Tensor), whole(d.Bias.Tensor), whole(d.RelativeBias)
	return append(args,
		engine.Float("scale", f.Scale), engine.Float("softcap", f.Softcap),
		engine.Int("behind", int32(reach.Behind)), engine.Int("ahead", int32(reach.Ahead)),
		kernel.Optional("Mask", mask.Range), engine.Uint("maskSkip", mask.Skip),
		word("maskRow", d.Mask.Row), word("maskSequence", d.Mask.Sequence), word("maskQuery", d.Mask.Query),
		kernel.Optional("Bias", bias.Range), engine.Uint("biasSkip", bias.Skip), word("biasHead", d.Bias.Head),
		word("biasRow", d.Bias.Row), word("biasSequence", d.Bias.Sequence), word("biasQuery", d.Bias.Query),
		kernel.Optional("Relative", relative.Range), engine.Uint("relativeSkip", relative.Skip),
		engine.Int("relativeReach", int32(f.Relative.MaxDistance)),
		kernel.Optional("Slopes", d.slopes.Range), engine.Uint("slopeSkip", d.slopes.Skip), word("slopeSequence", d.Slopes.Sequence),
		word("treeAt", d.work.nodesAt/nodeWords), engine.Int("treeAhead", int32(f.Window.Ahead)))
}
