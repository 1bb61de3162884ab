package safetensors_test

import (
	"bytes"
	"errors"
	"flag"
	"io"
	"maps"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/vkattn/vkattn/internal/safetensors"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line overrides it
	m.Run()
}

func requireRoundTrip(t require.TestingT, metadata map[string]string, entries []safetensors.Entry) {
	var written bytes.Buffer
	require.NoError(t, safetensors.Write(&written, metadata, entries...))
	file, err := read(written.Bytes())
	require.NoError(t, err)
	require.True(t, maps.Equal(metadata, file.Metadata()))
	require.Len(t, file.Names(), len(entries))
	for _, entry := range entries {
		var want bytes.Buffer
		require.NoError(t, entry.Data(&want))
		tensor := find(t, file, entry.Name)
		got, err := tensor.Bytes()
		require.NoError(t, err)
		require.Equal(t, want.String(), string(got))
		require.Equal(t, entry.Type, tensor.Type())
		require.Equal(t, append([]int{}, entry.Shape...), tensor.Shape())
	}
}

func TestWritesAlignedTensorsWidestFirst(t *testing.T) {
	var got bytes.Buffer
	require.NoError(t, safetensors.Write(&got, map[string]string{"by": "test"},
		safetensors.Raw("a", safetensors.Bool, []byte{1}, 1),
		safetensors.Floats("b", []float32{-2}),
		safetensors.Ints("c", []int32{258}, 1, 1)))
	header := `{"__metadata__":{"by":"test"},"a":{"dtype":"BOOL","shape":[1],"data_offsets":[8,9]},` +
		`"b":{"dtype":"F32","shape":[],"data_offsets":[0,4]},"c":{"dtype":"I32","shape":[1,1],"data_offsets":[4,8]}}`
	for len(header)%8 != 0 {
		header += " "
	}
	assert.Equal(t, string(withHeader(header, 0))+"\x00\x00\x00\xc0"+"\x02\x01\x00\x00"+"\x01", got.String())
}

func TestRoundTrip(t *testing.T) {
	widths := map[safetensors.DType]int{safetensors.E4M3: 1, safetensors.BF16: 2, safetensors.I64: 8}
	types := rapid.SampledFrom([]safetensors.DType{safetensors.E4M3, safetensors.BF16, safetensors.I64})
	rapid.Check(t, func(t *rapid.T) {
		var entries []safetensors.Entry
		for _, name := range rapid.SliceOfNDistinct(rapid.String(), 0, 5, rapid.ID).Draw(t, "names") {
			dtype, shape := types.Draw(t, "type"), rapid.SliceOfN(rapid.IntRange(0, 3), 0, 3).Draw(t, "shape")
			size := widths[dtype]
			for _, dim := range shape {
				size *= dim
			}
			entries = append(entries, safetensors.Raw(name, dtype, rapid.SliceOfN(rapid.Byte(), size, size).Draw(t, "data"), shape...))
		}
		requireRoundTrip(t, rapid.MapOf(rapid.String(), rapid.String()).Draw(t, "metadata"), entries)
	})
}

func TestFailedSaveKeepsTheEarlierFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out.safetensors")
	values := make([]float32, 150_001) // several chunks, the last one short
	for i := range values {
		values[i] = float32(i)
	}
	require.NoError(t, safetensors.Save(path, nil, safetensors.Floats("x", values, len(values))))

	one := safetensors.Floats("x", []float32{1})
	for want, entries := range map[string][]safetensors.Entry{
		"takes 8 bytes, but 4":    {safetensors.Floats("x", []float32{1}, 2)},
		"takes 4 bytes, but 8":    {safetensors.Floats("x", []float32{1, 2}, 1)},
		`two tensors are named`:   {one, one},
		`cannot be named "__meta`: {safetensors.Floats("__metadata__", []float32{1})},
		"unknown type":            {safetensors.Raw("x", "f32", nil)},
		"has no Data":             {{Name: "x", Type: safetensors.F32}},
	} {
		err := safetensors.Save(path, nil, entries...)
		require.ErrorIs(t, err, safetensors.ErrInvalid, want)
		require.ErrorContains(t, err, want)
	}
	failure := errors.New("device lost")
	one.Data = func(io.Writer) error { return failure }
	require.ErrorIs(t, safetensors.Save(path, nil, one), failure)

	file, err := safetensors.Open(path)
	require.NoError(t, err)
	got, err := find(t, file, "x").Floats()
	require.NoError(t, err)
	assert.Equal(t, values, got)
	require.NoError(t, file.Close())
}
