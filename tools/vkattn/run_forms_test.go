package main

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/internal/safetensors"
)

// saved returns the path of a file from tools/make_run_cases.py.
func saved(name string) string { return filepath.Join("testdata", name+".safetensors") }

func TestRunTakesWhatPyTorchSaves(t *testing.T) {
	paths, err := filepath.Glob(saved("[^m]*"))
	require.NoError(t, err)
	require.Len(t, paths, 18)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			file, err := safetensors.Open(path)
			require.NoError(t, err)
			require.NoError(t, file.Close())
			e := call(t, append([]string{"run", path, "--tolerance", "1e-5"}, strings.Fields(file.Metadata()["flags"])...)...)
			require.Equal(t, exitOK, e.code, e.stderr)
			if strings.Contains(path, "llama") {
				assert.Regexp(t, `^warning: the mask hides every key from 8 of 40 rows.*\n$`, e.stderr)
			} else {
				assert.Empty(t, e.stderr)
			}
		})
	}
}

func TestRunWritesInTheOrderOfItsInput(t *testing.T) {
	for name, order := range map[string]string{"flash_grouped": "bshd", "flash_qkv": "bshd", "flash_varlen_qkv": "bshd", "sdpa_causal": "bhsd"} {
		out := filepath.Join(t.TempDir(), "out")
		require.Equal(t, exitOK, call(t, "run", saved(name), "--order", order, "--chunk", "2", "--impl", "reference", "-o", out).code)
		want, wantShape := loadFloats(t, saved(name), "expected")
		got, shape := loadFloats(t, out, "out")
		require.Equal(t, wantShape, shape)
		assert.InDeltaSlice(t, want, got, 1e-5)
		_, shape = loadFloats(t, out, "lse")
		assert.Equal(t, wantShape[:len(wantShape)-1], shape)
	}
}

func TestRunNamesTheCauseOfAFailure(t *testing.T) {
	for line, want := range map[string]string{
		"flash_grouped":                       `pass --order bshd$`,
		"sdpa_causal --order bshd":            `pass --order bhsd$`,
		"flash":                               `^the axes are [^;]*: pass --order bshd$`,
		"flash_not_causal":                    `pass --order bshd; and expected is not causal: pass --causal=false$`,
		"flash_not_causal --order bshd":       `^expected is not causal: pass --causal=false$`,
		"flash_qkv --causal=false":            `^expected is causal: leave out --causal=false$`,
		"sdpa_keys":                           `^expected is not causal`,
		"sdpa_additive":                       `^expected is not causal`,
		"llama_tokenizer_mask --causal=false": `^expected is causal`,
		"misread_top_left":                    `^expected comes from SDPA's is_causal[^;]*$`,
		"misread_top_left --causal=false":     `^expected comes from SDPA's is_causal[^;]*$`,
		"misread_inverted":                    `^the mask is true where it hides[^;]*$`,
		"misread_square":                      `^expected has its heads and tokens in the other order`,
		"misread_unbatched":                   `unsqueeze\(0\)$`,
		"sdpa_causal --kv e4m3 --k-scale 1 --v-scale 1e-4": `^rounding, a clipped cache`,
		"sdpa_causal --scale 1":                            `^$`,
		"flash --window 2":                                 `^$`,
	} {
		t.Run(line, func(t *testing.T) {
			args := strings.Fields(line)
			e := call(t, append([]string{"run", saved(args[0]), "--impl", "reference", "--json"}, args[1:]...)...)
			require.Equal(t, exitFailed, e.code)
			var report struct {
				Cause string `json:"likely_cause"`
			}
			require.NoError(t, json.Unmarshal([]byte(e.stdout), &report), e.stderr)
			assert.Regexp(t, want, report.Cause)
			assert.Equal(t, report.Cause != "", strings.Contains(e.stderr, "Likely cause: "+report.Cause))
		})
	}
}

func TestRunNamesTheOrderThatFitsTheShapes(t *testing.T) {
	decode := func(q, k []int) string {
		return smallFile(t, zeroTensor("q", safetensors.F32, q...), zeroTensor("k", safetensors.F32, k...), zeroTensor("v", safetensors.F32, k...))
	}
	call(t, "run", decode([]int{1, 1, 4, 8}, []int{1, 7, 2, 8})).fails(t, exitFailed, "pass --order bshd")
	call(t, "run", decode([]int{1, 4, 1, 8}, []int{1, 2, 7, 8}), "--order", "bshd").fails(t, exitFailed, "pass --order bhsd")
	call(t, "run", decode([]int{4, 1, 8}, []int{2, 7, 8})).fails(t, exitFailed, "unsqueeze(0)")
	assert.NotContains(t, call(t, "run", decode([]int{1, 3, 3, 8}, []int{1, 2, 2, 8})).stderr, "--order")
}

func TestRunWarnsOfWhatItMayMisread(t *testing.T) {
	f32 := func(name string, shape ...int) safetensors.Entry { return zeroTensor(name, safetensors.F32, shape...) }
	batch := func(heads, length int, more ...safetensors.Entry) string {
		return smallFile(t, append(more, f32("q", 2, heads, length, 4), f32("k", 2, heads, length, 4), f32("v", 2, heads, length, 4))...)
	}
	for want, path := range map[string]string{
		"read as 9 heads of 2 keys":      batch(9, 2),
		"attn_mask shows later keys":     batch(1, 3, f32("attn_mask", 3, 3)),
		"if its first axis is the batch": batch(1, 2, zeroTensor("attn_mask", safetensors.Bool, 2, 2)),
		"holds only 0 and 1":             smallFile(t, safetensors.Floats("attn_mask", []float32{1, 0}, 1, 2)),
	} {
		e := call(t, "run", path, "--impl", "reference")
		assert.Equal(t, exitOK, e.code)
		assert.Contains(t, e.stderr, want)
	}
}

func TestALeastValueHidesAKeyInEveryType(t *testing.T) {
	for dtype, entry := range map[safetensors.DType]string{safetensors.F16: "\xff\xfb", safetensors.BF16: "\x7f\xff", safetensors.F32: "\xff\xff\x7f\xff"} {
		path, out := smallFile(t, safetensors.Raw("attn_mask", dtype, []byte(entry+entry), 1, 2)), filepath.Join(t.TempDir(), "out")
		require.Equal(t, exitOK, call(t, "run", path, "--impl", "reference", "-o", out).code)
		got, _ := loadFloats(t, out, "out")
		assert.Equal(t, []float32{0}, got, dtype)
	}
}

func TestAMaskThatHidesEverythingIsNoPadding(t *testing.T) {
	path := smallFile(t, zeroTensor("attn_mask", safetensors.Bool, 1, 2), safetensors.Floats("expected", []float32{2}, 1, 1, 1))
	e := call(t, "run", path, "--impl", "reference")
	assert.Equal(t, exitFailed, e.code)
	assert.Contains(t, e.stderr, "has 0 where 2 is expected")
}
