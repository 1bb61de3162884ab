package heat_test

import (
	"image"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/tools/viewer/internal/heat"
)

func TestMain(m *testing.M) { enginetest.Main(m) }

func TestPatchesShowTheirElementsAndNothingElse(t *testing.T) {
	dev := enginetest.Device(t)
	painter, err := heat.New(t.Context(), dev)
	require.NoError(t, err)
	pixels, err := dev.NewTensor(engine.U32, 3, 5)
	require.NoError(t, err)
	defer func() { assert.NoError(t, pixels.Close()) }()

	for _, dtype := range []engine.DType{engine.F16, engine.F32} {
		values, err := enginetest.Tensor(t, dev, dtype, []float32{9, 9, 0, 1, -1, 3}, 6).Slice(1, 6)
		require.NoError(t, err)
		enginetest.Run(t, dev, func(rec *engine.Recording) {
			rec.Fill(pixels.Range(), 0)
			painter.Record(rec, pixels, heat.Map{Values: values, Patches: []heat.Patch{
				{Area: image.Rect(1, 1, 5, 3), Columns: 2, Rows: 2, First: 1, ColumnStride: 2, RowStride: 1, Colour: 200, Typical: 1},
				{Area: image.Rect(4, 0, 6, 1), Columns: 1, Rows: 1, Colour: 200, Typical: 1}, // sticks out
			}})
		})
		got, err := pixels.Ints(t.Context())
		require.NoError(t, err)
		for i := range got {
			got[i] &= 0xffffff
		}
		// The levels are 1/2, 1/4, 3/4 and 7/8 of the way from 40 to 196.
		assert.InDeltaSlice(t, []float64{
			0, 0, 0, 0, 0,
			0, 118, 118, 79, 79,
			0, 157, 157, 176.5, 176.5,
		}, got, 1, "%v", dtype)
	}
}
