// Package heat draws tensors into the frame on the device, so their values never reach the CPU.
package heat

import (
	"context"
	_ "embed"
	"encoding/binary"
	"image"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/spirv"
)

//go:embed heat.comp
var source []byte

const groupSide = 8 // the shader's local size

// A Patch stretches a grid of a tensor's elements over a rectangle. It is plain data.
type Patch struct {
	Area                           image.Rectangle
	Columns, Rows                  int
	First, ColumnStride, RowStride int
	Colour                         uint32
	Typical                        float32 // size of a value
}

// A Map is patches of one f16 or f32 tensor. It is plain data.
type Map struct {
	Values  *engine.Tensor
	Patches []Patch
}

// devicePatch is the shader's Patch.
type devicePatch struct {
	Geometry [9]uint32
	Colour   uint32
	Typical  float32
}

// A Painter records heat maps. Goroutines may share it.
type Painter struct {
	pipelines map[engine.DType]*engine.Pipeline
}

// New compiles the shader, for which it needs glslc.
func New(ctx context.Context, dev *engine.Device) (*Painter, error) {
	module, err := spirv.Compile(ctx, "heat.comp", source, spirv.CompileOptions{})
	if err != nil {
		return nil, err
	}
	p := &Painter{map[engine.DType]*engine.Pipeline{}}
	for _, t := range []engine.DType{engine.F16, engine.F32} {
		options := engine.PipelineOptions{Constants: map[string]any{"HALVES": t == engine.F16}}
		if p.pipelines[t], err = dev.Pipeline(module, options); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// Record draws m into pixels, which is u32 [height, width]. It leaves out patches that are not
// wholly inside.
func (p *Painter) Record(rec *engine.Recording, pixels *engine.Tensor, m Map) {
	frame := image.Rect(0, 0, pixels.Dim(1), pixels.Dim(0))
	values, skip := m.Values.Range().Aligned()
	var patches []devicePatch
	var largest image.Point
	for _, patch := range m.Patches {
		a := patch.Area
		if a.Empty() || !a.In(frame) {
			continue
		}
		first := patch.First + int(skip)/m.Values.Type().Size()
		d := devicePatch{Colour: patch.Colour, Typical: patch.Typical}
		for i, n := range [...]int{a.Min.X, a.Min.Y, a.Dx(), a.Dy(), patch.Columns, patch.Rows, first, patch.ColumnStride, patch.RowStride} {
			d.Geometry[i] = uint32(n)
		}
		patches = append(patches, d)
		largest = image.Pt(max(largest.X, a.Dx()), max(largest.Y, a.Dy()))
	}
	if len(patches) == 0 {
		return
	}
	data, err := binary.Append(nil, binary.LittleEndian, patches)
	rec.Fail(err)
	list := rec.Scratch(int64(len(data)))
	rec.Upload(list.Sub(0, int64(len(data))), data)
	groups := largest.Add(image.Pt(groupSide-1, groupSide-1)).Div(groupSide)
	rec.Dispatch(p.pipelines[m.Values.Type()], engine.Grid{X: groups.X, Y: groups.Y, Z: len(patches)},
		engine.Bind("Patches", list), engine.Bind("Values", values), engine.Bind("Pixels", pixels.Range()),
		engine.Uint("frameWidth", uint32(frame.Dx())))
}
