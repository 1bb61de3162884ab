package paint

import (
	"fmt"
	"image"

	"github.com/vkattn/vkattn/tools/viewer/internal/heat"
	"github.com/vkattn/vkattn/tools/viewer/internal/scene"
)

// trace draws the latest attention outputs, a line for each token and the newest at the bottom.
func (p *Painter) trace(area image.Rectangle, t *scene.Trace) heat.Map {
	well := p.panel(area, "Attention output", fmt.Sprintf("in the host's buffer; %.1e from PyTorch's", t.Error))
	p.round(well, p.px(6), TraceWell)
	room := well.Inset(p.px(5))
	edge := func(line int) int { return room.Min.Y + line*room.Dy()/scene.TraceLength }

	outputs := heat.Map{Values: t.Outputs}
	width := t.Outputs.Dim(1)
	for i, row := range t.Rows {
		line := scene.TraceLength - len(t.Rows) + i
		outputs.Patches = append(outputs.Patches, heat.Patch{
			Area:    box(room.Min.X, edge(line), room.Dx(), edge(line+1)-edge(line)-1),
			Columns: width, Rows: 1, First: row.Row * width, ColumnStride: 1,
			Colour: uint32(Palette()[row.Colour]), Typical: 0.15,
		})
	}
	return outputs
}
