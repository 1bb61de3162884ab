package floats_test

import (
	"flag"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/vkattn/vkattn/internal/floats"
	"github.com/vkattn/vkattn/internal/floats/vectors"
)

const testdata = "../../testdata"

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line overrides it
	m.Run()
}

func TestFP8Vectors(t *testing.T) {
	for name, format := range map[string]struct {
		encode func(float32) uint8
		decode func(uint8) float32
	}{
		"e4m3fn": {floats.E4M3, floats.FromE4M3},
		"e5m2":   {floats.E5M2, floats.FromE5M2},
	} {
		want := vectors.LoadFP8(t, testdata, name)
		for code, value := range want.Values {
			got := format.decode(uint8(code))
			require.True(t, vectors.Same(value, got), "%s %#x decodes to %v, want %v", name, code, got, value)
		}
		for i, x := range want.Inputs {
			got := format.encode(x)
			require.True(t, vectors.Same(want.Values[want.Codes[i]], want.Values[got]),
				"%s encodes %v as %#x, want %#x", name, x, got, want.Codes[i])
		}
	}
}

// valueOf is the textbook value of a non-negative code.
func valueOf(code, fractionBits, bias int) float64 {
	exponent, fraction := code>>fractionBits, math.Ldexp(float64(code%(1<<fractionBits)), -fractionBits)
	if exponent == 0 {
		return math.Ldexp(fraction, 1-bias)
	}
	return math.Ldexp(1+fraction, exponent-bias)
}

// Every finite value, every tie, and the floats on both sides of each tie.
func TestSixteenBitFormatsRoundToNearestEven(t *testing.T) {
	for name, format := range map[string]struct {
		encode                      func(float32) uint16
		decode                      func(uint16) float32
		fractionBits, bias, largest int
	}{
		"f16":  {floats.F16, floats.FromF16, 10, 15, 0x7bff},
		"bf16": {floats.BF16, floats.FromBF16, 7, 127, 0x7f7f},
	} {
		check := func(x float32, code int) {
			if format.encode(x) != uint16(code) || format.encode(-x) != uint16(code)|0x8000 {
				t.Fatalf("%s encodes ±%v as %#x and %#x, want %#x", name, x, format.encode(x), format.encode(-x), code)
			}
		}
		for code := range format.largest + 1 {
			value := valueOf(code, format.fractionBits, format.bias)
			require.True(t, vectors.Same(float32(value), format.decode(uint16(code))), "%s %#x", name, code)
			require.True(t, vectors.Same(float32(-value), format.decode(uint16(code)|0x8000)), "%s -%#x", name, code)
			check(float32(value), code)
			if code < format.largest {
				tie := float32((value + valueOf(code+1, format.fractionBits, format.bias)) / 2)
				check(math.Nextafter32(tie, 0), code)
				check(tie, code+code%2)
				check(math.Nextafter32(tie, math.MaxFloat32), code+1)
			}
		}
	}
}

func TestSixteenBitSpecialValues(t *testing.T) {
	infinity := float32(math.Inf(1))
	for _, x := range []float32{65520, 1e9, infinity} {
		assert.Equal(t, []uint16{0x7bff, 0xfbff}, []uint16{floats.F16(x), floats.F16(-x)}, x)
	}
	assert.Zero(t, floats.F16(math.SmallestNonzeroFloat32))
	assert.True(t, vectors.Same(-infinity, floats.FromF16(0xfc00)))
	assert.Equal(t, []uint16{0x7f80, 0xff80, 0x7f80},
		[]uint16{floats.BF16(infinity), floats.BF16(-infinity), floats.BF16(math.MaxFloat32)})

	// Plain rounding would turn the first into infinity and the last into zero.
	for _, bits := range []uint32{0x7f800001, 0x7fc00000, 0xffffffff} {
		nan := math.Float32frombits(bits)
		assert.True(t, vectors.Same(nan, floats.FromF16(floats.F16(nan))), "%#x", bits)
		assert.True(t, vectors.Same(nan, floats.FromBF16(floats.BF16(nan))), "%#x", bits)
	}
}

func TestScaleFactorVectors(t *testing.T) {
	for _, row := range vectors.LoadFactors(t, testdata) {
		got := floats.ScaleFactor(row.Amax, row.Old, row.FPMax, row.Margin)
		assert.True(t, vectors.Same(row.Want, got), "%+v gave %v", row, got)
	}
}

func TestScaleFactorAgreesWithSearch(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		amax := math.Float32frombits(rapid.Uint32Range(1, 0x7f7fffff).Draw(t, "amax"))
		limit := rapid.SampledFrom([]float32{floats.MaxE4M3, floats.MaxE5M2, floats.MaxF16}).Draw(t, "limit")
		margin := rapid.IntRange(-300, 300).Draw(t, "margin")
		exponent := 200
		for math.Ldexp(float64(amax), exponent) > float64(limit) {
			exponent--
		}
		want := float32(math.Ldexp(1, min(max(exponent-margin, -126), 126)))
		require.True(t, vectors.Same(want, floats.ScaleFactor(amax, 3, limit, margin)))
	})
	assert.True(t, vectors.Same(0x1p126, floats.ScaleFactor(1, 1, 448, math.MinInt)))
	assert.True(t, vectors.Same(0x1p-126, floats.ScaleFactor(1e30, 1, 448, math.MaxInt)))
}
