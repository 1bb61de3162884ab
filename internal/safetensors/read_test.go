package safetensors_test

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/internal/safetensors"
)

// The files in testdata were saved by PyTorch, NumPy, pickle and the Python
// safetensors package.
func fixture(tb testing.TB, name string) []byte {
	tb.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	require.NoError(tb, err)
	return data
}

func read(data []byte) (*safetensors.File, error) {
	return safetensors.Read(bytes.NewReader(data), int64(len(data)))
}

func withHeader(header string, dataBytes int) []byte {
	file := append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
	return append(file, make([]byte, dataBytes)...)
}

func find(t require.TestingT, file *safetensors.File, name string) *safetensors.Tensor {
	tensor, err := file.Tensor(name)
	require.NoError(t, err)
	return tensor
}

func TestReadsEveryTypeSavedByPython(t *testing.T) {
	file, err := safetensors.Open("testdata/every_type.safetensors")
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"format": "pt"}, file.Metadata())

	matrix := []float32{0, -1.5, 0.25, 3, -448, 0x1p-9}
	for name, want := range map[string][]float32{
		"float64": matrix, "float32": matrix, "float16": matrix, "bfloat16": matrix,
		"float8_e4m3fn": matrix, "float8_e5m2": matrix, "scalar": {7}, "empty": {},
	} {
		got, err := find(t, file, name).Floats()
		require.NoError(t, err)
		assert.Equal(t, want, got, name)
	}
	for name, want := range map[string][]int64{
		"int64": {math.MinInt64, -1, math.MaxInt64}, "uint64": {0, 1, math.MaxInt64},
		"int32": {math.MinInt32, -1, math.MaxInt32}, "uint32": {0, 1, math.MaxUint32},
		"int16": {math.MinInt16, -1, math.MaxInt16}, "uint16": {0, 1, math.MaxUint16},
		"int8": {math.MinInt8, -1, math.MaxInt8}, "uint8": {0, 1, math.MaxUint8}, "bool": {1, 0, 1},
	} {
		got, err := find(t, file, name).Ints()
		require.NoError(t, err)
		assert.Equal(t, want, got, name)
	}
	for name, want := range map[string]string{
		"bfloat16": "BF16[2 3]", "scalar": "F32[]", "empty": "F16[2 0 3]", "complex64": "C64[1]",
	} {
		assert.Equal(t, want, find(t, file, name).String())
	}

	_, err = find(t, file, "int32").Floats()
	require.ErrorIs(t, err, safetensors.ErrType)
	_, err = find(t, file, "float32").Ints()
	require.ErrorIs(t, err, safetensors.ErrType)
	_, err = file.Tensor("q")
	require.ErrorIs(t, err, safetensors.ErrNotFound)
	require.ErrorContains(t, err, `"bfloat16"`)

	require.NoError(t, file.Close())
	_, err = find(t, file, "scalar").Bytes()
	require.ErrorIs(t, err, fs.ErrClosed)
}

func TestIntsRefusesWhatInt64CannotHold(t *testing.T) {
	data := withHeader(`{"n":{"dtype":"U64","shape":[1],"data_offsets":[0,8]}}`, 8)
	data[len(data)-1] = 0x80
	file, err := read(data)
	require.NoError(t, err)
	_, err = find(t, file, "n").Ints()
	require.ErrorContains(t, err, "is 9223372036854775808")
}

// sparse is a file of any size that is all ones after its first bytes.
type sparse struct {
	start     []byte
	bytesRead int
}

func (s *sparse) ReadAt(data []byte, offset int64) (int, error) {
	for i := range data {
		data[i] = 1
	}
	copy(data, s.start[min(offset, int64(len(s.start))):])
	s.bytesRead += len(data)
	return len(data), nil
}

func TestReadsOnlyWhatIsAskedFor(t *testing.T) {
	source := &sparse{start: withHeader(`{
		"big":{"dtype":"F64","shape":[1073741824],"data_offsets":[0,8589934592]},
		"last":{"dtype":"I16","shape":[2],"data_offsets":[8589934592,8589934596]}}`, 0)}
	file, err := safetensors.Read(source, int64(len(source.start))+8<<30+4)
	require.NoError(t, err)
	got, err := find(t, file, "last").Ints()
	require.NoError(t, err)
	assert.Equal(t, []int64{257, 257}, got)
	assert.Equal(t, int64(8<<30), find(t, file, "big").Size())
	assert.Less(t, source.bytesRead, 2000)
}

func TestEveryCutIsReported(t *testing.T) {
	whole := fixture(t, "every_type.safetensors")
	for size := range whole {
		_, err := read(whole[:size])
		require.ErrorIs(t, err, safetensors.ErrTruncated, "%d bytes", size)
	}

	shrunk, err := safetensors.Read(bytes.NewReader(whole[:len(whole)-1]), int64(len(whole)))
	require.NoError(t, err)
	_, err = find(t, shrunk, "bool").Ints()
	require.ErrorIs(t, err, safetensors.ErrTruncated)
}

func TestForeignFilesAreNamed(t *testing.T) {
	var zipped bytes.Buffer
	compressor := gzip.NewWriter(&zipped)
	_, err := compressor.Write(fixture(t, "every_type.safetensors"))
	require.NoError(t, err)
	require.NoError(t, compressor.Close())

	for _, test := range []struct {
		want string
		data []byte
	}{
		{"torch.save file", fixture(t, "torch_zip.pt")},
		{"torch.save file", fixture(t, "torch_legacy.pt")},
		{"Python pickle", fixture(t, "python.pickle")},
		{".npy file", fixture(t, "numpy.npy")},
		{".npz archive", fixture(t, "numpy.npz")},
		{"gzip", zipped.Bytes()},
		{"zip archive", []byte("PK\x03\x04")},
		{"GGUF", []byte("GGUF\x03\x00\x00\x00\x7b\x00\x00\x00")},
		{"Git LFS pointer", []byte("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n")},
		{"HTML page", []byte("\n<!DOCTYPE html>\n<html><title>Not found</title>")},
		{"JSON file", []byte(`{"weight_map": {}}`)},
		{"text file", []byte("Entry not found")},
		{"starts with the bytes 00 00", make([]byte, 64)},
	} {
		_, err := read(test.data)
		require.ErrorIs(t, err, safetensors.ErrForeign, test.want)
		require.ErrorContains(t, err, test.want)
	}
}

func TestHeaderLengthsThatLookLikeSignatures(t *testing.T) {
	for _, length := range []int{0x0280, 0x088b1f} { // pickle, gzip
		_, err := read(withHeader("{}"+strings.Repeat(" ", length-2), 0))
		require.NoError(t, err)
	}
}

func TestOpenNamesThePath(t *testing.T) {
	_, err := safetensors.Open("testdata")
	require.ErrorContains(t, err, "testdata: not a safetensors file: it is a folder")
	_, err = safetensors.Open(os.DevNull)
	require.ErrorContains(t, err, "a pipe or a device")
	_, err = safetensors.Open("testdata/numpy.npy")
	require.ErrorContains(t, err, "testdata/numpy.npy: ")
	_, err = safetensors.Open("testdata/missing")
	require.ErrorIs(t, err, fs.ErrNotExist)
}

func TestDamagedHeaders(t *testing.T) {
	entry := func(name, dtype, shape, offsets string) string {
		return `"` + name + `":{"dtype":"` + dtype + `","shape":` + shape + `,"data_offsets":` + offsets + `}`
	}
	good := entry("a", "U8", "[4]", "[0,4]")
	for want, body := range map[string]string{
		"not valid JSON":          good + ",",
		"follows its JSON":        good + "}{",
		"not UTF-8":               entry("\xff", "U8", "[4]", "[0,4]"),
		"appears twice":           good + "," + good,
		`unknown type "Q4"`:       entry("a", "Q4", "[4]", "[0,4]"),
		"negative size":           entry("a", "U8", "[-2,-2]", "[0,4]"),
		"too large":               entry("a", "U8", "[1073741824,1073741824,16]", "[0,0]"),
		"whole bytes":             entry("a", "F4", "[9]", "[0,4]"),
		"needs a shape":           entry("a", "F32", "null", "[0,4]"),
		"two data_offsets":        entry("a", "U8", "[4]", "[4]"),
		"takes 8 bytes":           entry("a", "F16", "[4]", "[0,4]"),
		"before it ends at 4":     good + "," + entry("b", "U8", "[2]", "[2,4]"),
		"starts at data offset 1": entry("a", "U8", "[3]", "[1,4]"),
		"2 bytes follow":          entry("a", "U8", "[2]", "[0,2]"),
		"__metadata__":            good + `,"__metadata__":{"epoch":3}`,
	} {
		_, err := read(withHeader("{"+body+"}", 4))
		require.ErrorIs(t, err, safetensors.ErrDamaged, want)
		require.ErrorContains(t, err, want)
	}
}

// Whatever opens can be read in full and survives being written again.
func FuzzRead(f *testing.F) {
	f.Add(fixture(f, "every_type.safetensors"))
	f.Add(fixture(f, "numpy.npz"))
	f.Add(withHeader(`{"a":{"dtype":"F16","shape":[1,2],"data_offsets":[0,4]}}`, 4))
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := read(data)
		if err != nil {
			return
		}
		var entries []safetensors.Entry
		for _, name := range file.Names() {
			tensor := find(t, file, name)
			if tensor.Type().IsFloat() {
				values, err := tensor.Floats()
				require.NoError(t, err)
				require.Len(t, values, tensor.Len())
			}
			raw, err := io.ReadAll(tensor.Reader())
			require.NoError(t, err)
			entries = append(entries, safetensors.Raw(name, tensor.Type(), raw, tensor.Shape()...))
		}
		requireRoundTrip(t, file.Metadata(), entries)
	})
}
