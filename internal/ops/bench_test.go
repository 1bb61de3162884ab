package ops

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/kernel"
)

var projectionNames = [...]string{"qkv", "out", "gate, up", "down"}

// A llamaLayer is the projections of one layer, in the order of their names.
type llamaLayer [len(projectionNames)]*Linear

// llamaLayers returns layers of Llama-3-8B that hold twice the last cache. A CPU driver gets one, an eighth as wide.
func llamaLayers(s *sample, c codec.Codec) (layers []llamaLayer) {
	hidden, qkv, inner := 4096, 6144, 14336
	profile := kernel.Profile(s.Rec.Device())
	wanted := 2 * profile.LastCacheBytes
	if s.Rec.Device().Info().Kind == engine.CPU {
		hidden, qkv, inner, wanted = hidden/8, qkv/8, inner/8, 0
	}
	data, gains := s.weights(c, 1<<16), s.tensor(s.normals(1/float64(hidden), hidden), 1)
	for held := int64(0); held <= wanted && s.Rec.Err() == nil; held += c.Bytes(layers[0].weights()) {
		layers = append(layers, llamaLayer{
			{Matrix: s.upload(c, qkv, hidden, data), Gains: gains},
			{Matrix: s.upload(c, hidden, hidden, data), Residual: true},
			{Matrix: s.upload(c, 2*inner, hidden, data), Gains: gains, Activation: SiLU, Gated: true},
			{Matrix: s.upload(c, hidden, inner, data), Residual: true},
		})
	}
	return layers
}

func (l llamaLayer) weights() (total int) {
	for _, p := range l {
		total += p.Rows * p.Columns
	}
	return total
}

// A heat is one row of the table: a tiling at a number of tokens.
type heat struct {
	tokens int
	tiling Tiling
	name   string
}

// heatsFor returns the default tile of each kind of arithmetic, which has a star, and with sweep the other candidates.
func heatsFor(best Tiling, c codec.Codec, sweep bool) (heats []heat) {
	exact := best.with(OnMatrices, Size{})
	exact.dots = false
	for _, tokens := range []int{1, 4, 16, 512} {
		o := plainProduct(c, tokens, 0)
		kinds := []heat{{tokens, exact, "f32"}}
		if o.load(best) == OnMatrices {
			kinds = append(kinds, heat{tokens, best, "f16"})
		} else if o.load(best).quantized() && best.dots {
			kinds = append(kinds, heat{tokens, best, "bytes"})
		}
		for _, kind := range kinds {
			load := o.load(kind.tiling)
			heats = append(heats, heat{tokens, kind.tiling, fmt.Sprintf("%s|%v *", kind.name, kind.tiling.sizes[load])})
			for _, size := range kind.tiling.candidates(load) {
				if sweep && size != kind.tiling.sizes[load] && size != (Size{}) {
					heats = append(heats, heat{tokens, kind.tiling.with(load, size), fmt.Sprintf("%s|%v", kind.name, size)})
				}
			}
		}
	}
	return heats
}

// compileAll compiles the kernels of heats on every core. An error comes again when one is recorded.
func compileAll(dev *engine.Device, layer llamaLayer, heats []heat) {
	var group sync.WaitGroup
	cores, started := make(chan struct{}, runtime.NumCPU()), map[spec]bool{}
	for _, h := range heats {
		for _, l := range layer {
			s := productOf(l, h.tokens).spec(h.tiling)
			if started[s] {
				continue
			}
			started[s] = true
			group.Go(func() {
				cores <- struct{}{}
				_, _ = s.pipeline(dev)
				<-cores
			})
		}
	}
	group.Wait()
}

// time returns the least time of a whole layer, and then of each projection. Each waits for the one
// before, as in a model. Timestamps cost time too, so the projections are timed in a second pass.
func (h heat) time(b *testing.B, dev *engine.Device, layers []llamaLayer) (map[string]time.Duration, error) {
	const runs = 5
	if h.tokens > 16 { // arithmetic is the limit, wherever the weights are
		layers = layers[:1]
	}
	s := newSample(b.Context(), uncheckedPass(dev, h.tiling))
	defer func() { assert.NoError(b, s.Close()) }()
	hidden, inner := layers[0][0].Columns, layers[0][3].Columns
	states := s.tensor(slices.Repeat(s.normals(1, hidden), h.tokens), h.tokens)
	wide := s.Floats(h.tokens * inner)
	rowsOfWide := func(width int) *engine.Tensor {
		start, err := wide.Slice(0, h.tokens*width)
		s.Rec.Fail(err)
		return s.View(start, h.tokens, width)
	}
	record := func(mark func(string)) {
		for _, layer := range layers {
			for i, l := range layer {
				mark(projectionNames[i])
				if l.Residual {
					s.Apply(l, rowsOfWide(l.Columns), states)
				} else {
					s.Apply(l, states, rowsOfWide(l.Outputs()))
				}
			}
		}
	}
	s.Rec.Mark("layer")
	record(func(string) {})
	record(s.Rec.Mark)

	least := map[string]time.Duration{}
	for run := 0; run < runs && s.submit(); run++ {
		timings, err := s.Rec.Timings()
		s.Rec.Fail(err)
		means := map[string]time.Duration{}
		for _, timing := range timings {
			means[timing.Name] += timing.Duration / time.Duration(len(layers))
		}
		for name, mean := range means {
			if run == 0 || mean < least[name] {
				least[name] = mean
			}
		}
	}
	return least, s.Rec.Err()
}

// BenchmarkLayer prints a table of the device's times for a Llama-3-8B layer's projections, with the
// bandwidth and the arithmetic that they stand for. For three types it tries every candidate tile.
// It ignores -benchtime. Choose types by name: -bench Layer/q4_k.
func BenchmarkLayer(b *testing.B) {
	dev := enginetest.Open(b, engine.Options{WorkBudget: time.Second}) // so that a pass is one submission
	best, err := defaultTiling(dev, true)
	require.NoError(b, err)
	fmt.Printf("%s\n|Type|Tokens|By|Tile|Layer, µs|GB/s|TFLOP/s|qkv|out|gate, up|down|\n|---|--:|---|---|--:|--:|--:|--:|--:|--:|--:|\n", dev.Info().Name)
	for _, c := range []codec.Codec{codec.Q4_K, codec.Q8_0, codec.BF16, codec.Q4_0, codec.Q6_K} {
		table := sync.OnceFunc(func() {
			printHeats(b, dev, c, heatsFor(best, c, c == codec.Q4_K || c == codec.Q8_0 || c == codec.BF16))
		})
		b.Run(c.String(), func(b *testing.B) {
			table()
			b.ReportMetric(0, "ns/op")
		})
	}
}

func printHeats(b *testing.B, dev *engine.Device, c codec.Codec, heats []heat) {
	weights := newSample(b.Context(), &Pass{Rec: dev.Record()})
	defer func() { assert.NoError(b, weights.Close()) }()
	layers := llamaLayers(weights, c)
	require.NoError(b, weights.Rec.Err())
	compileAll(dev, layers[0], heats)
	for _, h := range heats {
		least, err := h.time(b, dev, layers)
		if errors.Is(err, engine.ErrLimit) || !assert.NoError(b, err, h.name) { // a candidate may not fit shared memory
			continue
		}
		count, nanoseconds := layers[0].weights(), float64(least["layer"])
		fmt.Printf("|%v|%d|%s|%.1f|%.0f|%.2f|", c, h.tokens, h.name, nanoseconds/1e3, float64(c.Bytes(count))/nanoseconds, 2e-3*float64(count*h.tokens)/nanoseconds)
		for _, name := range projectionNames {
			fmt.Printf("%.1f|", float64(least[name])/1e3)
		}
		fmt.Println()
	}
}
