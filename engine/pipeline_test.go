package engine_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/engine/internal/vk"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/spirv"
)

func compile(t *testing.T, body string) *spirv.Module {
	t.Helper()
	m, err := spirv.Compile(t.Context(), "test", []byte("#version 450\n"+body), spirv.CompileOptions{})
	require.NoError(t, err)
	return m
}

func TestConstantsSpecializeAndKeyThePipeline(t *testing.T) {
	dev := enginetest.Device(t)
	p := axpyPipeline(t, dev, map[string]any{"WIDTH": 2, "BIAS": 0.5, "COPY": true})
	assert.Same(t, p, axpyPipeline(t, dev, map[string]any{"WIDTH": uint32(2), "BIAS": float32(0.5), "COPY": true, "SHARED": 1}))
	y, z := enginetest.Tensor(t, dev, engine.F32, []float32{1, 2, 3}, 3), enginetest.Tensor(t, dev, engine.F32, make([]float32, 3), 3)
	enginetest.Run(t, dev, func(rec *engine.Recording) {
		rec.Dispatch(p, engine.Grid{X: 1}, engine.Bind("X", y.Range()), engine.Bind("Y", y.Range()), engine.Bind("Z", z.Range()),
			engine.Float("a", 1), engine.Uint("count", 3))
	})
	assert.Equal(t, []float32{2.5, 4.5, 0}, enginetest.Floats(t, z))
}

func TestPipelinesTheDeviceCannotRun(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{Baseline: true})
	m, err := axpyModule()
	require.NoError(t, err)
	with := func(name string, value any) error {
		return second(dev.Pipeline(m, engine.PipelineOptions{Constants: map[string]any{name: value}}))
	}
	source := func(body string) error { return second(dev.Pipeline(compile(t, body), engine.PipelineOptions{})) }
	const output = "layout(binding = 0) buffer O { float o; };"
	before := dev.Stats().ObjectsCreated
	for text, c := range map[string]struct{ want, got error }{
		"nil or empty":                 {engine.ErrInvalid, second(dev.Pipeline(&spirv.Module{}, engine.PipelineOptions{}))},
		`no constant "WIDHT"`:          {engine.ErrInvalid, with("WIDHT", 1)},
		"cannot hold int -1":           {engine.ErrInvalid, with("WIDTH", -1)},
		"cannot hold string":           {engine.ErrInvalid, with("COPY", "yes")},
		"is empty":                     {engine.ErrInvalid, with("WIDTH", 0)},
		"[256 1 1] exceeds":            {engine.ErrLimit, with("WIDTH", 256)},
		"16388 bytes of shared memory": {engine.ErrLimit, with("SHARED", 4097)},
		"cannot promise":               {engine.ErrUnsupported, second(dev.Pipeline(m, engine.PipelineOptions{SubgroupSize: 8}))},
		"256 invocations":              {engine.ErrLimit, source("layout(local_size_x = 16, local_size_y = 16) in; void main() {}")},
		"132 bytes of push":            {engine.ErrLimit, source(output + "layout(push_constant) uniform P { float p[33]; }; void main() { o = p[32]; }")},
		"GroupNonUniformShuffle": {engine.ErrUnsupported,
			source("#extension GL_KHR_shader_subgroup_shuffle : require\n" + output + "void main() { o = subgroupShuffleXor(o, 1); }")},
	} {
		require.ErrorIs(t, c.got, c.want, text)
		require.ErrorContains(t, c.got, text)
	}
	assert.Equal(t, before, dev.Stats().ObjectsCreated)
}

func TestOptionalFeaturesWorkExactlyWhenReported(t *testing.T) {
	dev := enginetest.Device(t)
	features := dev.Info().Features
	out := enginetest.Tensor(t, dev, engine.F32, []float32{0}, 1)

	lanes, err := dev.Pipeline(compile(t, `#extension GL_KHR_shader_subgroup_shuffle : require
		layout(local_size_x = 128) in;
		layout(binding = 0) buffer O { float o; };
		void main() {
			uint last = subgroupShuffle(gl_SubgroupInvocationID, gl_SubgroupSize - 1);
			if (gl_LocalInvocationIndex == 0) o = last + 1;
		}`), engine.PipelineOptions{SubgroupSize: features.MaxSubgroupSize})
	if features.Shuffle {
		require.NoError(t, err)
		enginetest.Run(t, dev, func(rec *engine.Recording) { rec.Dispatch(lanes, engine.Grid{X: 1}, engine.Bind("O", out.Range())) })
		assert.Equal(t, []float32{float32(features.MaxSubgroupSize)}, enginetest.Floats(t, out))
	} else {
		require.ErrorIs(t, err, engine.ErrUnsupported)
	}

	store, err := dev.Pipeline(compile(t, `#extension GL_EXT_buffer_reference : require
		layout(buffer_reference) buffer Floats { float value; };
		layout(push_constant) uniform P { Floats to; };
		void main() { to.value = -1; }`), engine.PipelineOptions{})
	address := out.Range().Address()
	if !features.Addresses {
		require.ErrorIs(t, err, engine.ErrUnsupported)
		assert.Zero(t, address)
		return
	}
	require.NoError(t, err)
	enginetest.Run(t, dev, func(rec *engine.Recording) {
		rec.Dispatch(store, engine.Grid{X: 1}, engine.Writes(out.Range()), engine.Uint("to[0]", uint32(address)), engine.Uint("to[1]", uint32(address>>32)))
	})
	assert.Equal(t, []float32{-1}, enginetest.Floats(t, out))
}

func TestPipelineCacheFile(t *testing.T) {
	// run compiles and dispatches, and returns how many bytes of cache the driver was given.
	run := func(dir string) (given uintptr) {
		dev := openFake(t, engine.Options{CacheDir: dir}, func(c vk.Command, args []uintptr, next func() vk.Result) vk.Result {
			if c == vk.CreatePipelineCache {
				given = vk.Pointer[vk.PipelineCacheCreateInfo](args[1]).InitialDataSize
			}
			return next()
		})
		rec, y := doublings(t, dev, 2)
		require.NoError(t, rec.Submit(t.Context()))
		assert.Equal(t, []float32{3}, enginetest.Floats(t, y))
		require.NoError(t, dev.Close())
		return given
	}
	dir := filepath.Join(t.TempDir(), "new")
	assert.Zero(t, run(dir))
	assert.NotZero(t, run(dir))
	files, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, files, 1)
	path := filepath.Join(dir, files[0].Name())
	good, err := os.ReadFile(path)
	require.NoError(t, err)

	flipped := append([]byte{}, good...)
	flipped[len(good)-1] ^= 1
	for _, damaged := range [][]byte{{}, good[:len(good)-1], flipped} {
		require.NoError(t, os.WriteFile(path, damaged, 0o600))
		assert.Zero(t, run(dir))
	}
	assert.NotZero(t, run(dir), "a damaged file is replaced")

	assert.Zero(t, run(filepath.Join(path, "under a file")))
	readOnly := t.TempDir()
	require.NoError(t, os.Chmod(readOnly, 0o500))
	assert.Zero(t, run(readOnly))
}
