package geometry

import (
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// isNarrow reports whether one load holds two octets of a codec. A store of such
// codes is a pool, whose vectors start on multiples of their size.
func isNarrow(c codec.Codec) bool { return c.Bits() <= 8 }

// DecodeOver returns decode's tiling for a store, and whether a lane loads two octets at once.
func (g *Geometry) DecodeOver(store *kvstore.Geometry) (t Tiling, paired bool) {
	t, paired = g.Decode, g.PairedTeam > 0 && store.Codecs.All(isNarrow) && store.Aligned
	if paired {
		t.Team = g.PairedTeam
	}
	// At 64 lanes, the sums of int4's offsets leave several rows no registers for a second key.
	if g.Lanes == 64 && t.Rows > 1 && store.Codecs == codec.Both(codec.Int4) {
		t.Burst = 1
	}
	// Half as many f32 keys keep as many bytes in flight, in as many registers.
	if g.Lanes >= 32 && store.Codecs.Keys == codec.F32 {
		t.Burst = max(t.Burst/2, 1)
	}
	return t, paired
}

// LoadsPairs reports whether a lane of the tile loads two octets of a store at once.
func (t FragmentTile) LoadsPairs(store *kvstore.Geometry) bool {
	teamPairs := 2 * kvstore.Octet * t.Team
	return t.Kernel == Decode && store.Codecs.All(isNarrow) && store.KeyDim%teamPairs == 0 && store.ValueDim%teamPairs == 0
}
