// Package headcopy copies head vectors between tensors of different orders, for T5's split of QKV.
package headcopy

import (
	"fmt"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
)

const width = 64

type spec struct {
	Width     int   `glsl:"WIDTH"`
	Parts     int   `glsl:"PARTS"`
	Heads     int   `glsl:"HEADS"`
	Units     int64 `glsl:"UNITS"`
	UnitBytes int64 `glsl:"UNIT_BYTES"`
}

func (spec) Module() kernel.Module { return kernel.Module{Name: "split_heads"} }

// A box counts along the three axes of a copier: a corner or a size.
type box struct{ batch, heads, rows int }

// strided locates vectors in memory. All its numbers are bytes.
type strided struct {
	memory           engine.Range
	start            int64
	batch, head, row int64
}

func (s strided) offset(at box) int64 {
	return int64(at.batch)*s.batch + int64(at.heads)*s.head + int64(at.rows)*s.row
}

// extent is the distance from the first vector of a box to its last.
func (s strided) extent(size box) int64 {
	return s.offset(box{size.batch - 1, size.heads - 1, size.rows - 1})
}

// view binds a box whose last vector is followed by tail bytes, its own included.
func (s strided) view(at, size box, tail, unit int64) kernel.View {
	return kernel.ViewOf(s.memory.Sub(s.start+s.offset(at), s.extent(size)+tail), int(unit))
}

// A copier is the work of glsl/attention/split_heads.comp, of any size.
type copier struct {
	batch, heads, rows int
	vector             int64 // bytes in a head's vector
	parts              int   // that a source row holds, one for each target
	source             strided
	targets            [3]strided
}

func (c *copier) partBytes() int64 { return int64(c.heads) * c.vector }

// sourceTail is the distance from a source vector to the end of its last part.
func (c *copier) sourceTail() int64 { return int64(c.parts-1)*c.partBytes() + c.vector }

func (c *copier) work(size box) int64 {
	return int64(size.batch) * int64(size.heads) * int64(size.rows) * int64(c.parts) * c.vector * 2 * kernel.WorkPerByte
}

// unit returns the widest move on which every vector starts and ends.
func (c *copier) unit() int64 {
	offsets := c.vector | int64(kernel.ViewOf(c.source.memory, 1).Skip)
	for _, target := range c.targets[:c.parts] {
		offsets |= int64(kernel.ViewOf(target.memory, 1).Skip)
	}
	switch {
	case offsets%16 == 0:
		return 16
	case offsets%4 == 0:
		return 4
	default:
		return 2
	}
}

// fits reports whether one dispatch can bind and cover a box.
func (c *copier) fits(dev *engine.Device, size box, unit int64) bool {
	window, groups := kernel.BindingBytes(dev), dev.Info().Limits.Groups
	for _, target := range c.targets[:c.parts] {
		if target.extent(size)+c.vector > window {
			return false
		}
	}
	return c.source.extent(size)+c.sourceTail() <= window && size.batch <= groups[1] && c.groups(size, unit) <= groups[0]
}

func (c *copier) groups(size box, unit int64) int {
	return int(kernel.CeilDiv(int64(size.rows)*int64(size.heads)*(c.vector/unit), width))
}

// tile returns the size of one dispatch. It has all the heads or just one,
// because their number is part of the pipeline.
func (c *copier) tile(dev *engine.Device, unit int64) (box, error) {
	size := box{c.batch, c.heads, c.rows}
	// The heads of a target lie a whole capacity apart, however few rows are written.
	if !c.fits(dev, box{1, c.heads, 1}, unit) {
		size.heads = 1
	}
	for !c.fits(dev, size, unit) || c.work(size) > dev.WorkLimit() && size.batch*size.rows > 1 {
		switch {
		case size.batch > 1:
			size.batch = kernel.CeilDiv(size.batch, 2)
		case size.rows > 1:
			size.rows = kernel.CeilDiv(size.rows, 2)
		default:
			return size, fmt.Errorf("attention: %w: one token's %d heads of %d bytes are too large for a binding of %d bytes or a dispatch of %d workgroups",
				engine.ErrLimit, c.parts*c.heads, c.vector, kernel.BindingBytes(dev), dev.Info().Limits.Groups[0])
		}
	}
	return size, nil
}

func (c *copier) record(rec *engine.Recording) {
	if rec.Err() != nil || c.work(box{c.batch, c.heads, c.rows}) == 0 {
		return
	}
	unit := c.unit()
	tile, err := c.tile(rec.Device(), unit)
	if err != nil {
		rec.Fail(err)
		return
	}
	pipeline, err := kernel.Pipeline(rec.Device(), spec{width, c.parts, tile.heads, c.vector / unit, unit})
	if err != nil {
		rec.Fail(err)
		return
	}
	var space [18]engine.Arg
	for batch := 0; batch < c.batch; batch += tile.batch {
		for head := 0; head < c.heads; head += tile.heads {
			for row := 0; row < c.rows; row += tile.rows {
				size := box{min(tile.batch, c.batch-batch), tile.heads, min(tile.rows, c.rows-row)}
				grid := engine.Grid{X: c.groups(size, unit), Y: size.batch, Work: c.work(size)}
				rec.Dispatch(pipeline, grid, c.appendArgs(space[:0], box{batch, head, row}, size, unit)...)
			}
		}
	}
}

// appendArgs may cut a stride to 32 bits, but only along an axis of size 1.
func (c *copier) appendArgs(args []engine.Arg, at, size box, unit int64) []engine.Arg {
	units := func(name string, bytes int64) engine.Arg { return engine.Uint(name, uint32(bytes/unit)) }
	source := c.source.view(at, size, c.sourceTail(), unit)
	args = append(args, engine.Uint("rows", uint32(size.rows)),
		engine.Bind("Source", source.Range), engine.Uint("sourceSkip", source.Skip),
		units("sourceBatchStride", c.source.batch), units("sourceRowStride", c.source.row), units("sourcePartStride", c.partBytes()))
	for i, name := range [...]struct{ block, skip, batch, head string }{
		{"First", "firstSkip", "firstBatchStride", "firstHeadStride"},
		{"Second", "secondSkip", "secondBatchStride", "secondHeadStride"},
		{"Third", "thirdSkip", "thirdBatchStride", "thirdHeadStride"},
	} {
		var view kernel.View
		target := c.targets[i]
		if i < c.parts {
			view = target.view(at, size, c.vector, unit)
		}
		args = append(args, kernel.Optional(name.block, view.Range), engine.Uint(name.skip, view.Skip),
			units(name.batch, target.batch), units(name.head, target.head))
	}
	return args
}

// Split records the copying of qkv, [batch, rows, 3*heads*dim], to q and to the rows
// of k and v from position on. Those three are [batch, heads, their rows, dim].
func Split(rec *engine.Recording, qkv, q, k, v *engine.Tensor, position int) {
	heads, vector := q.Dim(1), int64(q.Dim(3)*q.Type().Size())
	c := copier{
		batch: q.Dim(0), heads: heads, rows: q.Dim(2), vector: vector, parts: 3,
		source: strided{memory: qkv.Range(), head: vector, row: 3 * int64(heads) * vector},
	}
	c.source.batch = int64(c.rows) * c.source.row
	for i, t := range [...]*engine.Tensor{q, k, v} {
		head := int64(t.Dim(2)) * vector
		c.targets[i] = strided{memory: t.Range(), batch: int64(heads) * head, head: head, row: vector}
	}
	c.targets[1].start = int64(position) * vector
	c.targets[2].start = c.targets[1].start
	c.record(rec)
}

// Past records the copying of past to the first rows of dst. Each head's rows are one run
// in both, so the heads count as the batch.
func Past(rec *engine.Recording, dst, past *engine.Tensor) {
	vector := int64(past.Dim(3) * past.Type().Size())
	c := copier{
		batch: past.Dim(0) * past.Dim(1), heads: 1, rows: past.Dim(2), vector: vector, parts: 1,
		source: strided{memory: past.Range(), batch: int64(past.Dim(2)) * vector, row: vector},
	}
	c.targets[0] = strided{memory: dst.Range(), batch: int64(dst.Dim(2)) * vector, row: vector}
	c.record(rec)
}
