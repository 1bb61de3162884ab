//go:build compileonly

package kvstore

import (
	"testing"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
)

// TestKernelsFitTheirRegisters compiles the scatter of a model's step and the turn of a drop, and runs nothing.
func TestKernelsFitTheirRegisters(t *testing.T) {
	dev := enginetest.Compiler(t)
	for _, dim := range []int{64, 128, 256} {
		for _, f := range []Format{
			{Codecs: codec.Both(codec.F16)},
			{Codecs: codec.Both(codec.E4M3), Scales: DynamicScales},
			{Codecs: codec.Both(codec.E4M3), Scales: StaticScales},
			{Codecs: codec.Both(codec.Int8), Scales: DynamicScales},
			{Codecs: codec.Both(codec.Int4), Scales: DynamicScales, Centred: true},
		} {
			f.BlockSize, f.Heads, f.KeyDim, f.ValueDim = 64, 8, dim, dim
			s, rows := &Store{dev: dev, format: f, geometry: f.Geometry()}, Rows{Type: engine.F32, Stride: 8 * dim, Dim: dim}
			enginetest.FitsRegisters(t, dev, s.scatterSpec(rows, rows, Rotary{Dim: dim}))
			read, write := s.turnSpecs(s.turnRows(), Rotary{Dim: dim})
			enginetest.FitsRegisters(t, dev, read)
			enginetest.FitsRegisters(t, dev, write)
		}
	}
}
