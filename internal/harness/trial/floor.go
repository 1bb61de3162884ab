package trial

import (
	"cmp"
	"encoding/binary"
	"math"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/paged"
)

// FloorVariants is the number of shapes of each floor kernel. A floor is the
// least time of any of them.
const FloorVariants = 4

// A ReadFloorSpec is one shape of the kernel that only reads.
type ReadFloorSpec struct {
	Width  int `glsl:"WIDTH"`
	Loads  int `glsl:"LOADS"`
	Passes int `glsl:"PASSES"`
	Texels bool
}

type multiplyFloorSpec struct {
	Width  int `glsl:"WIDTH"`
	Chains int `glsl:"CHAINS"`
	Passes int `glsl:"PASSES"`
}

// Module implements [kernel.Spec].
func (s ReadFloorSpec) Module() kernel.Module {
	return kernel.Module{Name: "floor_read", Texels: s.Texels}
}

func (multiplyFloorSpec) Module() kernel.Module { return kernel.Module{Name: "floor_multiply"} }

func (t *Trial) floorWidth() int { return min(kernel.Profile(t.dev).Stream.Width, 128) }

// floorOutput is the word that all floor kernels may write. Sharing it keeps
// one layer's from overlapping the next, as the output of attention does.
func (t *Trial) floorOutput(rec *engine.Recording) engine.Range {
	if t.floorResult == nil {
		t.floorResult = t.tensor(engine.F32, 1)
	}
	if t.err != nil {
		rec.Fail(t.err)
		return engine.Range{}
	}
	return t.floorResult.Range()
}

// seenBy returns the keys that the query at a position sees, masks aside.
func (t *Trial) seenBy(e paged.Entry, position int) (begin, end int) {
	window := cmp.Or(t.c.Config.Window, math.MaxInt32)
	if end = position + window; t.c.Config.Masking == attention.Causal {
		end = position + 1
	}
	end = max(min(end, e.Seen+e.New), 0)
	return min(max(position-window+1, 0), end), end
}

// RecordReadFloor records a kernel that only reads, once each, the blocks that
// the queries of a paged trial see in one layer.
func (t *Trial) RecordReadFloor(rec *engine.Recording, layer, variant int) {
	store := t.store(layer)
	g := store.Geometry()
	keyBytes, valueBytes := g.BlockBytes()
	keyQuads, valueQuads := max(int(keyBytes)/16, 1), max(int(valueBytes)/16, 1)
	spec := ReadFloorSpec{Width: t.floorWidth(), Loads: 1 << variant}
	if t.dev.Info().Features.Texels { // either way to read may be the faster
		spec.Loads, spec.Texels = 2<<(variant/2), variant%2 == 1
	}
	parts := kernel.CeilDiv(max(keyQuads, valueQuads), 4096)
	spec.Passes = kernel.CeilDiv(max(keyQuads, valueQuads), parts*spec.Width*spec.Loads)
	pipeline, err := kernel.Pipeline(t.dev, spec)
	if err != nil {
		rec.Fail(err)
		return
	}

	lists, listed := make([][]byte, len(store.Pieces())), map[int32]bool{}
	for i, e := range t.c.Sequences {
		begin, _ := t.seenBy(e, e.Seen+e.New-e.Queries)
		first, blocks := t.Batch.Table(0, i)
		for _, block := range blocks[begin/g.BlockSize-first:] {
			if piece := int(block) / store.PieceBlocks(); e.Queries > 0 && !listed[block] {
				listed[block], lists[piece] = true, binary.LittleEndian.AppendUint32(lists[piece], uint32(int(block)%store.PieceBlocks()))
			}
		}
	}
	for i, list := range lists {
		for len(list) > 0 {
			count, piece := min(len(list)/4, t.dev.Info().Limits.Groups[1]), store.Pieces()[i]
			blocks := fixedBytes(list[:4*count])
			rec.Dispatch(pipeline, engine.Grid{X: parts, Y: count, Work: int64(count*(keyQuads+valueQuads)) * 16 * kernel.WorkPerByte},
				engine.Bind("Blocks", rec.Input(&blocks)), engine.Bind("Keys", piece.Keys.Range), engine.Bind("Values", piece.Values.Range),
				engine.Bind("Result", t.floorOutput(rec)), engine.Uint("keyBlock", uint32(keyQuads)), engine.Uint("valueBlock", uint32(valueQuads)))
			list = list[4*count:]
		}
	}
}

// fixedBytes is an engine.Source that never changes.
type fixedBytes []byte

func (b *fixedBytes) Size() int { return len(*b) }

func (b *fixedBytes) Fill(dst []byte) error {
	copy(dst, *b)
	return nil
}

// MultiplyAdds returns the multiply-adds that the trial's attention needs.
func (t *Trial) MultiplyAdds() int64 {
	var pairs int64
	for _, e := range t.c.Sequences {
		for query := range e.Queries {
			begin, end := t.seenBy(e, e.Seen+e.New-e.Queries+query)
			pairs += int64(end - begin)
		}
	}
	return pairs * int64(t.c.Config.QHeads*(t.c.Config.HeadDim+t.c.Config.ValueDim))
}

// RecordArithmeticFloor records a kernel that only does MultiplyAdds of them.
func (t *Trial) RecordArithmeticFloor(rec *engine.Recording, variant int) {
	spec := multiplyFloorSpec{Width: t.floorWidth(), Chains: 8 + 4*variant, Passes: 64}
	pipeline, err := kernel.Pipeline(t.dev, spec)
	if err != nil {
		rec.Fail(err)
		return
	}
	each := int64(spec.Width * spec.Chains * spec.Passes * 8)
	most := max(min(int64(t.dev.Info().Limits.Groups[0]), t.dev.WorkLimit()/each), 1)
	for left := kernel.CeilDiv(t.MultiplyAdds(), each); left > 0; left -= most {
		groups := min(left, most)
		rec.Dispatch(pipeline, engine.Grid{X: int(groups), Work: groups * each},
			engine.Bind("Result", t.floorOutput(rec)), engine.Float("factor", 0.5), engine.Float("term", 1))
	}
}
