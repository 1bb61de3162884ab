package attention

import (
	"fmt"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
)

const headCopyWidth = 64

type headCopySpec struct {
	Width     int   `glsl:"WIDTH"`
	Parts     int   `glsl:"PARTS"`
	Heads     int   `glsl:"HEADS"`
	Units     int64 `glsl:"UNITS"`
	UnitBytes int64 `glsl:"UNIT_BYTES"`
}

func (headCopySpec) Module() kernel.Module { return kernel.Module{Name: "split_heads"} }

// A headBox counts along the three axes of a headCopy: a corner or a size.
type headBox struct{ batch, heads, rows int }

// strided locates vectors in memory. All its numbers are bytes.
type strided struct {
	memory           engine.Range
	start            int64
	batch, head, row int64
}

func (s strided) offset(at headBox) int64 {
	return int64(at.batch)*s.batch + int64(at.heads)*s.head + int64(at.rows)*s.row
}

// extent is the distance from the first vector of a box to its last.
func (s strided) extent(size headBox) int64 {
	return s.offset(headBox{size.batch - 1, size.heads - 1, size.rows - 1})
}

// view binds a box whose last vector is followed by tail bytes, its own included.
func (s strided) view(at, size headBox, tail, unit int64) kernel.View {
	return kernel.ViewOf(s.memory.Sub(s.start+s.offset(at), s.extent(size)+tail), int(unit))
}

// A headCopy is the work of glsl/attention/split_heads.comp, of any size.
type headCopy struct {
	batch, heads, rows int
	vector             int64 // bytes in a head's vector
	parts              int   // that a source row holds, one for each target
	source             strided
	targets            [3]strided
}

func (c *headCopy) partBytes() int64 { return int64(c.heads) * c.vector }

// sourceTail is the distance from a source vector to the end of its last part.
func (c *headCopy) sourceTail() int64 { return int64(c.parts-1)*c.partBytes() + c.vector }

func (c *headCopy) work(size headBox) int64 {
	return int64(size.batch) * int64(size.heads) * int64(size.rows) * int64(c.parts) * c.vector * 2 * kernel.WorkPerByte
}

// unit returns the widest move on which every vector starts and ends.
func (c *headCopy) unit() int64 {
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
func (c *headCopy) fits(dev *engine.Device, size headBox, unit int64) bool {
	window, groups := kernel.BindingBytes(dev), dev.Info().Limits.Groups
	for _, target := range c.targets[:c.parts] {
		if target.extent(size)+c.vector > window {
			return false
		}
	}
	return c.source.extent(size)+c.sourceTail() <= window && size.batch <= groups[1] && c.groups(size, unit) <= groups[0]
}

func (c *headCopy) groups(size headBox, unit int64) int {
	return int(kernel.CeilDiv(int64(size.rows)*int64(size.heads)*(c.vector/unit), headCopyWidth))
}

// tile returns the size of one dispatch. It has all the heads or just one,
// because their number is part of the pipeline.
func (c *headCopy) tile(dev *engine.Device, unit int64) (headBox, error) {
	size := headBox{c.batch, c.heads, c.rows}
	// The heads of a target lie a whole capacity apart, however few rows are written.
	if !c.fits(dev, headBox{1, c.heads, 1}, unit) {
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

func (c *headCopy) record(rec *engine.Recording) {
	if rec.Err() != nil || c.work(headBox{c.batch, c.heads, c.rows}) == 0 {
		return
	}
	unit := c.unit()
	tile, err := c.tile(rec.Device(), unit)
	if err != nil {
		rec.Fail(err)
		return
	}
	pipeline, err := kernel.Pipeline(rec.Device(), headCopySpec{headCopyWidth, c.parts, tile.heads, c.vector / unit, unit})
	if err != nil {
		rec.Fail(err)
		return
	}
	var space [18]engine.Arg
	for batch := 0; batch < c.batch; batch += tile.batch {
		for head := 0; head < c.heads; head += tile.heads {
			for row := 0; row < c.rows; row += tile.rows {
				size := headBox{min(tile.batch, c.batch-batch), tile.heads, min(tile.rows, c.rows-row)}
				grid := engine.Grid{X: c.groups(size, unit), Y: size.batch, Work: c.work(size)}
				rec.Dispatch(pipeline, grid, c.appendArgs(space[:0], headBox{batch, head, row}, size, unit)...)
			}
		}
	}
}

// appendArgs may cut a stride to 32 bits, but only along an axis of size 1.
func (c *headCopy) appendArgs(args []engine.Arg, at, size headBox, unit int64) []engine.Arg {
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
