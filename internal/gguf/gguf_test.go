package gguf

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/vkattn/vkattn/internal/codec"
)

// The files there were made by llama-quantize and llama-gguf-split.
const made = "../../model/testdata/gguf/"

func raw(name string, c codec.Codec, data []byte, shape ...int) Entry {
	return Entry{name, c, shape, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	}}
}

func encode(t require.TestingT, m Metadata, entries ...Entry) []byte {
	var out bytes.Buffer
	require.NoError(t, Write(&out, m, entries...))
	return out.Bytes()
}

func sample(t testing.TB) []byte {
	m := Metadata{
		"general.alignment": uint32(32), "name": "text", "tokenizer.ggml.model": "llama",
		"tokenizer.ggml.tokens": []string{"a", "b"}, "tokenizer.ggml.scores": []float32{1, 2},
	}
	return encode(t, m, raw("first", codec.Q8_0, make([]byte, 68), 2, 32), raw("last", codec.F32, make([]byte, 32), 8))
}

func parse(data []byte) (*header, error) { return readHeader(bytes.NewReader(data), int64(len(data))) }

// patched overwrites what lies skip bytes after some text.
func patched(data []byte, after string, skip int, values ...any) []byte {
	data = slices.Clone(data)
	copy(data[bytes.Index(data, []byte(after))+len(after)+skip:], appendAll(nil, values...))
	return data
}

func TestWhatIsWrittenIsRead(t *testing.T) {
	value := rapid.OneOf(
		rapid.Uint8().AsAny(), rapid.Int8().AsAny(), rapid.Uint16().AsAny(), rapid.Int16().AsAny(), rapid.Uint32().AsAny(),
		rapid.Int32().AsAny(), rapid.Uint64().AsAny(), rapid.Int64().AsAny(), rapid.Float32().AsAny(), rapid.Float64().AsAny(),
		rapid.Bool().AsAny(), rapid.String().AsAny(), rapid.SliceOf(rapid.String()).AsAny(), rapid.SliceOf(rapid.Int32()).AsAny(),
	)
	rapid.Check(t, func(t *rapid.T) {
		m := Metadata(rapid.MapOf(rapid.String(), value).Draw(t, "metadata"))
		m["general.alignment"] = uint32(1) << rapid.IntRange(0, 8).Draw(t, "alignment")
		rows := rapid.IntRange(0, 5).Draw(t, "rows")
		blocks := rapid.SliceOfN(rapid.Byte(), 18*rows, 18*rows).Draw(t, "blocks")
		h, err := parse(encode(t, m, raw("a", codec.Q4_0, blocks, rows, 32), raw("b", codec.F16, []byte{0, 0x3c, 0, 0xc0}, 2)))
		require.NoError(t, err)
		assert.Equal(t, m, h.metadata)
		assert.Equal(t, []int{rows, 32}, h.tensors[0].Shape)
		got := make([]byte, len(blocks))
		_, err = h.tensors[0].ReadAt(got, 0)
		require.NoError(t, err)
		assert.Equal(t, blocks, got)
		values, err := h.tensors[1].Floats()
		require.NoError(t, err)
		assert.Equal(t, []float32{1, -2}, values)
	})
}

func nested(depth int) []byte {
	data := appendAll([]byte(magic), uint32(2), uint64(0), uint64(1), "key", arrayKind)
	for range depth - 1 {
		data = appendAll(data, arrayKind, uint64(1))
	}
	return appendAll(data, valueKind(0), uint64(1), uint8(7))
}

func TestVersion2WithArraysOfArrays(t *testing.T) {
	h, err := parse(nested(2))
	require.NoError(t, err)
	assert.Equal(t, Metadata{"key": []any{[]uint8{7}}}, h.metadata)
}

func TestEveryCutIsRefused(t *testing.T) {
	data := sample(t)
	for size := len(magic); size < len(data); size++ {
		_, err := parse(data[:size])
		require.ErrorContains(t, err, "cut short", "%d bytes", size)
	}
}

func TestDamageIsNamed(t *testing.T) {
	data, huge := sample(t), uint64(math.MaxUint64)
	for message, file := range map[string][]byte{
		"empty":                                nil,
		`starts with "<!DOCTYPE html>"`:        []byte("<!DOCTYPE html>"),
		"Git LFS":                              []byte("version https://git-lfs.github.com/spec/v1\n"),
		"18446744073709551615 tensors reach":   patched(data, magic, 4, huge),
		"18446744073709551615 keys reach":      patched(data, magic, 12, huge),
		`in "name", 1099511627776 bytes of`:    patched(data, "name", 4, uint64(1<<40)),
		`tokens", 4294967296 items reach`:      patched(data, "tokens", 8, uint64(1<<32)),
		"unknown type 13":                      patched(data, "name", 0, uint32(13)),
		"general.alignment is 0":               patched(data, "alignment", 4, uint32(0)),
		"general.alignment is 24":              patched(data, "alignment", 4, uint32(24)),
		"the key is there twice":               bytes.Replace(data, []byte("scores"), []byte("tokens"), 1),
		"more than 4 deep":                     nested(9),
		"there are 5 dimensions":               patched(data, "first", 0, uint32(5)),
		"a dimension of 1099511627776":         patched(data, "first", 4, uint64(1<<40), uint64(1<<40)),
		"rows of 33, and Q8_0 has blocks":      patched(data, "first", 4, uint64(33)),
		"offset 18446744073709551615, reaches": patched(data, "last", 16, huge),
		`"first" and "last" overlap`:           patched(data, "last", 16, uint64(64)),
		"offset 4, want a multiple of 32":      patched(data, "last", 16, uint64(4)),
	} {
		_, err := parse(file)
		assert.ErrorContains(t, err, message)
		assert.NotErrorIs(t, err, errors.ErrUnsupported, message)
	}
	for message, file := range map[string][]byte{
		"version 1,": patched(data, magic, 0, uint32(1)),
		"version 4,": patched(data, magic, 0, uint32(4)),
		"big-endian": patched(data, magic, 0, uint32(3<<24)),
		"GGML":       []byte("tjgg\x03"),
	} {
		_, err := parse(file)
		assert.ErrorContains(t, err, message)
		assert.ErrorIs(t, err, errors.ErrUnsupported, message)
	}
}

// zeroFilled is the start of a large file.
type zeroFilled []byte

func (z zeroFilled) ReadAt(data []byte, offset int64) (int, error) {
	clear(data)
	copy(data, z[min(offset, int64(len(z))):])
	return len(data), nil
}

func TestCountsWithinALargeFileAllocateLittle(t *testing.T) {
	data, count := sample(t), uint64(1<<28)
	for _, file := range [][]byte{
		patched(data, magic, 4, count), patched(data, magic, 12, count), patched(data, "name", 4, count),
		patched(data, "tokens", 8, count), patched(data, "scores", 8, count),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := readHeader(zeroFilled(file), 1<<40)
		runtime.ReadMemStats(&after)
		assert.ErrorContains(t, err, "more than a header may have")
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20))
	}
}

func TestATypeWithoutACodecIsNamed(t *testing.T) {
	for number, message := range map[uint32]string{
		16: "is IQ2_XXS, which no kernel reads; get the model as Q2_K", 21: "IQ3_S, which no kernel reads; get the model as Q3_K_M",
		43: "is F8_E4M3", 99: "is type 99, which no kernel reads; get the model as Q4_K_M",
	} {
		h, err := parse(patched(sample(t), "first", 20, number))
		require.NoError(t, err, "the metadata stays readable")
		_, err = h.tensors[0].Floats()
		assert.ErrorIs(t, err, errors.ErrUnsupported)
		assert.ErrorContains(t, err, message)
	}
}

func TestSplitFiles(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(made)))
	parts := Parts(filepath.Join(dir, "llama3-00002-of-00003.gguf"))
	for _, part := range parts {
		f, err := Open(part)
		require.NoError(t, err)
		assert.Equal(t, parts[0], f.Path)
		assert.Equal(t, "llama", f.Metadata["general.architecture"])
		assert.Len(t, f.Names(), 4+2*16)
		assert.NoError(t, f.Close())
	}

	renamed := filepath.Join(dir, "renamed.gguf")
	require.NoError(t, os.Rename(parts[1], renamed))
	_, err := Open(parts[0])
	assert.ErrorContains(t, err, "part 2 of 3 is missing")
	assert.ErrorContains(t, err, parts[1])
	_, err = Open(renamed)
	assert.ErrorContains(t, err, "one of 3 parts, whose names must end as in -00001-of-00003.gguf")
	require.NoError(t, os.Rename(parts[2], parts[1]))
	_, err = Open(parts[0])
	assert.ErrorContains(t, err, "is not part 2 of 3")
}

func TestEndTokens(t *testing.T) {
	v, err := Metadata{
		"tokenizer.ggml.tokens":       []string{"</s>", "<|eot_id|>", "<|start|>", "stop", "more"},
		"tokenizer.ggml.token_type":   []int32{1, 3, 3, 1, 1},
		"tokenizer.ggml.eos_token_id": uint32(3), "tokenizer.ggml.eom_token_id": uint32(math.MaxUint32),
	}.Vocabulary()
	require.NoError(t, err)
	assert.Equal(t, []int32{1, 3}, v.EndTokens())
}

func FuzzHeader(f *testing.F) {
	f.Add(sample(f))
	f.Add(nested(3))
	f.Fuzz(func(t *testing.T, data []byte) {
		h, err := parse(data)
		if err != nil {
			return
		}
		assert.Len(t, h.tensors, int(binary.LittleEndian.Uint64(data[8:])))
		if v, err := h.metadata.Vocabulary(); err == nil {
			assert.False(t, slices.ContainsFunc(v.EndTokens(), func(id int32) bool { return int(id) >= len(v.Tokens) }))
		}
		for _, tensor := range h.tensors {
			if values, err := tensor.Floats(); !errors.Is(err, errors.ErrUnsupported) {
				require.NoError(t, err, "a tensor that was accepted lies within the file")
				assert.Len(t, values, tensor.Len())
			}
		}
	})
}

func TestEndTokensKnownByTheirSpelling(t *testing.T) {
	for name, c := range map[string]struct {
		tokens []string
		kinds  []TokenKind
		want   []int32
	}{
		"Gemma 4": {[]string{"</s>", "<turn|>", "<|tool_response>", "<|turn>"}, []TokenKind{UserDefined, Control, UserDefined, Control}, []int32{1, 2}},
		"Phi-3":   {[]string{"</s>", "<|end|>", "<eos>"}, []TokenKind{Control, UserDefined, Normal}, []int32{0, 1}},
		"gpt-oss": {[]string{"<|return|>", "<|end|>", "<|call|>"}, []TokenKind{Control, Control, Control}, []int32{0, 2}},
	} {
		v := Vocabulary{Tokens: c.tokens, Kinds: c.kinds}
		assert.Equal(t, c.want, v.EndTokens(), name)
	}
}
