package paint

import "github.com/vkattn/vkattn/tools/viewer/internal/scene"

// Colour is 0xRRGGBB.
type Colour uint32

// The colours by which a screenshot is read.
const (
	PoolWell   Colour = 0x0b0e15 // behind the blocks
	TraceWell  Colour = 0x0b0e16 // behind the attention output
	FreeBlock  Colour = 0x181e2b
	SharedMark Colour = 0xffffff
	CachedMark Colour = 0x77839b
	Ink        Colour = 0xe8ecf4 // generated text
)

const (
	backdrop   Colour = 0x0f131c
	panel      Colour = 0x171c28
	raised     Colour = 0x232b3c
	muted      Colour = 0x8d98ae
	faint      Colour = 0x626d84
	sharedKeys Colour = 0xc3cde0
	warning    Colour = 0xf0c674
)

// Palette returns the colours of the requests.
func Palette() [scene.MaxRequests]Colour {
	return [...]Colour{0x5ab8ff, 0xffa657, 0x63dca0, 0xc49bff, 0xff7f9f, 0xe6d75e}
}

// mix moves from c towards other, by weight out of 255.
func (c Colour) mix(other Colour, weight uint8) Colour {
	w := Colour(weight) + Colour(weight>>7)
	redBlue := (c&0xff00ff*(256-w) + other&0xff00ff*w) >> 8
	green := (c&0x00ff00*(256-w) + other&0x00ff00*w) >> 8
	return redBlue&0xff00ff | green&0x00ff00
}
