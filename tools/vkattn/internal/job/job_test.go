package job

import (
	"bytes"
	"encoding/binary"
	"flag"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/floats"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/reference"
	"github.com/vkattn/vkattn/internal/safetensors"
	"github.com/vkattn/vkattn/paged"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line overrides it
	enginetest.Main(m)
}

const qHeads, kvHeads, keyDim, valueDim = 4, 2, 8, 3

// A sample describes a file, in which q is F32, k is F16 and v is BF16.
type sample struct {
	Settings
	lengths                          [][2]int // queries and keys
	headsFirst                       bool
	tokensFirst                      bool              // a batch axis too, in the order BSHD
	sdpaMask                         safetensors.DType // of an attn_mask for each head, if not empty
	mask, bias, slopes, sinks, freqs bool
	broadcast                        bool // the bias has one head
	stepBytes                        int
}

func encode(name string, t safetensors.DType, values []float32, shape ...int) safetensors.Entry {
	var data []byte
	for _, x := range values {
		switch t {
		case safetensors.F16:
			data = binary.LittleEndian.AppendUint16(data, floats.F16(x))
		case safetensors.BF16:
			data = binary.LittleEndian.AppendUint16(data, floats.BF16(x))
		case safetensors.Bool:
			data = append(data, byte(x))
		case safetensors.I64:
			data = binary.LittleEndian.AppendUint64(data, uint64(x))
		default:
			data = binary.LittleEndian.AppendUint32(data, math.Float32bits(x))
		}
	}
	return safetensors.Raw(name, t, data, shape...)
}

// swapAxes turns [a, b, width] into [b, a, width].
func swapAxes[T any](values []T, a, b int) (swapped []T) {
	for n := range a * b {
		width := len(values) / (a * b)
		swapped = append(swapped, values[(n%a*b+n/a)*width:][:width]...)
	}
	return swapped
}

// build returns the sample's file, and the reference's rows in the file's order.
func (s sample) build(t require.TestingT) (file []byte, rows []reference.Row) {
	random := rand.New(rand.NewPCG(1, 2))
	// Sixteenths up to 2 are exact in every type.
	draw := func(n int, from ...float32) []float32 {
		values := make([]float32, n)
		for i := range values {
			if values[i] = float32(random.IntN(65)-32) / 16; from != nil {
				values[i] = from[random.IntN(len(from))]
			}
		}
		return values
	}
	var entries []safetensors.Entry
	optional := func(wanted bool, name string, n int, from ...float32) (values []float32) {
		if wanted {
			values = draw(n, from...)
			entries = append(entries, encode(name, safetensors.F32, values, n))
		}
		return values
	}
	shared := reference.Problem{
		QHeads: qHeads, KVHeads: kvHeads, Dim: keyDim, ValueDim: valueDim, Scale: 1 / math.Sqrt(keyDim),
		Causal: s.Attention.Masking == attention.Causal, Window: s.Attention.Window,
		Slopes: optional(s.slopes, "alibi_slopes", qHeads, 0.5, 0.25), Sinks: optional(s.sinks, "sinks", qHeads),
	}
	if s.ZeroScale {
		shared.Scale = 0
	}
	for _, freq := range optional(s.freqs, "inv_freqs", keyDim/2-1) {
		shared.Rope.Freqs = append(shared.Rope.Freqs, float64(freq))
	}

	longest, biasHeads := 0, qHeads
	for _, l := range s.lengths {
		longest = max(longest, l[1])
	}
	if s.broadcast {
		biasHeads = 1
	}
	var q, k, v, mask, headMask, bias []float32
	starts := [2][]float32{{0}, {0}}
	for i, l := range s.lengths {
		p, n, m := shared, l[0], l[1]
		p.Q, p.K, p.V = draw(n*qHeads*keyDim), draw(m*kvHeads*keyDim), draw(m*kvHeads*valueDim)
		ownMask, ownBias := draw(n*longest, 0, 1), draw(n*biasHeads*longest, -1, 0, 2, float32(math.Inf(-1)))
		if s.mask {
			p.Mask = func(query, key int) bool { return ownMask[query*longest+key] != 0 }
		}
		ownHeadMask := draw(n*qHeads*longest, 0, 1, 1)
		if s.sdpaMask == safetensors.F16 {
			ownHeadMask = draw(n*qHeads*longest, -65504, 0, 1.5)
		}
		p.Bias = func(head, query, key int) (added float64) {
			if s.bias {
				added = float64(ownBias[(query*biasHeads+head%biasHeads)*longest+key])
			}
			entry := float64(ownHeadMask[(query*qHeads+head)*longest+key])
			switch {
			case s.sdpaMask == safetensors.F16 && entry >= 0:
				return added + entry
			case s.sdpaMask != "" && entry <= 0:
				return math.Inf(-1)
			}
			return added
		}
		scoreOrder := func(values []float32, heads int) []float32 {
			if s.headsFirst || s.tokensFirst {
				return swapAxes(values, n, heads)
			}
			return values
		}
		order := func(values []float32, tokens, heads int) []float32 {
			if s.headsFirst {
				return swapAxes(values, tokens, heads)
			}
			return values
		}
		q, k, v = append(q, order(p.Q, n, qHeads)...), append(k, order(p.K, m, kvHeads)...), append(v, order(p.V, m, kvHeads)...)
		mask, bias = append(mask, ownMask...), append(bias, scoreOrder(ownBias, biasHeads)...)
		headMask = append(headMask, scoreOrder(ownHeadMask, qHeads)...)
		starts[0], starts[1] = append(starts[0], starts[0][i]+float32(n)), append(starts[1], starts[1][i]+float32(m))

		for at := 0; at < len(p.K); at += keyDim {
			for d, x := range p.Rope.Rotate(p.K[at:at+keyDim], at/keyDim/kvHeads) {
				p.K[at+d] = float32(x)
			}
		}
		own := make([]reference.Row, n*qHeads)
		for row := range own {
			own[row] = p.Attend(row/qHeads, row%qHeads)
		}
		if s.headsFirst {
			own = swapAxes(own, n, qHeads)
		}
		rows = append(rows, own...)
	}

	var expected []float32
	for _, row := range rows {
		for _, x := range row.Out {
			expected = append(expected, float32(x))
		}
	}
	batch := len(s.lengths)
	n, m := int(starts[0][batch]), int(starts[1][batch])
	shape := func(tokens, heads, dim int) []int { return []int{tokens, heads, dim} }
	maskShape, biasShape := []int{n, longest}, []int{biasHeads, n, longest}
	headMaskShape := []int{qHeads, n, longest}
	if s.headsFirst || s.tokensFirst {
		shape = func(tokens, heads, dim int) []int { return []int{batch, heads, tokens / batch, dim} }
		maskShape, biasShape = shape(n, 1, longest), shape(n, biasHeads, longest)
		headMaskShape = shape(n, qHeads, longest)
		if s.tokensFirst {
			shape = func(tokens, heads, dim int) []int { return []int{batch, tokens / batch, heads, dim} }
		}
	} else {
		headMask = swapAxes(headMask, n, qHeads)
		bias = swapAxes(bias, n, biasHeads)
		entries = append(entries, encode("cu_seqlens_q", safetensors.I64, starts[0], batch+1), encode("cu_seqlens_k", safetensors.I64, starts[1], batch+1))
	}
	entries = append(entries,
		encode("query", safetensors.F32, q, shape(n, qHeads, keyDim)...), encode("k", safetensors.F16, k, shape(m, kvHeads, keyDim)...),
		encode("v", safetensors.BF16, v, shape(m, kvHeads, valueDim)...), encode("expected", safetensors.F32, expected, shape(n, qHeads, valueDim)...))
	if s.mask {
		entries = append(entries, encode("mask", safetensors.Bool, mask, maskShape...))
	}
	if s.bias {
		entries = append(entries, encode("bias", safetensors.BF16, bias, biasShape...))
	}
	if s.sdpaMask != "" {
		entries = append(entries, encode("attn_mask", s.sdpaMask, headMask, headMaskShape...))
	}
	var buffer bytes.Buffer
	require.NoError(t, safetensors.Write(&buffer, nil, entries...))
	return buffer.Bytes(), rows
}

func parse(data []byte, s Settings) (*Job, error) {
	file, err := safetensors.Read(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return nil, err
	}
	j := &Job{Settings: s}
	return j, j.read(file)
}

// check runs the sample against the reference, and has Compare find an error that it plants.
func (s sample) check(t require.TestingT, outer *testing.T, dev *engine.Device) *Result {
	if s.Cache.Type = engine.F32; s.freqs {
		s.Attention.Position = attention.RotateHalf
	}
	if s.tokensFirst {
		s.Order = BSHD
	}
	file, rows := s.build(t)
	j, err := parse(file, s.Settings)
	require.NoError(t, err)
	r, err := j.run(outer.Context(), dev, s.stepBytes)
	require.NoError(t, err)
	require.Len(t, r.LSE, len(rows))
	for i, row := range rows {
		require.LessOrEqual(t, row.Error(r.Out[i*valueDim:], 0), 1e-5, "row %d", i)
		require.InDelta(t, math.Atan(row.LSE), math.Atan(float64(r.LSE[i])), 1e-5, "lse %d", i)
	}

	for row := range j.rows() {
		require.True(t, guess{job: j}.matches(row, 1e-5), "a right guess must match %+v", row)
	}

	for i := 0; i < len(rows); i += 1 + len(rows)/5 {
		spoiled := Result{Out: slices.Clone(r.Out)}
		spoiled.Out[i*valueDim+1] += 0.5
		miss, err := j.Compare(outer.Context(), &spoiled)
		require.NoError(t, err)
		require.InDelta(t, 2*rows[i].Largest, 1/miss.Error, 1e-3, "row %d", i)
	}
	return r
}

// The reference implementation compiles nothing, so every way of cutting a job is cheap to try.
func TestAnyFileInAnySteps(t *testing.T) {
	dev := enginetest.Device(t)
	rapid.Check(t, func(r *rapid.T) {
		flip := func(name string) bool { return rapid.Bool().Draw(r, name) }
		s := sample{
			headsFirst: flip("headsFirst"), mask: flip("mask"), bias: flip("bias"), broadcast: flip("broadcast"),
			slopes: flip("slopes"), sinks: flip("sinks"), freqs: flip("freqs"),
			stepBytes: rapid.SampledFrom([]int{1, 400, stepBytes}).Draw(r, "stepBytes"),
		}
		s.tokensFirst = !s.headsFirst && flip("tokensFirst")
		s.sdpaMask = rapid.SampledFrom([]safetensors.DType{"", safetensors.Bool, safetensors.I64, safetensors.F16}).Draw(r, "attn_mask")
		s.Impl, s.Cache.BlockSize, s.ZeroScale = attention.Reference, 4, rapid.IntRange(0, 7).Draw(r, "scale") == 7
		s.Attention.Window = rapid.SampledFrom([]int{0, 3}).Draw(r, "window")
		if flip("causal") {
			s.Chunk = rapid.IntRange(0, 3).Draw(r, "chunk")
		} else {
			s.Attention.Masking = attention.NoMasking
		}
		for i := range rapid.IntRange(1, 3).Draw(r, "sequences") {
			if s.lengths = append(s.lengths, [2]int{rapid.IntRange(0, 6).Draw(r, "queries"), rapid.IntRange(0, 14).Draw(r, "keys")}); s.headsFirst || s.tokensFirst {
				s.lengths[i] = s.lengths[0]
			}
		}
		s.check(r, t, dev)
	})
}

func TestEveryOptionOnTheKernels(t *testing.T) {
	s := sample{lengths: [][2]int{{20, 90}, {0, 5}, {2, 0}, {4, 2}}, mask: true, bias: true, slopes: true, sinks: true, freqs: true, stepBytes: stepBytes}
	s.Settings = Settings{Impl: attention.Tuned, Attention: attention.Config{Masking: attention.NoMasking}, Cache: paged.Config{Layout: paged.NHD}}
	require.Equal(t, 2, s.check(t, t, enginetest.Device(t)).Steps)
}

func TestDecodingCreatesNoObjectsAsItGoes(t *testing.T) {
	dev := enginetest.Device(t)
	created := func(tokens int) int64 {
		before := dev.Stats()
		s := sample{Settings: Settings{Impl: attention.Tuned, Chunk: 1}, lengths: [][2]int{{tokens, 140}, {3, 3}}, bias: true, freqs: true, stepBytes: stepBytes}
		require.Equal(t, 1+tokens, s.check(t, t, dev).Steps)
		return dev.Stats().ObjectsCreated - before.ObjectsCreated
	}
	created(10)
	require.Less(t, created(130), int64(20))
}

func TestAWholeSequenceMustFitABinding(t *testing.T) {
	s := sample{lengths: [][2]int{{1, 1}, {10, 10}}, mask: true}
	s.Settings = Settings{Impl: attention.Tuned, Attention: attention.Config{Masking: attention.NoMasking, Window: 2}}
	file, _ := s.build(t)
	j, err := parse(file, s.Settings)
	require.NoError(t, err)
	_, err = j.pace(50, 99)
	require.ErrorContains(t, err, "sequence 1 takes 100 bytes, and the device binds at most 99")
	_, err = j.pace(50, 100)
	require.NoError(t, err)
}

// FuzzRead wants no panic, and steps that cover every token of a file that is accepted.
func FuzzRead(f *testing.F) {
	for _, headsFirst := range []bool{false, true} {
		file, _ := sample{lengths: [][2]int{{1, 2}, {1, 2}}, headsFirst: headsFirst, mask: true, bias: true, sinks: true}.build(f)
		f.Add(file, headsFirst)
	}
	saved, err := filepath.Glob("../../testdata/*.safetensors")
	require.NoError(f, err)
	for _, path := range saved {
		file, err := os.ReadFile(path)
		require.NoError(f, err)
		f.Add(file, true)
	}
	f.Fuzz(func(t *testing.T, data []byte, causal bool) {
		s := Settings{Impl: attention.Tuned}
		if !causal {
			s.Attention.Masking = attention.NoMasking
		}
		j, err := parse(data, s)
		if err != nil {
			return
		}
		p, err := j.pace(100, math.MaxInt32)
		require.NoError(t, err)
		queries, keys := 0, 0
		for step := range p.steps() {
			queries, keys = queries+step.queries, keys+step.keys
		}
		require.Equal(t, []int{j.Queries(), j.Keys()}, []int{queries, keys})
		if j.HasExpected() {
			_, err = j.Compare(t.Context(), &Result{Out: make([]float32, len(j.expected.values))})
			require.NoError(t, err)
		}
	})
}
