package vkattn_test

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/safetensors"
	"github.com/vkattn/vkattn/paged"
	"github.com/vkattn/vkattn/scaling"
)

func TestMain(m *testing.M) { enginetest.Main(m) }

const qHeads, kvHeads, headDim = 9, 3, 64

// A capture is one layer of SmolLM2 for three prompts, with PyTorch's result.
type capture struct {
	q, k, v, expected []float32
	starts            []int
}

func readCapture(t *testing.T) *capture {
	file, err := safetensors.Open("testdata/smollm2_layer.safetensors")
	require.NoError(t, err)
	defer func() { assert.NoError(t, file.Close()) }()
	c := &capture{}
	named := func(name string) *safetensors.Tensor {
		tensor, err := file.Tensor(name)
		require.NoError(t, err)
		return tensor
	}
	for name, values := range map[string]*[]float32{"q": &c.q, "k": &c.k, "v": &c.v, "expected": &c.expected} {
		*values, err = named(name).Floats()
		require.NoError(t, err)
	}
	starts, err := named("cu_seqlens_q").Ints()
	require.NoError(t, err)
	for _, start := range starts {
		c.starts = append(c.starts, int(start))
	}
	return c
}

// A server feeds the captured prompts through a cache of two layers.
type server struct {
	*capture
	t         *testing.T
	cache     *paged.Cache
	attn      *attention.Attention
	sequences []*paged.Sequence
	worst     float64 // the largest error so far, over the largest |V|
}

func newServer(t *testing.T, dev *engine.Device, config paged.Config) *server {
	s := &server{capture: readCapture(t), t: t}
	config.Layers, config.KVHeads, config.HeadDim = 2, kvHeads, headDim
	var err error
	s.cache, err = paged.New(dev, config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.cache.Close()) })
	s.attn, err = attention.New(dev, attention.Config{QHeads: qHeads, KVHeads: kvHeads, HeadDim: headDim, Precision: attention.Full})
	require.NoError(t, err)
	for range s.starts[1:] {
		s.sequences = append(s.sequences, s.cache.NewSequence())
	}
	return s
}

// step feeds each prompt up to its count of further tokens, and returns how many it fed.
func (s *server) step(counts ...int) (tokens int, err error) {
	var extents []paged.Extent
	var qkv, want []float32
	for i, sequence := range s.sequences {
		first := s.starts[i] + sequence.Len()
		count := min(counts[i], s.starts[i+1]-first)
		for token := first; token < first+count; token++ {
			const q, kv = qHeads * headDim, kvHeads * headDim
			qkv = slices.Concat(qkv, s.q[token*q:][:q], s.k[token*kv:][:kv], s.v[token*kv:][:kv])
			want = append(want, s.expected[token*q:][:q]...)
		}
		extents, tokens = append(extents, sequence.Tokens(count)), tokens+count
	}
	batch, err := s.cache.Append(extents...)
	if err != nil {
		return 0, err
	}
	defer batch.Abort()
	plan, err := s.attn.Plan(batch)
	require.NoError(s.t, err)

	dev := s.cache.Device()
	input := enginetest.Tensor(s.t, dev, engine.F16, qkv, tokens, qHeads+2*kvHeads, headDim)
	outputs := enginetest.Tensor(s.t, dev, engine.F32, nil, 2*tokens, qHeads, headDim)
	enginetest.Run(s.t, dev, func(rec *engine.Recording) {
		for layer := range 2 {
			out, err := outputs.Slice(layer*tokens, (layer+1)*tokens)
			require.NoError(s.t, err)
			s.attn.Forward(rec, plan, attention.Args{Layer: s.cache.Layer(layer), QKV: input, Out: out})
		}
	})
	largest := float64(max(slices.Max(s.v), -slices.Min(s.v)))
	for i, got := range enginetest.Floats(s.t, outputs) {
		s.worst = max(s.worst, math.Abs(float64(got-want[i%len(want)]))/largest)
	}
	return tokens, batch.Commit()
}

func (s *server) finish(counts ...int) {
	for tokens := 1; tokens > 0; {
		var err error
		tokens, err = s.step(counts...)
		require.NoError(s.t, err)
	}
	assert.Equal(s.t, 150, s.sequences[0].Len())
}

func TestRealTensorsMatchPyTorch(t *testing.T) {
	for name, counts := range map[string][]int{"prefill": {999, 999, 999}, "token by token": {1, 1, 1}, "mixed": {37, 1, 5}} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t, enginetest.Device(t), paged.Config{Blocks: 5})
			s.finish(counts...)
			assert.LessOrEqual(t, s.worst, 1e-5)
		})
	}
}

func TestCalibratedFP8Cache(t *testing.T) {
	c := readCapture(t)
	var metas []*scaling.Meta
	for _, values := range [][]float32{c.k, c.v} {
		meta, err := scaling.New(engine.E4M3)
		require.NoError(t, err)
		require.NoError(t, meta.Observe(values))
		metas = append(metas, meta)
	}
	scales, err := paged.Calibrate(t.Context(), engine.E4M3, metas[:1], metas[1:])
	require.NoError(t, err)
	s := newServer(t, enginetest.Device(t), paged.Config{Type: engine.E4M3, Blocks: 5, Scales: scales})
	s.finish(1, 1, 1)
	assert.Less(t, s.worst, 0.1)
	assert.Greater(t, s.worst, 1e-3, "the cache really holds 8 bits")
}

// A sequence is swapped out to make room, then goes on with nothing lost.
func TestFullPoolLosesNothing(t *testing.T) {
	s := newServer(t, enginetest.Device(t), paged.Config{Blocks: 4})
	_, err := s.step(100, 5, 20)
	require.NoError(t, err)
	_, err = s.step(50, 5, 0)
	require.ErrorIs(t, err, paged.ErrOutOfBlocks)
	assert.Equal(t, []int{100, 5}, []int{s.sequences[0].Len(), s.sequences[1].Len()})

	swapped, err := s.sequences[2].SwapOut(t.Context())
	require.NoError(t, err)
	_, err = s.step(50, 7, 0)
	require.ErrorIs(t, err, paged.ErrFreed)
	s.sequences[2] = s.cache.NewSequence()
	_, err = s.step(50, 7, 0)
	require.NoError(t, err)

	require.NoError(t, s.sequences[1].Truncate(0))
	s.sequences[2], err = s.cache.SwapIn(t.Context(), swapped)
	require.NoError(t, err)
	s.finish(0, 0, 1)
	assert.Equal(t, 54, s.sequences[2].Len())
	assert.LessOrEqual(t, s.worst, 1e-5)
}

func TestRowsReplayOneRecordingAcrossReorders(t *testing.T) {
	dev := enginetest.Device(t)
	rows, err := paged.NewRows(dev, paged.Config{Layers: 1, KVHeads: 1, HeadDim: 8}, 2, 40)
	require.NoError(t, err)
	defer func() { assert.NoError(t, rows.Close()) }()
	attn, err := attention.New(dev, attention.Config{QHeads: 1, HeadDim: 8})
	require.NoError(t, err)
	q, v := enginetest.Tensor(t, dev, engine.F32, make([]float32, 16), 2, 8), enginetest.Tensor(t, dev, engine.F32, nil, 2, 8)
	out, rec := enginetest.Tensor(t, dev, engine.F32, nil, 2, 8), dev.Record()
	defer func() { assert.NoError(t, rec.Close()) }()

	var sums [2]float32 // with zero queries, an output is the mean of a row's values
	for step := range rows.MaxLen() {
		batch, err := rows.Decode(2)
		require.NoError(t, err)
		if step == 0 {
			plan, err := attn.Plan(batch, attention.Capacity(rows.MaxLen()))
			require.NoError(t, err)
			attn.Forward(rec, plan, attention.Args{Layer: rows.Cache().Layer(0), Q: q, K: v, V: v, Out: out})
		}
		sums[0], sums[1] = sums[0]+float32(step), sums[1]+100
		require.NoError(t, v.SetFloats(t.Context(), append(slices.Repeat([]float32{float32(step)}, 8), slices.Repeat([]float32{100}, 8)...)))
		require.NoError(t, rec.Submit(t.Context()))
		require.NoError(t, batch.Commit())
		got := enginetest.Floats(t, out)
		require.InDeltaSlice(t, []float32{sums[0] / float32(step+1), sums[1] / float32(step+1)}, []float32{got[0], got[8]}, 1e-3, "step %d", step)

		from := [][]int{{0, 1}, {1, 0}, {1, 1}, {0, 0}}[step%4]
		require.NoError(t, rows.Reorder(from))
		sums = [2]float32{sums[from[0]], sums[from[1]]}
	}
}

func TestREADMEProgramRuns(t *testing.T) {
	readme, err := os.ReadFile("README.md")
	require.NoError(t, err)
	program := regexp.MustCompile("(?s)```go\r?\n(package main.*?// Output: (.*?)\r?\n.*?)```").FindSubmatch(readme)
	require.NotNil(t, program)
	source := filepath.Join(t.TempDir(), "main.go")
	require.NoError(t, os.WriteFile(source, program[1], 0o600))
	cmd := exec.CommandContext(t.Context(), "go", "run", source)
	cmd.Stderr = os.Stderr
	output, err := cmd.Output()
	require.NoError(t, err)
	assert.Equal(t, fmt.Sprintf("%s\n", program[2]), string(output))
}

// The core needs nothing of the command's, and no C compiler.
func TestCoreDependencies(t *testing.T) {
	cmd := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", "./attention", "./scaling", "./tune")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	output, err := cmd.Output()
	require.NoError(t, err)
	modules := regexp.MustCompile(`\S+`).FindAllString(string(output), -1)
	slices.Sort(modules)
	assert.Equal(t, []string{"github.com/ebitengine/purego", "github.com/vkattn/vkattn"}, slices.Compact(modules))
}
