package paint

import (
	"fmt"
	"image"

	"github.com/vkattn/vkattn/tools/viewer/internal/heat"
	"github.com/vkattn/vkattn/tools/viewer/internal/scene"
)

// keyElements is how many elements of each token's key a tile shows, as a column.
const keyElements = 6

// A tile is a block as the requests hold it.
type tile struct {
	holders []Colour
	tokens  int
	cached  bool
}

func tiles(s *scene.Scene) []tile {
	all := make([]tile, len(s.Blocks))
	for id, block := range s.Blocks {
		if block.Cached {
			all[id] = tile{tokens: scene.BlockSize, cached: true}
		}
	}
	for _, r := range s.Requests {
		for i, id := range r.Blocks {
			t := &all[id]
			t.holders = append(t.holders, Palette()[r.Colour])
			t.tokens = max(t.tokens, min(r.Tokens-i*scene.BlockSize, scene.BlockSize))
		}
	}
	return all
}

// grid returns the number of columns that gives n cells the most nearly square shape.
func grid(area image.Rectangle, n int) (columns int) {
	best := -1
	for c := 1; c <= n; c++ {
		if side := min(area.Dx()/c, area.Dy()*c/n); n%c == 0 && side > best {
			best, columns = side, c
		}
	}
	return max(columns, 1)
}

func (p *Painter) pool(area image.Rectangle, s *scene.Scene) heat.Map {
	well := p.panel(area, "KV block pool", fmt.Sprintf("%d tokens a block, drawn from the keys on the device", scene.BlockSize))
	well.Max.Y -= p.px(28)
	p.legend(well.Min.X, well.Max.Y+p.px(12), s)
	p.round(well, p.px(6), PoolWell)

	keys := heat.Map{Values: s.Keys}
	room, gap := well.Inset(p.px(6)), p.px(4)
	columns := grid(room, len(s.Blocks))
	rows := max(len(s.Blocks)/columns, 1)
	pitch := image.Pt((room.Dx()+gap)/columns, (room.Dy()+gap)/rows)
	origin := room.Min.Add(room.Size().Sub(image.Pt(pitch.X*columns-gap, pitch.Y*rows-gap)).Div(2))
	for id, t := range tiles(s) {
		face, colour := p.tile(box(origin.X+id%columns*pitch.X, origin.Y+id/columns*pitch.Y, pitch.X-gap, pitch.Y-gap), t)
		face.Max.X = face.Min.X + face.Dx()*t.tokens/scene.BlockSize
		keys.Patches = append(keys.Patches, heat.Patch{
			Area: face, Columns: t.tokens, Rows: keyElements, Colour: uint32(colour), Typical: 0.7,
			First: id * s.Keys.Len() / s.Keys.Dim(0), ColumnStride: s.Keys.Dim(3), RowStride: 1,
		})
	}
	return keys
}

// tile draws a block's frame, with a band of its holders. It returns where its keys go, and in which colour.
func (p *Painter) tile(area image.Rectangle, t tile) (face image.Rectangle, colour Colour) {
	radius := p.px(4)
	face = area.Inset(p.px(3))
	switch {
	case len(t.holders) > 1:
		colour = sharedKeys
		p.round(area, radius, SharedMark)
		p.round(area.Inset(1), radius-1, panel)
	case len(t.holders) == 1:
		colour = t.holders[0]
		p.round(area, radius, panel.mix(colour, 48))
	case t.cached:
		p.round(area, radius, FreeBlock)
		p.dashes(area, CachedMark)
		return face.Inset(p.px(1)), faint
	default:
		p.round(area, radius, FreeBlock)
		return face, FreeBlock
	}
	band := p.px(4)
	for i, holder := range t.holders {
		from, to := i*face.Dx()/len(t.holders), (i+1)*face.Dx()/len(t.holders)
		p.fill(box(face.Min.X+from, face.Max.Y-band, to-from, band), holder)
	}
	face.Max.Y -= band + 1
	return face, colour
}

func (p *Painter) dashes(area image.Rectangle, colour Colour) {
	dash := p.px(3)
	for x := area.Min.X + dash; x+dash < area.Max.X; x += 2 * dash {
		p.fill(box(x, area.Min.Y, dash, 1), colour)
		p.fill(box(x, area.Max.Y-1, dash, 1), colour)
	}
	for y := area.Min.Y + dash; y+dash < area.Max.Y; y += 2 * dash {
		p.fill(box(area.Min.X, y, 1, dash), colour)
		p.fill(box(area.Max.X-1, y, 1, dash), colour)
	}
}

func (p *Painter) legend(x, y int, s *scene.Scene) {
	palette := Palette()
	for _, entry := range []struct {
		tile  tile
		count int
		name  string
	}{
		{tile{holders: palette[:1]}, s.Stats.Used - s.Stats.Shared, "private"},
		{tile{holders: palette[:2]}, s.Stats.Shared, "shared"},
		{tile{cached: true}, s.Stats.Cached, "cached"},
		{tile{}, s.Stats.Free, "free"},
	} {
		swatch := box(x, y, p.px(18), p.px(18))
		p.round(swatch.Inset(-1), p.px(5), PoolWell.mix(panel, 20))
		p.tile(swatch, entry.tile)
		x = p.text(p.label, swatch.Max.X+p.px(8), y+p.px(14), Ink, fmt.Sprint(entry.count))
		x = p.text(p.small, x+p.px(5), y+p.px(14), muted, entry.name) + p.px(20)
	}
}
