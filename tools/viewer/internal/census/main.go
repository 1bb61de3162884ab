// Census describes a PNG screenshot of the viewer, read from standard input, for .ci/viewer to
// compare with what it expects. It knows the theme's colours and nothing of the layout.
package main

import (
	"errors"
	"fmt"
	"image"
	"image/png"
	"os"
	"strings"

	"github.com/vkattn/vkattn/tools/viewer/internal/paint"
)

// A picture of a tensor has many shades, where a plain shape has few.
const (
	tileShades  = 6
	traceShades = 100
)

func main() {
	screenshot, err := png.Decode(os.Stdin)
	if err == nil {
		err = describe(picture{screenshot})
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "census:", err)
		os.Exit(1)
	}
}

func describe(p picture) error {
	pool := p.extent(paint.PoolWell)
	if pool.Empty() {
		return errors.New("the picture has no block pool")
	}
	var shared, cached, free, keys int
	palette := paint.Palette()
	held := make([]int, len(palette))
	for _, tile := range p.tiles(pool) {
		colours := p.colours(tile)
		shared += min(colours[paint.SharedMark], 1)
		cached += min(colours[paint.CachedMark], 1)
		if colours[paint.FreeBlock] > tile.Dx()*tile.Dy()*3/4 {
			free++
		}
		for i, colour := range palette {
			held[i] += min(colours[colour], 1)
		}
		if len(p.colours(tile.Inset(3))) >= tileShades {
			keys++
		}
	}
	traced := len(p.colours(p.extent(paint.TraceWell).Inset(4))) >= traceShades
	fmt.Printf("held=%s shared=%d cached=%d free=%d keys=%d trace=%t text=%t\n",
		strings.ReplaceAll(strings.Trim(fmt.Sprint(held), "[]"), " ", ","), shared, cached, free, keys, traced, p.hasOutput(pool))
	return nil
}

type picture struct{ image.Image }

func (p picture) colour(x, y int) paint.Colour {
	r, g, b, _ := p.At(x, y).RGBA()
	return paint.Colour(r>>8<<16 | g>>8<<8 | b>>8)
}

// colours counts the pixels of each colour.
func (p picture) colours(area image.Rectangle) map[paint.Colour]int {
	counts := map[paint.Colour]int{}
	for y := area.Min.Y; y < area.Max.Y; y++ {
		for x := area.Min.X; x < area.Max.X; x++ {
			counts[p.colour(x, y)]++
		}
	}
	return counts
}

// extent returns the rectangle around the flat areas of a colour.
func (p picture) extent(colour paint.Colour) (extent image.Rectangle) {
	all := p.Bounds()
	for y := all.Min.Y; y < all.Max.Y; y++ {
		for x := all.Min.X; x < all.Max.X; x++ {
			if p.colour(x, y) == colour && p.colour(x+1, y) == colour && p.colour(x, y+1) == colour {
				extent = extent.Union(image.Rect(x, y, x+2, y+2))
			}
		}
	}
	return extent
}

// tiles cuts the pool along the lines that show only its background.
func (p picture) tiles(pool image.Rectangle) (tiles []image.Rectangle) {
	pool = pool.Inset(3) // inside the rounded corners
	for _, row := range p.strips(pool, image.Pt(0, 1)) {
		tiles = append(tiles, p.strips(row, image.Pt(1, 0))...)
	}
	return tiles
}

func (p picture) strips(area image.Rectangle, step image.Point) (strips []image.Rectangle) {
	line := image.Rectangle{area.Min, image.Pt(area.Max.X, area.Min.Y+1)}
	if step.X != 0 {
		line.Max = image.Pt(area.Min.X+1, area.Max.Y)
	}
	var strip image.Rectangle
	for ; line.In(area); line = line.Add(step) {
		if p.colours(line)[paint.PoolWell] < line.Dx()*line.Dy() {
			strip = strip.Union(line)
		} else if !strip.Empty() {
			strips, strip = append(strips, strip), image.Rectangle{}
		}
	}
	return strips
}

// hasOutput reports whether there is bright, grey text beside the pool. Prompts are dimmer.
func (p picture) hasOutput(pool image.Rectangle) bool {
	bright := 0
	for colour, n := range p.colours(image.Rect(0, pool.Min.Y, pool.Min.X*9/10, pool.Max.Y)) {
		if min(colour>>16, colour>>8&0xff, colour&0xff) > 0xb0 {
			bright += n
		}
	}
	return bright > 200
}
