// Package vectors loads the number-format test vectors in the repository's
// testdata folder, for the tests of the host and of the device.
package vectors

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/internal/safetensors"
)

// FP8 is the vectors of one format. Goroutines may share it for reading.
type FP8 struct {
	Values []float32 // the value of each of the 256 codes
	Inputs []float32
	Codes  []byte // what each input encodes to; a NaN's code stands for any NaN
}

// LoadFP8 loads the vectors of "e4m3fn" or "e5m2" from the folder testdata.
func LoadFP8(tb testing.TB, testdata, format string) FP8 {
	tb.Helper()
	file, err := safetensors.Open(filepath.Join(testdata, "fp8.safetensors"))
	require.NoError(tb, err)
	defer func() { require.NoError(tb, file.Close()) }()
	tensor := func(name string) *safetensors.Tensor {
		found, err := file.Tensor(format + "." + name)
		require.NoError(tb, err)
		require.NotZero(tb, found.Len())
		return found
	}
	var vectors FP8
	vectors.Values, err = tensor("decode").Floats()
	require.NoError(tb, err)
	vectors.Inputs, err = tensor("encode_in").Floats()
	require.NoError(tb, err)
	vectors.Codes, err = tensor("encode_out").Bytes()
	require.NoError(tb, err)
	return vectors
}

// Factor is one scaling factor. Goroutines may share it for reading.
type Factor struct {
	Amax, Old, FPMax float32
	Margin           int
	Want             float32
}

// LoadFactors loads the scaling factors from the folder testdata.
func LoadFactors(tb testing.TB, testdata string) []Factor {
	tb.Helper()
	data, err := os.ReadFile(filepath.Join(testdata, "scaling_factor.json"))
	require.NoError(tb, err)
	type number struct {
		Bits string `json:"bits"`
	}
	var file struct {
		Rows []struct {
			Amax   number `json:"amax"`
			Old    number `json:"old_scale"`
			FPMax  number `json:"fp_max"`
			Margin int    `json:"margin"`
			Want   number `json:"want"`
		} `json:"rows"`
	}
	require.NoError(tb, json.Unmarshal(data, &file))
	require.NotEmpty(tb, file.Rows)
	value := func(n number) float32 {
		bits, err := strconv.ParseUint(n.Bits, 0, 32)
		require.NoError(tb, err)
		return math.Float32frombits(uint32(bits))
	}
	factors := make([]Factor, len(file.Rows))
	for i, row := range file.Rows {
		factors[i] = Factor{value(row.Amax), value(row.Old), value(row.FPMax), row.Margin, value(row.Want)}
	}
	return factors
}

// Same reports whether a and b have the same bits or are both NaN.
func Same(a, b float32) bool {
	return math.Float32bits(a) == math.Float32bits(b) || math.IsNaN(float64(a)) && math.IsNaN(float64(b))
}
