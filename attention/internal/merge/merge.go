// Package merge records the kernel behind attention.Merge.
package merge

import (
	"github.com/vkattn/vkattn/attention/internal/forward"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// width holds a row of the largest head size, an octet to an invocation.
const width = 128

// A State is an attention.State.
type State struct{ Out, LSE *engine.Tensor }

type spec struct {
	Width      int          `glsl:"WIDTH"`
	Dim        int          `glsl:"DIM"`
	AType      engine.DType `glsl:"A_TYPE"`
	BType      engine.DType `glsl:"B_TYPE"`
	OutType    engine.DType `glsl:"OUT_TYPE"`
	Aligned    bool         `glsl:"ALIGNED"`
	OutInPlace bool         `glsl:"OUT_IN_PLACE"`
	LSEInPlace bool         `glsl:"LSE_IN_PLACE"`
	WriteLSE   bool         `glsl:"WRITE_LSE"`
}

func (spec) Module() kernel.Module { return kernel.Module{Name: "merge"} }

// Record records dst = a and b merged, for rows of dim elements. The caller has checked them.
func Record(rec *engine.Recording, dst, a, b State, dim int) error {
	if dst.Out.Range() == b.Out.Range() {
		a, b = b, a
	}
	rowsOf := func(t *engine.Tensor) kvstore.Rows {
		return kvstore.Rows{Range: t.Range(), Type: t.Type(), Stride: dim, Dim: dim}
	}
	dev, outRows, aRows, bRows, lse := rec.Device(), rowsOf(dst.Out), rowsOf(a.Out), rowsOf(b.Out), forward.RangeOf(dst.LSE)
	constants := spec{
		Width: width, Dim: dim, AType: aRows.Type, BType: bRows.Type, OutType: outRows.Type,
		Aligned:    aRows.Aligned() && bRows.Aligned() && outRows.Aligned(),
		OutInPlace: outRows.Range == aRows.Range, LSEInPlace: lse == a.LSE.Range() || lse == b.LSE.Range(), WriteLSE: dst.LSE != nil,
	}
	pipeline, err := kernel.Pipeline(dev, constants)
	if err != nil {
		return err
	}
	if constants.OutInPlace {
		aRows.Range = engine.Range{}
	}

	const lseBytes = 4
	groupRows := width / kernel.CeilDiv(dim, kvstore.Octet)
	widest := int64(max(aRows.RowBytes(), bRows.RowBytes(), outRows.RowBytes(), lseBytes))
	work := 3 * (widest + lseBytes) * kernel.WorkPerByte
	span := int(max(1, min(kernel.BindingBytes(dev)/widest, int64(dev.Info().Limits.Groups[0])*int64(groupRows), dev.WorkLimit()/work)))
	for first, rows := 0, a.LSE.Len(); first < rows; first += span {
		count := min(span, rows-first)
		lseOf := func(r engine.Range) kernel.View { return kernel.RowsView(r, first, count, lseBytes, lseBytes) }
		aOut, bOut, out := aRows.View(first, count), bRows.View(first, count), outRows.View(first, count)
		aLSE, bLSE, outLSE := lseOf(a.LSE.Range()), lseOf(b.LSE.Range()), lseOf(lse)
		rec.Dispatch(pipeline, engine.Grid{X: kernel.CeilDiv(count, groupRows), Work: int64(count) * work},
			engine.Uint("rows", uint32(count)),
			kernel.Optional("A", aOut.Range), engine.Uint("aSkip", aOut.Skip),
			engine.Bind("B", bOut.Range), engine.Uint("bSkip", bOut.Skip),
			engine.Bind("Out", out.Range), engine.Uint("outSkip", out.Skip),
			engine.Bind("LogSumA", aLSE.Range), engine.Uint("aLseSkip", aLSE.Skip),
			engine.Bind("LogSumB", bLSE.Range), engine.Uint("bLseSkip", bLSE.Skip),
			kernel.Optional("LogSumOut", outLSE.Range), engine.Uint("outLseSkip", outLSE.Skip))
	}
	return nil
}
