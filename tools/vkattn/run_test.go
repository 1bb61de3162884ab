package main

import (
	"context"
	"io"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/internal/safetensors"
)

const realLayer = "../../testdata/smollm2_layer.safetensors"

func loadFloats(t *testing.T, path, name string) (values []float32, shape []int) {
	file, err := safetensors.Open(path)
	require.NoError(t, err)
	tensor, err := file.Tensor(name)
	require.NoError(t, err)
	values, err = tensor.Floats()
	require.NoError(t, err)
	require.NoError(t, file.Close())
	return values, tensor.Shape()
}

func TestRunMatchesPyTorch(t *testing.T) {
	want, wantShape := loadFloats(t, realLayer, "expected")
	for flags, c := range map[string]struct{ steps, bytes, least, most float64 }{
		"":                    {1, 768, 0, 2e-3},
		"--chunk 1":           {150, 768, 0, 1e-5},
		"--chunk 1 --kv e4m3": {150, 408, 0.01, 0.1},
	} {
		t.Run(flags, func(t *testing.T) {
			out := filepath.Join(t.TempDir(), "out.safetensors")
			r := callJSON[map[string]any](t, append([]string{"run", "-o", out, realLayer}, strings.Fields(flags)...)...)
			require.Equal(t, []any{true, c.steps, c.bytes}, []any{r["passed"], r["steps"], r["bytes_per_token"]})
			require.Greater(t, r["max_error"], c.least)
			require.Less(t, r["max_error"], c.most)
			got, shape := loadFloats(t, out, "out")
			require.Equal(t, wantShape, shape)
			require.InDeltaSlice(t, want, got, 10*c.most)
			_, shape = loadFloats(t, out, "lse")
			require.Equal(t, wantShape[:2], shape)
		})
	}
}

func TestRunCentresBiasedKeys(t *testing.T) {
	keys, shape := loadFloats(t, realLayer, "k")
	for i := 5; i < len(keys); i += 16 {
		keys[i] += 300 // the softmax cancels it
	}
	entries := []safetensors.Entry{safetensors.Floats("k", keys, shape...)}
	file, err := safetensors.Open(realLayer)
	require.NoError(t, err)
	for _, name := range slices.DeleteFunc(slices.Clone(file.Names()), func(name string) bool { return name == "k" }) {
		tensor, err := file.Tensor(name)
		require.NoError(t, err)
		data, err := tensor.Bytes()
		require.NoError(t, err)
		entries = append(entries, safetensors.Raw(name, tensor.Type(), data, tensor.Shape()...))
	}
	require.NoError(t, file.Close())
	path := filepath.Join(t.TempDir(), "biased.safetensors")
	require.NoError(t, safetensors.Save(path, nil, entries...))
	r := callJSON[map[string]any](t, "run", path, "--chunk", "1", "--kv", "int8/int4")
	require.Equal(t, []any{"int8/int4", 312.0}, []any{r["kv"], r["bytes_per_token"]})
	require.Less(t, r["max_error"], 0.1)
}

func zeroTensor(name string, t safetensors.DType, shape ...int) safetensors.Entry {
	bytes := map[safetensors.DType]int{safetensors.Bool: 1, safetensors.F32: 4, safetensors.I32: 4, safetensors.F64: 8}[t]
	for _, size := range shape {
		bytes *= size
	}
	return safetensors.Raw(name, t, make([]byte, bytes), shape...)
}

// smallFile saves one query over two keys, whose dot products are 0 and 2 and whose
// values are 1 and 3. Changes replace tensors, or remove them if they have no data.
func smallFile(t *testing.T, changes ...safetensors.Entry) string {
	tensors := map[string]safetensors.Entry{
		"q": safetensors.Floats("q", []float32{2, 0, 0, 0}, 1, 1, 4),
		"k": safetensors.Floats("k", []float32{0, 1, 0, 0, 1, 0, 0, 0}, 2, 1, 4),
		"v": safetensors.Floats("v", []float32{1, 3}, 2, 1, 1),
	}
	for _, change := range changes {
		if tensors[change.Name] = change; change.Data == nil {
			delete(tensors, change.Name)
		}
	}
	path := filepath.Join(t.TempDir(), "in.safetensors")
	require.NoError(t, safetensors.Save(path, nil, slices.Collect(maps.Values(tensors))...))
	return path
}

func TestRunFlagsReachTheResult(t *testing.T) {
	weigh := func(first, second float64) float64 { return 1 + 2/(1+math.Exp(first-second)) }
	for flags, want := range map[string]float64{
		"":                         weigh(0, 1),
		"--scale 0":                2,
		"--scale -1":               weigh(0, -2),
		"--window 1":               3,
		"--softcap 0.5":            weigh(0, 0.5*math.Tanh(2)),
		"--rope half":              weigh(0, 1),
		"--rope half --rope-dim 2": weigh(math.Sin(1), 1),
		"--rope interleaved --rope-theta 7 --chunk 1": weigh(math.Sin(1), 1),
		"--kv e4m3 --k-scale 1 --v-scale 0.001":       0.448,
		"--block-size 1 --layout hdn --deterministic": weigh(0, 1),
	} {
		t.Run(flags, func(t *testing.T) {
			path := smallFile(t, safetensors.Floats("expected", []float32{float32(want)}, 1, 1, 1))
			e := call(t, append([]string{"run", path, "--impl", "reference", "--tolerance", "1e-6"}, strings.Fields(flags)...)...)
			require.Equal(t, exit{exitOK, e.stdout, ""}, e)
		})
	}
}

func TestRunFailsAboveTheTolerance(t *testing.T) {
	path := smallFile(t, safetensors.Floats("expected", []float32{2.3}, 1, 1, 1))
	e := call(t, "run", path, "--impl", "reference", "--scale", "0")
	require.Equal(t, exitFailed, e.code)
	require.Contains(t, e.stdout, "1.00e-01, FAILED")
	require.Contains(t, e.stderr, "has 2 where 2.3 is expected")
	require.Equal(t, exitOK, call(t, "run", path, "--impl", "reference", "--scale", "0", "--tolerance", "0.11").code)

	e = call(t, "run", smallFile(t, safetensors.Floats("expected", []float32{float32(math.NaN())}, 1, 1, 1)), "--impl", "reference", "--json")
	require.Equal(t, exitFailed, e.code)
	require.Contains(t, e.stdout, `"max_error": null`)
}

func TestRunWarnsOfWhatItIgnores(t *testing.T) {
	path := smallFile(t, zeroTensor("mask", safetensors.Bool, 1, 2), zeroTensor("inv_freqs", safetensors.F32, 2), zeroTensor("dropout", safetensors.F32))
	e := call(t, "run", path, "--impl", "reference", "--splits", "2", "--tolerance", "1", "--order", "bshd")
	require.Equal(t, exitOK, e.code)
	for _, want := range []string{"ignores mask", "inv_freqs is ignored", `"dropout"`, "--order is ignored", "--splits is ignored", "--tolerance is ignored"} {
		require.Contains(t, e.stderr, want)
	}
}

func TestRunTakesEmptyInputs(t *testing.T) {
	const batch = 1 << 40
	empty := func(name string) safetensors.Entry { return zeroTensor(name, safetensors.F32, batch, 1, 0, 4) }
	out := filepath.Join(t.TempDir(), "out.safetensors")
	require.Equal(t, 0.0, callJSON[map[string]any](t, "run", smallFile(t, empty("q"), empty("k"), empty("v")), "-o", out)["steps"])
	_, shape := loadFloats(t, out, "out")
	require.Equal(t, []int{batch, 1, 0, 4}, shape)
}

func TestRunRejectsBadFiles(t *testing.T) {
	type tensors = []safetensors.Entry
	f32 := func(name string, shape ...int) safetensors.Entry { return zeroTensor(name, safetensors.F32, shape...) }
	totals := func(values ...int32) safetensors.Entry { return safetensors.Ints("cu_seqlens_k", values, len(values)) }
	for want, changes := range map[string]tensors{
		`no tensor is named "v"`:            {{Name: "v"}},
		`both "q" and "query"`:              {f32("query", 1, 1, 4)},
		"want F32, F16 or BF16":             {zeroTensor("q", safetensors.F64, 1, 1, 4)},
		"want [tokens, heads":               {f32("q", 1, 4)},
		"must be 1 or more":                 {f32("k", 1<<40, 0, 4)},
		"same number of dimensions":         {f32("q", 1, 1, 1, 4)},
		"batch sizes differ":                {f32("q", 2, 1, 1, 4), f32("k", 1, 1, 1, 4), f32("v", 1, 1, 1, 4)},
		"same tokens and heads":             {f32("v", 3, 1, 1)},
		"same head size":                    {f32("q", 1, 1, 5)},
		"not a multiple of 2":               {f32("k", 2, 2, 4), f32("v", 2, 2, 1)},
		"576":                               {f32("k", 0, 1, 4), f32("v", 0, 1, 1<<40)},
		"want I32 or I64":                   {f32("cu_seqlens_k", 2)},
		"not lengths":                       {totals(1, 1)},
		"falls from 9 to 2":                 {totals(0, 9, 2)},
		"ends at 3, but k has 2":            {totals(0, 3)},
		"save both":                         {totals(0, 1, 2)},
		"goes with packed tensors":          {f32("q", 1, 1, 1, 4), f32("k", 1, 1, 1, 4), f32("v", 1, 1, 1, 4), totals(0, 1)},
		"holds -7, want 1 to show":          {safetensors.Ints("attention_mask", []int32{0, -7}, 1, 2)},
		"attn_mask is F64[1 2], want F32":   {zeroTensor("attn_mask", safetensors.F64, 1, 2)},
		"want [tokens, 2, heads":            {{Name: "k"}, {Name: "v"}, f32("kv", 2, 3, 1, 4)},
		"cu_seqlens ends at 1, but k has 2": {safetensors.Ints("cu_seqlens", []int32{0, 1}, 2)},
		"want shape [1 2]":                  {zeroTensor("mask", safetensors.Bool, 1, 3)},
		"want shape [1 1 2]":                {f32("bias", 2, 1, 2)},
		"sinks is F32[2]":                   {f32("sinks", 2)},
		"slope is not finite":               {safetensors.Floats("alibi_slopes", []float32{float32(math.Inf(1))}, 1)},
		"one dimension of 1 to 2":           {f32("inv_freqs", 3)},
		"but --rope-dim is 4":               {f32("inv_freqs", 1)},
		"shape of the output, [1 1 1]":      {f32("expected", 1, 1, 4)},
		`"expected" is I32, want F64, `:     {zeroTensor("expected", safetensors.I32, 1, 1, 1)},
	} {
		t.Run(want, func(t *testing.T) {
			out := filepath.Join(t.TempDir(), "out")
			call(t, "run", smallFile(t, changes...), "-o", out, "--causal=false", "--rope", "half", "--rope-dim", "4").fails(t, exitFailed, want)
			require.NoFileExists(t, out)
		})
	}
}

func TestRunRejectsBadPaths(t *testing.T) {
	path, folder := smallFile(t), t.TempDir()
	call(t, "run", path, "-o", path).fails(t, exitUsage, "would replace the input")
	call(t, "run", path, "-o", folder).fails(t, exitFailed, "is a folder")
	call(t, "run", path, "-o", filepath.Join(folder, "no", "out")).fails(t, exitFailed, "cannot write")
	call(t, "run", filepath.Join(folder, "absent")).fails(t, exitFailed, "absent")
	call(t, "run", "../../internal/safetensors/testdata/torch_zip.pt").fails(t, exitFailed, "torch.save")

	info, err := os.Stat(path)
	require.NoError(t, err)
	require.NoError(t, os.Truncate(path, info.Size()-1))
	call(t, "run", path).fails(t, exitFailed, "cut short")
}

func TestAnInterruptedRunKeepsTheOldOutput(t *testing.T) {
	out := filepath.Join(t.TempDir(), "out")
	require.NoError(t, os.WriteFile(out, []byte("old"), 0o600))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	var stderr strings.Builder
	require.Equal(t, exitFailed, execute(ctx, []string{"run", smallFile(t), "-o", out}, io.Discard, &stderr))
	require.Equal(t, "vkattn run: interrupted\n", stderr.String())
	kept, err := os.ReadFile(out)
	require.NoError(t, err)
	require.Equal(t, "old", string(kept))
}
