package reference_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/reference"
)

// distance returns the length of got less want, as a share of want's.
func distance(got, want []float32) float64 {
	var miss, length float64
	for i, w := range want {
		miss, length = math.Hypot(miss, float64(got[i])-float64(w)), math.Hypot(length, float64(w))
	}
	return miss / length
}

func normals(r *rand.Rand, n int, size float64) []float32 {
	x := make([]float32, n)
	for i := range x {
		x[i] = float32(r.NormFloat64() * size)
	}
	return x
}

// The device gives the reference's bits, so this is what shows that both are right.
func TestIntegersHoldEveryHeadSize(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for _, dtype := range []engine.DType{engine.Int8, engine.Int4} {
		for dim := 1; dim <= 576; dim++ {
			x := normals(r, dim, math.Exp2(float64(r.IntN(180)-70)))
			held := reference.Store(dtype, x, dim, 0)
			assert.Less(t, distance(held, x), 1.5*codec.Codec(dtype).RoundingError(), "%v, size %d", dtype, dim)
			if dim%8 == 0 { // a drop stores values again; the padding of other sizes is lost on the way
				assert.Less(t, distance(reference.Store(dtype, held, dim, 0), held), 1e-3, "%v again, size %d", dtype, dim)
			}
		}
	}
}

func TestIntegersSpreadAnOutlier(t *testing.T) {
	const dim = 128
	r := rand.New(rand.NewPCG(2, 2))
	for dtype, most := range map[engine.DType]float64{engine.Int8: 0.004, engine.Int4: 0.06} {
		x := normals(r, dim, 1)
		x[37] = 50 // without the transform, the errors would be 0.025 and 0.2
		assert.Less(t, distance(reference.Store(dtype, x, dim, 0), x), most, dtype)
	}
}
