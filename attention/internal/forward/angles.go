package forward

import (
	"fmt"
	"math"
	"slices"

	"github.com/vkattn/vkattn/attention/internal/schedule"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/abi"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// A Turn is an attention.QueryTurn.
type Turn uint8

// The turns.
const (
	ByPosition Turn = iota
	FromSeen
	AtSeen
)

// A turning says by which position each row of a tensor turns.
type turning struct {
	lengths *lengths
	packing Packing
	turn    Turn
}

func (s *Stored) keyTurning() turning { return turning{&s.step.lengths, s.Fresh, ByPosition} }

func (s *Stored) queryTurning() turning {
	t := turning{&s.step.lengths, s.Queries, s.Formula.QueryTurn}
	if t.turn == FromSeen && slices.Equal(s.Queries.Starts, s.Fresh.Starts) { // it comes to the same, and shares the keys' angles
		t.turn = ByPosition
	}
	return t
}

func (t *turning) same(other *turning) bool {
	return t.turn == other.turn && t.packing.Padded == other.packing.Padded && slices.Equal(t.packing.Starts, other.packing.Starts)
}

// sequence returns sequence i, and how many rows it has.
func (t *turning) sequence(i int) (q schedule.Sequence, tokens int) {
	return t.lengths.plan.Sequence(i), t.packing.Starts[i+1] - t.packing.Starts[i]
}

func (t *turning) position(q *schedule.Sequence, tokens, token int) int {
	switch {
	case q.Tree != nil:
		return q.Seen + q.Tree[token].Offset
	case t.turn == FromSeen:
		return q.Seen + token
	case t.turn == AtSeen:
		return q.Seen
	default:
		return q.Keys() - tokens + token
	}
}

// highest returns the position of a plain sequence's last row, or one that needs no angle if it has none.
func (t *turning) highest(i int) int {
	q, tokens := t.sequence(i)
	if tokens == 0 {
		return -schedule.Unlimited
	}
	return t.position(&q, tokens, tokens-1)
}

// each visits the rows that are not padding, with any offset from drops. It fails with ErrStale.
func (t *turning) each(visit func(sequence, row int, position int64)) error {
	if err := t.lengths.check(); err != nil {
		return err
	}
	for i := range t.packing.Sequences() {
		q, tokens := t.sequence(i)
		offset := t.lengths.plan.Offset(i)
		for token := range tokens {
			visit(i, t.packing.Row(i)+token, offset+int64(t.position(&q, tokens, token)))
		}
	}
	return nil
}

// rotations returns the angles of the new keys, and of the queries.
func (s *Stored) rotations() (keys, queries kvstore.Rotation) {
	if s.Formula.Rotary.Dim == 0 {
		return keys, queries
	}
	ofKeys, ofQueries := s.keyTurning(), s.queryTurning()
	keys = s.rotation(&ofKeys)
	if ofQueries.same(&ofKeys) {
		return keys, keys
	}
	return keys, s.rotation(&ofQueries)
}

func (s *Stored) rotation(t *turning) kvstore.Rotation {
	r := kvstore.Rotation{Rotary: s.Formula.Rotary}
	switch {
	case t.packing.Tokens() == 0:
	case s.Cos != nil || s.Pools.Lengths != nil:
		r.Angles = s.deviceAngles(t)
	default:
		r.Angles = s.hostAngles(t)
	}
	return r
}

// frequencies are a formula's, or those that a call gives.
type frequencies struct {
	own   []float64
	given []float32
}

func (f *frequencies) set(c *Call) {
	f.own, f.given = c.Formula.Freqs, append(f.given[:0], c.InvFreqs...)
}

func (f *frequencies) at(pair int) float64 {
	if len(f.given) > 0 {
		return float64(f.given[pair])
	}
	return f.own[pair]
}

// An angleTable uploads the cosines and sines of each row's position.
type angleTable struct {
	turning
	frequencies
	rows, rowBytes int
}

func (s *Stored) hostAngles(t *turning) engine.Range {
	table := s.step.angles.find(func(a *angleTable) bool { return a.same(t) && slices.Equal(a.given, s.InvFreqs) })
	if table == nil {
		table = s.step.angles.add()
		table.turning, table.rows, table.rowBytes = *t, t.packing.Rows(), s.Formula.Rotary.RowBytes()
		table.set(&s.Call)
	}
	return s.rec.Input(table)
}

func (t *angleTable) Size() int { return t.rows * t.rowBytes }

func (t *angleTable) Fill(dst []byte) error {
	return t.each(func(_, row int, position int64) {
		angles := kernel.As[float32](dst[row*t.rowBytes:][:t.rowBytes])
		for pair := range t.own {
			sin, cos := math.Sincos(float64(position) * t.at(pair))
			angles[pair], angles[len(angles)/2+pair] = float32(cos), float32(sin)
		}
	})
}

// A turnList uploads each row's position for glsl/attention/angles.comp, and holds the memory for its angles.
type turnList struct {
	turning
	rows, positions int
	angles          engine.Range
}

const turnBytes = 8

func (l *turnList) Size() int { return turnBytes * l.rows }

func (l *turnList) Fill(dst []byte) error {
	turns, farthest := kernel.As[abi.Turn](dst)[:l.rows], int64(0)
	clear(turns)
	err := l.each(func(sequence, row int, position int64) {
		turns[row], farthest = abi.Turn{Sequence: uint32(sequence), Offset: int32(position)}, max(farthest, position, -position)
	})
	if err == nil && farthest >= int64(l.positions) {
		return fmt.Errorf("%w: a token turns by position %d, and Cos and Sin have %d rows", engine.ErrInvalid, farthest, l.positions)
	}
	return err
}

// A rateList uploads frequencies in 2^-64 of a circle.
type rateList struct{ frequencies }

func (l *rateList) Size() int { return 8 * len(l.own) }

func (l *rateList) Fill(dst []byte) error {
	for pair := range l.own {
		circles := math.Remainder(l.at(pair)/(2*math.Pi), 1)
		kernel.As[uint64](dst)[pair] = 2 * uint64(int64(math.Ldexp(circles, 63)))
	}
	return nil
}

func (s *Stored) rates() engine.Range {
	if s.Cos != nil {
		return engine.Range{}
	}
	l := s.step.rates.find(func(l *rateList) bool { return slices.Equal(l.given, s.InvFreqs) })
	if l == nil {
		l = s.step.rates.add()
		l.set(&s.Call)
	}
	return s.rec.Input(l)
}

const anglesWidth = 64

type anglesSpec struct {
	Width     int          `glsl:"WIDTH"`
	TableType engine.DType `glsl:"TABLE_TYPE"`
}

func (anglesSpec) Module() kernel.Module { return kernel.Module{Name: "angles"} }

// deviceAngles records the finding of a tensor's angles. As with locate, every layer does so anew.
func (s *Stored) deviceAngles(t *turning) engine.Range {
	dev, rotary, rows := s.rec.Device(), s.Formula.Rotary, t.packing.Rows()
	l := s.step.turns.find(func(l *turnList) bool { return l.same(t) && l.positions == s.Positions() })
	if l == nil {
		l = s.step.turns.add()
		*l = turnList{*t, rows, s.Positions(), s.rec.Scratch(int64(rows) * int64(rotary.RowBytes()))}
	}
	pipeline, err := kernel.Pipeline(dev, anglesSpec{anglesWidth, typeOf(s.Cos)})
	if err != nil {
		s.rec.Fail(err)
		return l.angles
	}

	var space [16]engine.Arg
	cos, sin, pairs := whole(s.Cos), whole(s.Sin), rotary.Dim/2
	common := append(appendOptional(space[:0], "Lengths", "lengthSkip", s.Pools.Lengths),
		kernel.Optional("Cos", cos.Range), engine.Uint("cosSkip", cos.Skip), kernel.Optional("Sin", sin.Range), engine.Uint("sinSkip", sin.Skip),
		kernel.Optional("Rates", s.rates()), word("pairs", pairs), word("positions", l.positions))
	const leastGroups = 65535 // that every device allows; their angles are within any binding
	span := leastGroups * anglesWidth / kernel.RoundUp(pairs, 4)
	for first := 0; first < rows; first += span {
		count := min(span, rows-first)
		turns := kernel.RowsView(s.rec.Input(l), first, count, turnBytes, turnBytes)
		angles := kvstore.Rotation{Rotary: rotary, Angles: l.angles}.View(first, count)
		grid := engine.Grid{X: kernel.CeilDiv(count*pairs, anglesWidth), Work: 2 * angles.Range.Size() * kernel.WorkPerByte}
		s.rec.Dispatch(pipeline, grid, append(common, word("rows", count),
			engine.Bind("Turns", turns.Range), engine.Uint("turnSkip", turns.Skip), engine.Bind("Angles", angles.Range), engine.Uint("angleSkip", angles.Skip))...)
	}
	return l.angles
}
