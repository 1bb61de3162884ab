package paint

import (
	"image"
	"image/draw"

	"golang.org/x/image/font"
	"golang.org/x/image/font/opentype"
	"golang.org/x/image/math/fixed"
)

// face is a font at one size, which rasterizes each glyph once.
type face struct {
	font   font.Face
	glyphs map[rune]glyph
}

type glyph struct {
	mask    *image.Alpha // placed relative to the pen
	advance int
}

func newFace(ttf []byte, pixels float64) (*face, error) {
	parsed, err := opentype.Parse(ttf)
	if err != nil {
		return nil, err
	}
	f, err := opentype.NewFace(parsed, &opentype.FaceOptions{Size: pixels, DPI: 72})
	return &face{f, map[rune]glyph{}}, err
}

func (f *face) glyph(r rune) glyph {
	g, ok := f.glyphs[r]
	if !ok {
		area, mask, from, advance, _ := f.font.Glyph(fixed.Point26_6{}, r)
		g = glyph{image.NewAlpha(area), advance.Round()}
		if mask != nil {
			draw.Draw(g.mask, area, mask, from, draw.Src)
		}
		f.glyphs[r] = g
	}
	return g
}

func (f *face) width(s string) (width int) {
	for _, r := range s {
		width += f.glyph(r).advance
	}
	return width
}

// fit shortens s to a width, ending it with an ellipsis.
func (f *face) fit(s string, width int) string {
	if f.width(s) <= width {
		return s
	}
	width -= f.width("…")
	for i, r := range s {
		if width -= f.glyph(r).advance; width < 0 {
			return s[:i] + "…"
		}
	}
	return s
}

// text draws s on the baseline y, and returns the x where it ends.
func (c *canvas) text(f *face, x, y int, colour Colour, s string) int {
	for _, r := range s {
		g := f.glyph(r)
		area := g.mask.Rect
		for i, weight := range g.mask.Pix {
			if weight != 0 {
				c.blend(x+area.Min.X+i%area.Dx(), y+area.Min.Y+i/area.Dx(), colour, weight)
			}
		}
		x += g.advance
	}
	return x
}

// textRight draws s so that it ends at x.
func (c *canvas) textRight(f *face, x, y int, colour Colour, s string) {
	c.text(f, x-f.width(s), y, colour, s)
}

// A span is the runes [from, to) of a text.
type span struct{ from, to int }

// wrap breaks text into lines of at most columns runes, at spaces where it can.
func wrap(text []rune, columns int) []span {
	var lines []span
	start, space := 0, -1
	for i, r := range text {
		if r == ' ' {
			space = i
		}
		switch full := i-start >= max(columns, 1); {
		case r == '\n':
			lines, start = append(lines, span{start, i}), i+1
		case full && space > start:
			lines, start = append(lines, span{start, space}), space+1
		case full:
			lines, start = append(lines, span{start, i}), i
		}
	}
	return append(lines, span{start, len(text)})
}
