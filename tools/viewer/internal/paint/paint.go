// Package paint lays out and draws the viewer's picture on the CPU. It leaves the tensors in the
// picture to the device, as heat maps.
package paint

import (
	"fmt"
	"image"
	"math"

	"golang.org/x/image/font/gofont/gobold"
	"golang.org/x/image/font/gofont/gomedium"
	"golang.org/x/image/font/gofont/gomono"
	"golang.org/x/image/font/gofont/goregular"

	"github.com/vkattn/vkattn/tools/viewer/internal/heat"
	"github.com/vkattn/vkattn/tools/viewer/internal/scene"
)

// Width and Height are the size that the layout is measured in. It scales to other sizes.
const (
	Width  = 1280
	Height = 800
)

// A View is a scene and what the window adds to it. It is plain data.
type View struct {
	scene.Scene
	Device               string
	Selected             int // a request's ID
	TokenRate, FrameRate float64
}

// A Painter keeps pixels and glyphs between frames. Its zero value is ready for one goroutine.
type Painter struct {
	canvas
	scale                     float64
	large, label, small, mono *face
}

// Paint returns the picture's pixels, valid until the next call, and the maps to draw over them.
func (p *Painter) Paint(size image.Point, v *View) ([]uint32, []heat.Map, error) {
	p.resize(size)
	fit := min(float64(size.X)/Width, float64(size.Y)/Height)
	if err := p.rescale(max(0.75, math.Floor(fit*8)/8)); err != nil {
		return nil, nil, err
	}
	p.fill(p.bounds, backdrop)
	page, gap := p.bounds.Inset(p.px(24)), p.px(12)
	p.header(page, v)
	p.footer(page, v)

	body := box(page.Min.X, page.Min.Y+p.px(72), page.Dx(), page.Dy()-p.px(72+36))
	left, right := body, body
	left.Max.X = body.Min.X + body.Dx()*57/100
	right.Min.X = left.Max.X + gap
	p.requests(left, v)

	var maps []heat.Map
	if v.Trace != nil {
		below := right
		below.Min.Y = right.Max.Y - p.px(184)
		right.Max.Y = below.Min.Y - gap
		maps = append(maps, p.trace(below, v.Trace))
	}
	maps = append(maps, p.pool(right, &v.Scene))
	return p.pixels, maps, nil
}

func (p *Painter) px(length int) int { return int(math.Round(float64(length) * p.scale)) }

func (p *Painter) rescale(scale float64) (err error) {
	if scale == p.scale {
		return nil
	}
	for _, f := range []struct {
		face **face
		ttf  []byte
		size float64
	}{{&p.large, gobold.TTF, 28}, {&p.label, gomedium.TTF, 15}, {&p.small, goregular.TTF, 14}, {&p.mono, gomono.TTF, 13.4}} {
		if *f.face, err = newFace(f.ttf, f.size*scale); err != nil {
			return err
		}
	}
	p.scale = scale
	return nil
}

func (p *Painter) header(page image.Rectangle, v *View) {
	top, bottom := page.Min.Y+p.px(24), page.Min.Y+p.px(50)
	right := page.Max.X
	for _, figure := range [][2]string{
		{fmt.Sprintf("%.0f", v.FrameRate), "frames/s"},
		{fmt.Sprintf("%.0f%%", 100*v.Stats.HitRate()), "prefix hits"},
		{fmt.Sprintf("%.1f", v.TokenRate), "tokens/s"},
	} {
		p.textRight(p.large, right, top, Ink, figure[0])
		p.textRight(p.small, right, bottom, muted, figure[1])
		right -= p.px(112)
	}
	x := p.text(p.large, page.Min.X, top, Ink, "vkattn") + p.px(14)
	p.text(p.small, x, top, faint, p.small.fit("a guest on this window's Vulkan device, "+v.Device, right-x))
	p.text(p.small, page.Min.X, bottom, muted, p.small.fit(v.Source, right-page.Min.X))
}

func (p *Painter) footer(page image.Rectangle, v *View) {
	x, y := page.Min.X, page.Max.Y-p.px(2)
	for _, key := range [][2]string{{"A", "add"}, {"L", "add a long prompt"}, {"F", "fork"}, {"D", "drop"}, {"↑ ↓", "select"}, {"Esc", "quit"}} {
		keycap := box(x, y-p.px(16), p.label.width(key[0])+p.px(16), p.px(23))
		p.round(keycap, p.px(5), raised)
		p.text(p.label, x+p.px(8), y+p.px(1), Ink, key[0])
		x = p.text(p.small, keycap.Max.X+p.px(8), y, muted, key[1]) + p.px(20)
	}
	p.textRight(p.small, page.Max.X, y, warning, p.small.fit(v.Notice, page.Max.X-x))
}

// panel draws a titled card, and returns the room under its title.
func (p *Painter) panel(area image.Rectangle, title, remark string) image.Rectangle {
	p.round(area, p.px(10), panel)
	inside := area.Inset(p.px(14))
	y := inside.Min.Y + p.px(13)
	x := p.text(p.label, inside.Min.X, y, Ink, title) + p.px(12)
	p.textRight(p.small, inside.Max.X, y, muted, p.small.fit(remark, inside.Max.X-x))
	inside.Min.Y += p.px(26)
	return inside
}
