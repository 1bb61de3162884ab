package reference

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/internal/safetensors"
)

// pytorchFile holds the results of tools/make_attention_cases.py, which describes it.
type pytorchFile struct{ *safetensors.File }

type pytorchCase struct {
	Name                                         string
	Queries, Keys, Heads, KVHeads, Dim, ValueDim int
	Window, RopeDim, Buckets, MaxDistance        int
	Scale, Softcap, Theta                        float64
	Causal, Interleaved                          bool
	Parents                                      []int
}

func openPyTorch(t *testing.T) pytorchFile {
	t.Helper()
	file, err := safetensors.Open("../../attention/testdata/pytorch.safetensors")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, file.Close()) })
	return pytorchFile{file}
}

// read decodes a tensor, or returns nil if the file does not have it.
func read[T any](t *testing.T, f pytorchFile, name string, decode func(*safetensors.Tensor) ([]T, error)) []T {
	t.Helper()
	if !f.Has(name) {
		return nil
	}
	tensor, err := f.Tensor(name)
	require.NoError(t, err)
	values, err := decode(tensor)
	require.NoError(t, err)
	return values
}

func doubles(tensor *safetensors.Tensor) ([]float64, error) {
	values := make([]float64, tensor.Len())
	return values, binary.Read(tensor.Reader(), binary.LittleEndian, values)
}

func (f pytorchFile) problem(t *testing.T, c pytorchCase) *Problem {
	floats := func(name string) []float32 { return read(t, f, c.Name+"."+name, (*safetensors.Tensor).Floats) }
	p := &Problem{
		QHeads: c.Heads, KVHeads: c.KVHeads, Dim: c.Dim, ValueDim: c.ValueDim, Q: floats("q"), K: floats("k"), V: floats("v"),
		Scale: c.Scale, Softcap: c.Softcap, Causal: c.Causal, Window: c.Window, Slopes: floats("slopes"), Sinks: floats("sinks"),
		Rope:     Rope{Freqs: Freqs(c.Theta, c.RopeDim), Interleaved: c.Interleaved},
		Relative: Relative{Table: floats("table"), Buckets: c.Buckets, MaxDistance: c.MaxDistance, Bidirectional: !c.Causal},
		Parents:  c.Parents,
	}
	if mask := read(t, f, c.Name+".mask", (*safetensors.Tensor).Ints); mask != nil {
		p.Mask = func(query, key int) bool { return mask[query*c.Keys+key] != 0 }
	}
	if bias := floats("bias"); bias != nil {
		p.Bias = func(head, query, key int) float64 { return float64(bias[(head*c.Queries+query)*c.Keys+key]) }
	}
	for _, parent := range c.Parents {
		position := c.Keys - c.Queries
		if parent >= 0 {
			position = p.Positions[parent] + 1
		}
		p.Positions = append(p.Positions, position)
	}
	for row := range c.Keys * c.KVHeads {
		key := p.K[row*c.Dim:][:c.Dim]
		for d, x := range p.Rope.Rotate(key, p.position(row/c.KVHeads)) {
			key[d] = float32(x)
		}
	}
	return p
}

func requireRow(t *testing.T, out []float64, lse float64, got Row, tolerance float64) {
	t.Helper()
	require.InDeltaSlice(t, out, got.Out, tolerance)
	if got.LSE != lse {
		require.InDelta(t, lse, got.LSE, tolerance)
	}
}

func TestAttendAndMergeMatchPyTorch(t *testing.T) {
	file := openPyTorch(t)
	var cases []pytorchCase
	require.NoError(t, json.Unmarshal([]byte(file.Metadata()["cases"]), &cases))
	require.NotEmpty(t, cases)
	for _, c := range cases {
		t.Run(c.Name, func(t *testing.T) {
			tolerance := 1e-12
			if c.RopeDim > 0 {
				tolerance = 1e-6 // a Problem holds its rotated keys in f32
			}
			p, out, lse := file.problem(t, c), read(t, file, c.Name+".out", doubles), read(t, file, c.Name+".lse", doubles)
			require.Len(t, lse, p.Queries()*p.QHeads)
			even, odd := everyOtherKey(*p, 0), everyOtherKey(*p, 1)
			odd.Sinks = nil
			for row := range lse {
				query, head, want := row/c.Heads, row%c.Heads, out[row*c.ValueDim:][:c.ValueDim]
				requireRow(t, want, lse[row], p.Attend(query, head), tolerance)
				requireRow(t, want, lse[row], Merge(even.Attend(query, head), odd.Attend(query, head)), tolerance)
			}
		})
	}
}

func everyOtherKey(p Problem, parity int) *Problem {
	bias := p.Bias
	p.Bias = func(head, query, key int) float64 {
		switch {
		case key%2 != parity:
			return math.Inf(-1)
		case bias != nil:
			return bias(head, query, key)
		default:
			return 0
		}
	}
	return &p
}

func TestBucketsMatchTransformers(t *testing.T) {
	file, tables := openPyTorch(t), 0
	for _, name := range file.Names() {
		var r Relative
		var directions int
		if _, err := fmt.Sscanf(name, "buckets.%d.%d.%d", &r.Buckets, &r.MaxDistance, &directions); err != nil {
			continue
		}
		r.Bidirectional, tables = directions == 2, tables+1
		for i, want := range read(t, file, name, (*safetensors.Tensor).Ints) {
			distance := i - 2*r.MaxDistance
			require.EqualValues(t, want, r.bucket(distance), "%s at distance %d", name, distance)
		}
	}
	require.NotZero(t, tables)
}

func TestErrorIsRelativeToTheLargestValue(t *testing.T) {
	row := Row{Out: []float64{1, -2}, Largest: 4}
	require.Zero(t, row.Error([]float32{1, -2}, 0))
	require.InDelta(t, 0.125, row.Error([]float32{1.25, -2.5}, 0), 0)
	require.InDelta(t, 0.0625, row.Error([]float32{1, -2.5}, 0.125), 0)
	require.True(t, math.IsInf(row.Error([]float32{1, float32(math.NaN())}, 0), 1))
	require.True(t, math.IsInf(Row{Out: []float64{0}}.Error([]float32{1e-9}, 0), 1), "a row without keys must be exactly zero")
}
