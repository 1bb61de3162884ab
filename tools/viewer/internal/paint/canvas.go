package paint

import (
	"image"
	"math"
)

const opaque = 0xff000000

// canvas is pixels in the order of a BGRA image. Drawing is clipped to it.
type canvas struct {
	bounds image.Rectangle
	pixels []uint32
}

func (c *canvas) resize(size image.Point) {
	if c.bounds.Max != size {
		c.bounds, c.pixels = image.Rectangle{Max: size}, make([]uint32, size.X*size.Y)
	}
}

func (c *canvas) blend(x, y int, colour Colour, weight uint8) {
	if weight != 0 && image.Pt(x, y).In(c.bounds) {
		pixel := &c.pixels[y*c.bounds.Max.X+x]
		*pixel = opaque | uint32(Colour(*pixel).mix(colour, weight))
	}
}

func (c *canvas) fill(r image.Rectangle, colour Colour) {
	if r = r.Intersect(c.bounds); r.Empty() {
		return
	}
	row := func(y int) []uint32 { return c.pixels[y*c.bounds.Max.X:][r.Min.X:r.Max.X] }
	top := row(r.Min.Y)
	for x := range top {
		top[x] = opaque | uint32(colour)
	}
	for y := r.Min.Y + 1; y < r.Max.Y; y++ {
		copy(row(y), top)
	}
}

// round fills a rectangle with smooth, rounded corners.
func (c *canvas) round(r image.Rectangle, radius int, colour Colour) {
	if r.Empty() {
		return
	}
	radius = min(radius, r.Dx()/2, r.Dy()/2)
	c.fill(image.Rect(r.Min.X+radius, r.Min.Y, r.Max.X-radius, r.Max.Y), colour)
	c.fill(image.Rect(r.Min.X, r.Min.Y+radius, r.Min.X+radius, r.Max.Y-radius), colour)
	c.fill(image.Rect(r.Max.X-radius, r.Min.Y+radius, r.Max.X, r.Max.Y-radius), colour)
	for y := range radius {
		for x := range radius {
			outside := math.Hypot(float64(radius-x)-0.5, float64(radius-y)-0.5) - float64(radius)
			weight := uint8(255 * min(max(0.5-outside, 0), 1))
			c.blend(r.Min.X+x, r.Min.Y+y, colour, weight)
			c.blend(r.Max.X-1-x, r.Min.Y+y, colour, weight)
			c.blend(r.Min.X+x, r.Max.Y-1-y, colour, weight)
			c.blend(r.Max.X-1-x, r.Max.Y-1-y, colour, weight)
		}
	}
}

// box is a rectangle by its corner and size. Unlike image.Rect, it is empty if a size is negative.
func box(x, y, width, height int) image.Rectangle {
	return image.Rectangle{image.Pt(x, y), image.Pt(x+width, y+height)}
}
