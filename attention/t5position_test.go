package attention

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/internal/safetensors"
)

// forEachPyTorchTable calls check for each tensor of tools/make_attention_cases.py
// whose name fits format, after scanning the name into fields.
func forEachPyTorchTable(t *testing.T, format string, fields []any, check func(*safetensors.Tensor)) {
	t.Helper()
	file, err := safetensors.Open("testdata/pytorch.safetensors")
	require.NoError(t, err)
	defer func() { require.NoError(t, file.Close()) }()
	tables := 0
	for _, name := range file.Names() {
		if _, err := fmt.Sscanf(name, format, fields...); err == nil {
			tensor, err := file.Tensor(name)
			require.NoError(t, err)
			check(tensor)
			tables++
		}
	}
	require.NotZero(t, tables)
}

func TestBucketTableMatchesTransformers(t *testing.T) {
	var r RelativeBias
	var directions int
	forEachPyTorchTable(t, "buckets.%d.%d.%d", []any{&r.Buckets, &r.MaxDistance, &directions}, func(tensor *safetensors.Tensor) {
		r.Bidirectional = directions == 2
		require.NoError(t, r.check())
		want, err := tensor.Ints()
		require.NoError(t, err)
		table := r.buckets()
		for i, bucket := range want {
			// Distances past MaxDistance take the table's ends.
			got := table[min(max(i-r.MaxDistance, 0), len(table)-1)]
			require.EqualValues(t, bucket, got, "%s at distance %d", tensor.Name(), i-2*r.MaxDistance)
		}
	})
}

func TestDefaultSlopesMatchTransformers(t *testing.T) {
	var heads int
	forEachPyTorchTable(t, "slopes.%d", []any{&heads}, func(tensor *safetensors.Tensor) {
		want, err := tensor.Floats()
		require.NoError(t, err)
		config, err := Config{QHeads: heads, HeadDim: 8, Position: ALiBi}.complete()
		require.NoError(t, err)
		// transformers raises an f32 base to powers of up to 2*heads.
		require.InEpsilonSlice(t, want, config.Slopes, 1e-5, tensor.Name())
	})
}
