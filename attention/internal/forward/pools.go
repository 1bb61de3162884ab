package forward

import (
	"math"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/abi"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// Pools are attention.Pools, checked.
type Pools struct {
	Keys, Values *engine.Tensor
	HeadsFirst   bool

	Table, Lengths, Index, Padding, Refused *engine.Tensor
}

// Given reports whether a call has pools.
func (p *Pools) Given() bool { return p.Keys != nil }

// Layout returns the order within a block.
func (p *Pools) Layout() kvstore.Layout {
	if p.HeadsFirst {
		return kvstore.HND
	}
	return kvstore.NHD
}

// Tokens returns the length of the pools' axis of tokens.
func (p *Pools) Tokens() int {
	if p.HeadsFirst {
		return p.Keys.Dim(2)
	}
	return p.Keys.Dim(1)
}

// cutTokens is the size of the blocks that rows without a table are cut into, where they can
// be. Caches of different lengths then share their pipelines, and a row may outgrow a binding.
const cutTokens = 256

// BlockSize returns the tokens of a block, as the kernels see it.
func (p *Pools) BlockSize() int {
	if p.Table == nil && !p.HeadsFirst && p.Tokens()%cutTokens == 0 {
		return cutTokens
	}
	return p.Tokens()
}

// Blocks returns how many such blocks there are.
func (p *Pools) Blocks() int { return p.Keys.Dim(0) * p.Tokens() / p.BlockSize() }

// TableShape returns the rows and the width of the table, or of one that would count the blocks in order.
func (p *Pools) TableShape() (rows, width int) {
	if p.Table == nil {
		return p.Keys.Dim(0), p.Tokens() / p.BlockSize()
	}
	return p.Table.Dim(0), p.Table.Dim(1)
}

// appendTableArgs appends the arguments of glsl/attention/table.glsl.
func (p *Pools) appendTableArgs(args []engine.Arg) []engine.Arg {
	_, width := p.TableShape()
	return append(appendOptional(args, "Table", "tableSkip", p.Table), word("tableWidth", width), word("blockSize", p.BlockSize()))
}

// appendOptional binds a tensor whose skip tells the kernel whether it is there.
func appendOptional(args []engine.Arg, block, skip string, t *engine.Tensor) []engine.Arg {
	if t == nil {
		return append(args, engine.Unused(block), engine.Int(skip, abi.Absent))
	}
	view := whole(t)
	return append(args, engine.Bind(block, view.Range), engine.Int(skip, int32(view.Skip)))
}

// Room returns the most keys that a sequence in the call's pools may have.
func (c *Call) Room() int {
	planned, _ := c.Plan.Longest()
	if c.Pools.Lengths == nil {
		return planned
	}
	_, width := c.Pools.TableShape()
	room := width * c.Pools.BlockSize()
	if c.Plan.Capacity > 0 {
		room = min(room, max(c.Plan.Capacity, planned))
	}
	for _, s := range [...]*Scores{&c.Mask, &c.Bias} {
		if s.Tensor != nil {
			room = min(room, s.Keys)
		}
	}
	return room
}

// Positions returns how many positions have angles.
func (c *Call) Positions() int {
	if c.Cos == nil {
		return math.MaxInt32 / 2
	}
	return c.Cos.Dim(0)
}

type locateSpec struct{}

func (locateSpec) Module() kernel.Module { return kernel.Module{Name: "locate"} }

// An entryList uploads the plan's sequences for glsl/attention/locate.comp, and holds
// the memory for what that finds.
type entryList struct {
	keys, queries turning
	spans, slots  engine.Range
}

func (l *entryList) Size() int { return 4 * abi.Words[abi.Entry]() * l.keys.packing.Sequences() }

func (l *entryList) Fill(dst []byte) error {
	if err := l.keys.lengths.check(); err != nil {
		return err
	}
	entries, fresh := kernel.As[abi.Entry](dst), l.keys.packing
	for i := range fresh.Sequences() {
		q := l.keys.lengths.plan.Sequence(i)
		entries[i] = abi.Entry{
			Keys: int32(q.Keys()), Fresh: int32(q.New), Queries: int32(q.Queries), Highest: int32(max(l.keys.highest(i), l.queries.highest(i))),
			FreshRow: uint32(fresh.Row(i)), FreshRows: uint32(fresh.Row(i+1) - fresh.Row(i)),
		}
	}
	return nil
}

// locate records the finding of the call's sequences in its pools. Every layer finds
// them anew, since commands in between may have changed the tensors. That takes no
// barrier of its own: it runs beside whatever makes the new keys.
func (s *Stored) locate() (*entryList, error) {
	pipeline, err := kernel.Pipeline(s.rec.Device(), locateSpec{})
	if err != nil {
		return nil, err
	}
	p, sequences := &s.Pools, s.Plan.Len()
	l := s.step.entries.find(func(l *entryList) bool { return l.keys.packing.Padded == s.Fresh.Padded })
	if l == nil {
		l = s.step.entries.add()
		*l = entryList{keys: s.keyTurning(), queries: s.queryTurning(), spans: s.rec.Scratch(int64(4 * abi.Words[abi.Span]() * sequences))}
		if rows := s.Fresh.Rows(); rows > 0 {
			l.slots = s.rec.Scratch(4 * int64(rows))
		}
	}

	var space [24]engine.Arg
	args := p.appendTableArgs(space[:0])
	args = appendOptional(args, "Lengths", "lengthSkip", p.Lengths)
	args = appendOptional(args, "Index", "indexSkip", p.Index)
	args = appendOptional(args, "Padding", "paddingSkip", p.Padding)
	args = appendOptional(args, "Refused", "refusedSkip", p.Refused)
	rows, _ := p.TableShape()
	room := s.Room()
	args = append(args,
		engine.Bind("Entries", s.rec.Input(l)), engine.Bind("Spans", l.spans), kernel.Optional("Slots", l.slots),
		word("rows", rows), word("blocks", p.Blocks()), engine.Int("room", int32(room)),
		engine.Int("positions", int32(s.Positions())), engine.Int("behind", int32(s.Formula.Window.Behind)))
	words := int64(sequences*kernel.CeilDiv(room, p.BlockSize()) + s.Fresh.Rows())
	s.rec.Dispatch(pipeline, engine.Grid{X: sequences, Work: 4 * words * kernel.WorkPerByte}, args...)
	return l, nil
}
