package forward

import (
	"github.com/vkattn/vkattn/attention/internal/schedule"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/abi"
	"github.com/vkattn/vkattn/internal/kernel"
)

// A dealtList is a list in scratch memory, which glsl/attention/deal.comp fills for
// a call with pools. As an input it uploads the atoms.
type dealtList struct {
	list
	lots       schedule.Lots
	where      Where
	tableWidth int // the blocks that each sequence has room for
	memory     engine.Range
}

func (s *Stored) dealtList(rules schedule.Rules) (*dealtList, error) {
	width := kernel.CeilDiv(s.Room(), rules.Pool.BlockSize)
	w := s.step.dealt.find(func(w *dealtList) bool {
		return w.schedule.Rules == rules && w.tableWidth == width && w.where.same(&s.Where)
	})
	if w != nil {
		return w, nil
	}
	w = s.step.dealt.add()
	w.where, w.tableWidth = s.Where, width
	sequences, err := w.where.Sequences()
	if err == nil {
		err = w.schedule.LayLots(&w.lots, rules, sequences)
	}
	if err != nil {
		return w, err
	}
	buckets := s.Formula.Relative.BucketOf
	w.nodesAt, w.tablesAt = 0, len(buckets)
	w.itemsAt = kernel.RoundUp(w.tablesAt+len(sequences)*width, itemWords)
	if err := w.checkSize(); err != nil {
		return w, err
	}
	for i := range w.lots.Atoms {
		atom := &w.lots.Atoms[i]
		atom.Table = int32(w.tablesAt + int(atom.Sequence)*width)
	}
	w.memory = s.rec.Scratch(int64(w.bytes()))
	if len(buckets) > 0 {
		s.rec.Upload(w.memory.Sub(0, 4*int64(len(buckets))), kernel.Bytes(buckets))
	}
	return w, nil
}

// Size implements engine.Source.
func (w *dealtList) Size() int { return 4 * itemWords * len(w.lots.Atoms) }

// Fill implements engine.Source.
func (w *dealtList) Fill(dst []byte) error {
	copy(kernel.As[abi.Item](dst), w.lots.Atoms)
	return nil
}

// A launchList uploads where each launch of a list has its items.
type launchList struct{ *list }

func (l launchList) Size() int { return 4 * abi.Words[abi.Launch]() * len(l.schedule.Launches) }

func (l launchList) Fill(dst []byte) error {
	for i, launch := range l.schedule.Launches {
		kernel.As[abi.Launch](dst)[i] = abi.Launch{First: uint32(l.itemsAt/itemWords + launch.FirstItem), Items: uint32(launch.Items)}
	}
	return nil
}

type dealSpec struct{}

func (dealSpec) Module() kernel.Module { return kernel.Module{Name: "deal"} }

// deal records the filling of the list. It runs beside scatter.
func (s *Scheduled) deal() error {
	pipeline, err := kernel.Pipeline(s.rec.Device(), dealSpec{})
	if err != nil {
		return err
	}
	w, rules := s.dealt, &s.dealt.schedule.Rules
	var space [32]engine.Arg
	common := append(s.Pools.appendTableArgs(space[:0]),
		engine.Bind("Atoms", s.rec.Input(w)), engine.Bind("Launches", s.rec.Input(launchList{&w.list})),
		engine.Bind("Spans", s.spans), engine.Bind("Plan", w.memory),
		engine.Int("behind", int32(rules.Reach.Behind)), engine.Int("ahead", int32(rules.Reach.Ahead)),
		word("passes", rules.Pool.Passes), word("threads", max(rules.Geometry.Fill.CPUThreads, 1)))
	for _, lot := range w.lots.List {
		words := int64(lot.Atoms*(lot.Atoms*itemWords+w.tableWidth) + lot.Shares*itemWords)
		s.rec.Dispatch(pipeline, engine.Grid{X: lot.Atoms, Work: 4 * words * kernel.WorkPerByte}, append(common,
			word("firstAtom", lot.FirstAtom), word("atoms", lot.Atoms), word("partRows", lot.PartRows), word("mostSplits", lot.MostSplits),
			word("firstLaunch", lot.FirstLaunch), word("launches", lot.Launches), word("launchKeys", lot.LaunchKeys),
			word("shares", lot.Shares), word("filling", lot.Filling), word("leastSplit", lot.LeastSplit), word("safeSplit", lot.SafeSplit))...)
	}
	return nil
}
