package kvstore

import (
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/abi"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/kernel"
)

const (
	slotBytes = 4
	moveWidth = 64
	// mostHeldOctets bounds what a lane holds of a vector while it is fitted, and so the time to compile.
	mostHeldOctets = 4
)

// Rotary is a rotary embedding as glsl/shared/rope.glsl sees it. The zero value is none.
type Rotary struct {
	Dim         int  `glsl:"ROPE_DIM"`
	Interleaved bool `glsl:"ROPE_INTERLEAVED"`
}

// RowBytes is the size of one token's angles: float32 cosines, padded to a
// multiple of four, then sines likewise.
func (r Rotary) RowBytes() int { return 2 * 4 * kernel.RoundUp(r.Dim/2, 4) }

// A Rotation is a rotary embedding with the angles of each row.
type Rotation struct {
	Rotary
	Angles engine.Range
}

// View returns the angles of count rows from first on. Skip counts quads.
func (r Rotation) View(first, count int) kernel.View {
	return kernel.RowsView(r.Angles, first, count, r.RowBytes(), 16)
}

type rowsSpec struct {
	Geometry
	Width     int          `glsl:"WIDTH"`
	KeyType   engine.DType `glsl:"KEY_TYPE"`
	ValueType engine.DType `glsl:"VALUE_TYPE"`
	Aligned   bool         `glsl:"ROWS_ALIGNED"`
	KeysOnly  bool         `glsl:"KEYS_ONLY"`
}

type (
	gatherSpec  struct{ rowsSpec }
	scatterSpec struct {
		rowsSpec
		Rotary
		Team int `glsl:"TEAM"`
		Rows int `glsl:"ROWS"` // lanes exchange whole octets
	}
	transferSpec struct {
		Geometry
		Width  int  `glsl:"WIDTH"`
		Unpack bool `glsl:"UNPACK"`
	}
)

func (gatherSpec) Module() kernel.Module   { return kernel.Module{Name: "gather"} }
func (scatterSpec) Module() kernel.Module  { return kernel.Module{Name: "scatter"} }
func (transferSpec) Module() kernel.Module { return kernel.Module{Name: "transfer"} }

func (s *Store) rowsSpec(k, v Rows) rowsSpec {
	return rowsSpec{s.geometry, moveWidth, k.Type, v.Type, k.Aligned() && v.Aligned(), false}
}

func (s *Store) octets() int { return kernel.CeilDiv(max(s.format.KeyDim, s.format.ValueDim), Octet) }

// Scatter records the writing of row t of k and v to slots[t], an int32 list in
// which -1 skips a row. No slot may appear twice.
func (s *Store) Scatter(rec *engine.Recording, slots engine.Range, k, v Rows, rotation Rotation) {
	spec := s.scatterSpec(k, v, rotation.Rotary)
	move(rec, s, spec, movement{slots: slots, lanes: spec.Team, k: k, v: v, rotates: true, rotation: rotation})
}

func (s *Store) scatterSpec(k, v Rows, rotary Rotary) scatterSpec {
	lanes := kernel.Profile(s.dev).ScatterLanes
	team := min(kernel.CeilPow2(s.octets()), lanes)
	if s.format.Codecs.Any(codec.Codec.IsInteger) {
		if lanes > 1 { // a GPU keeps one octet a lane in registers, and an array of them in memory
			team = min(kernel.CeilPow2(s.octets()), moveWidth)
		}
		team = max(team, kernel.CeilPow2(kernel.CeilDiv(s.octets(), mostHeldOctets)))
	}
	return scatterSpec{s.rowsSpec(k, v), rotary, team, Octet}
}

// Gather records the reading of slots[t] into row t of k and v, as plain values.
func (s *Store) Gather(rec *engine.Recording, slots engine.Range, k, v Rows) {
	move(rec, s, gatherSpec{s.rowsSpec(k, v)}, movement{slots: slots, lanes: s.octets(), k: k, v: v})
}

// Pack records the copying of slots[t], bit for bit, into record t. Records are
// described at Format.RecordBytes, and start on an 8-byte boundary.
func (s *Store) Pack(rec *engine.Recording, slots, records engine.Range) {
	s.transfer(rec, slots, records, false)
}

// Unpack is the reverse of Pack. Together, through scratch memory, they copy
// tokens between any slots, even overlapping lists in different pieces.
func (s *Store) Unpack(rec *engine.Recording, slots, records engine.Range) {
	s.transfer(rec, slots, records, true)
}

func (s *Store) transfer(rec *engine.Recording, slots, records engine.Range, unpack bool) {
	move(rec, s, transferSpec{s.geometry, moveWidth, unpack},
		movement{slots: slots, lanes: s.format.RecordBytes() / s.format.Heads / abi.UnitBytes, records: records})
}

// A movement is the other side of a kernel that works on slots: either records,
// or rows with an optional rotation.
type movement struct {
	slots    engine.Range
	lanes    int // invocations for each token and head
	records  engine.Range
	k, v     Rows
	rotates  bool // the kernel takes angles
	rotation Rotation
}

// move dispatches spec over every piece, in spans of tokens that respect the
// device's limits on bindings, workgroups and work.
func move[S kernel.Spec](rec *engine.Recording, s *Store, spec S, m movement) {
	tokens := int(m.slots.Size() / slotBytes)
	if tokens == 0 || rec.Err() != nil {
		return
	}
	pipeline, err := kernel.Pipeline(s.dev, spec)
	if err != nil {
		rec.Fail(err)
		return
	}
	recordBytes, lanes := s.format.RecordBytes(), m.lanes*s.format.Heads
	rowBytes := int64(max(recordBytes, m.k.RowBytes(), m.v.RowBytes(), 4*padded(s.format.Codecs.Keys, s.format.KeyDim)))
	work := 2 * rowBytes * kernel.WorkPerByte
	groups := int64(min(s.dev.Info().Limits.Groups[0], 1<<24))
	span := int(max(1, min(kernel.BindingBytes(s.dev)/rowBytes, groups*moveWidth/int64(lanes), s.dev.WorkLimit()/work)))

	var space [24]engine.Arg
	for first := 0; first < tokens; first += span {
		count := min(span, tokens-first)
		args := m.appendArgs(space[:0], first, count, recordBytes)
		grid := engine.Grid{X: kernel.CeilDiv(count*lanes, moveWidth), Work: int64(count) * work}
		for _, p := range s.pieces {
			rec.Dispatch(pipeline, grid, p.AppendArgs(args)...)
		}
	}
}

func (m *movement) appendArgs(args []engine.Arg, first, count, recordBytes int) []engine.Arg {
	slots := kernel.RowsView(m.slots, first, count, slotBytes, slotBytes)
	args = append(args, engine.Uint("tokens", uint32(count)), engine.Bind("Slots", slots.Range), engine.Uint("slotSkip", slots.Skip))
	if m.k.Dim == 0 {
		records := kernel.RowsView(m.records, first, count, recordBytes, abi.UnitBytes)
		return append(args, engine.Bind("Records", records.Range), engine.Uint("recordSkip", records.Skip))
	}
	if m.rotates {
		angles := m.rotation.View(first, count)
		args = append(args, kernel.Optional("Angles", angles.Range), engine.Uint("angleSkip", angles.Skip))
	}
	k, v := m.k.View(first, count), m.v.View(first, count)
	return append(args,
		engine.Bind("KeyRows", k.Range), engine.Uint("keyRowSkip", k.Skip), engine.Uint("keyRowStride", uint32(m.k.Stride)),
		engine.Bind("ValueRows", v.Range), engine.Uint("valueRowSkip", v.Skip), engine.Uint("valueRowStride", uint32(m.v.Stride)))
}

// AppendArgs appends the bindings and push constants through which a kernel
// reaches the piece.
func (p Piece) AppendArgs(args []engine.Arg) []engine.Arg {
	return append(args,
		engine.Bind("Keys", p.Keys.Range), engine.Uint("keySkip", p.Keys.Skip),
		engine.Bind("Values", p.Values.Range), engine.Uint("valueSkip", p.Values.Skip),
		kernel.Optional("Scales", p.Scales),
		engine.Uint("firstBlock", uint32(p.First)), engine.Uint("pieceBlocks", uint32(p.Blocks)))
}
