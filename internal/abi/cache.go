package abi

import "github.com/vkattn/vkattn/internal/codec"

// A ScaleMode says which scales a cache keeps beside its codes. Saved sequences hold it.
type ScaleMode uint8

// The scale modes.
const (
	NoScales      ScaleMode = iota
	DynamicScales           // a key and a value scale for each token and head
	StaticScales            // a key and a value scale for each head
)

// A Piece is where a part of a pool lies, for kernels that read it by address.
// Skips count elements within the piece, so they fit 32 bits however large the pool is.
type Piece struct {
	Keys, Values, Scales uint64
	KeySkip, ValueSkip   uint32
}

// UnitBytes is what one invocation of the transfer kernel moves: a pair of words.
// Stored vectors are padded to whole units.
const UnitBytes = 8

func cacheDeclarations() []string {
	return []string{
		constant("uint", "NO_SCALES", NoScales) +
			constant("uint", "DYNAMIC_SCALES", DynamicScales) +
			constant("uint", "STATIC_SCALES", StaticScales),
		constant("uint", "UNIT_BYTES", UnitBytes),
		constant("int", "FIXED_POINT_BITS", codec.FixedPointBits) +
			constant("int", "LEAST_FITTED_EXPONENT", codec.LeastFittedExponent),
		structure[Piece](),
	}
}
