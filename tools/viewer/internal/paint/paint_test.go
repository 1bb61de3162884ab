package paint

import (
	"image"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/paged"
	"github.com/vkattn/vkattn/tools/viewer/internal/scene"
)

func TestMain(m *testing.M) { enginetest.Main(m) }

// Tiling window managers ignore a window's size limits.
func TestEveryPixelIsPaintedAtAnySize(t *testing.T) {
	dev := enginetest.Device(t)
	view := View{Scene: scene.Scene{
		Blocks: make([]paged.Block, scene.Blocks),
		Keys:   enginetest.Tensor(t, dev, engine.F16, make([]float32, scene.Blocks*scene.BlockSize*8), scene.Blocks, 1, scene.BlockSize, 8),
		Trace:  &scene.Trace{Outputs: enginetest.Tensor(t, dev, engine.F32, make([]float32, 4), 1, 4), Rows: []scene.TraceRow{{}}},
	}}
	for colour := range scene.MaxRequests {
		view.Requests = append(view.Requests, scene.Request{
			Colour: colour, Prompt: "naïve 漢字 \xff\n", Output: strings.Repeat("word ", 300), Tokens: 9, Blocks: []int32{0, int32(colour + 1)},
		})
	}
	var painter Painter
	for _, size := range []image.Point{{1, 1}, {40, 900}, {2000, 30}, {300, 200}, {720, 480}, {2561, 1441}} {
		pixels, _, err := painter.Paint(size, &view)
		require.NoError(t, err)
		require.Len(t, pixels, size.X*size.Y)
		require.False(t, slices.ContainsFunc(pixels, func(pixel uint32) bool { return pixel < opaque }), "%v", size)
	}
}
