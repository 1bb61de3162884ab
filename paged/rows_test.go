package paged_test

import (
	"encoding/json"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/paged"
)

const blockSizeVariable = "OI_PAGED_ATTN_BLOCK_SIZE"

type rowsFixture struct {
	*fixture
	rows *paged.Rows
}

func newRows(t *testing.T, config paged.Config, maxBatch, maxLen int) rowsFixture {
	t.Helper()
	dev := enginetest.Device(t)
	rows, err := paged.NewRows(dev, config, maxBatch, maxLen)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, rows.Close()) })
	return rowsFixture{&fixture{rows.Cache(), t, dev, rows.Cache().Config()}, rows}
}

func (f rowsFixture) ints(tensor *engine.Tensor) []int32 {
	values, err := tensor.Ints(f.t.Context())
	require.NoError(f.t, err)
	return values
}

type trace struct {
	Name   string
	Config struct {
		MaxBatch   int `json:"max_batch_size"`
		MaxLen     int `json:"max_cache_len"`
		BlockSize  int `json:"block_size"`
		PoolBlocks int `json:"pool_blocks"`
	}
	Derived *struct {
		BlockSize int `json:"block_size"`
		Blocks    int `json:"num_blocks"`
	}
	Binding []string
	Steps   []traceStep
}

type traceStep struct {
	Op, Error string
	Tokens    json.RawMessage
	Padding   []int32
	Beams     []int `json:"beam_idx"`
	N         int
	After     struct {
		Lengths, Slots []int32
		Content        [][]int32
		Tables         [][]int32 `json:"block_tables"`
		Free           []int32   `json:"free_blocks"`
	}
}

// play runs one step, and returns the slots that the device saw for its tokens.
func (f rowsFixture) play(step traceStep) (slots []int32, err error) {
	var batch *paged.Batch
	var tags []int32
	switch step.Op {
	case "reorder":
		return nil, f.rows.Reorder(step.Beams)
	case "crop":
		return nil, f.rows.Crop(step.N)
	case "reset":
		return nil, f.rows.Reset()
	case "decode":
		require.NoError(f.t, json.Unmarshal(step.Tokens, &tags))
		batch, err = f.rows.Decode(len(tags))
	default:
		require.Equal(f.t, "prefill", step.Op)
		var prompts [][]int32
		var lengths []int
		require.NoError(f.t, json.Unmarshal(step.Tokens, &prompts))
		for _, prompt := range prompts {
			tags, lengths = append(tags, prompt...), append(lengths, len(prompt))
		}
		batch, err = f.rows.Prefill(lengths)
	}
	if err != nil {
		return nil, err
	}
	require.NoError(f.t, f.submit(func(rec *engine.Recording) {
		f.rows.Sync(rec)
		for layer := range f.config.Layers {
			k, v := f.dense(layer, slices.Concat(tags, step.Padding))
			f.rows.Update(rec, layer, k, v)
		}
	}))
	tensor, _, _ := f.rows.Tensors()
	slots = f.ints(tensor)
	require.Equal(f.t, slices.Repeat([]int32{-1}, len(slots)-len(tags)), slots[len(tags):])
	return slots[:len(tags)], batch.Commit()
}

// checkContent follows the tables on the device into the layers' raw tensors.
func (f rowsFixture) checkContent(content [][]int32, tables []int32) {
	size, width := f.config.BlockSize, len(tables)/len(content)
	for layer := range f.config.Layers {
		keys, values := f.Layer(layer).Tensors()
		for part, raw := range [][]float32{enginetest.Floats(f.t, keys[0]), enginetest.Floats(f.t, values[0])} {
			for row, tags := range content {
				var got []float32
				for p := range tags {
					got = append(got, stored(f.config, raw, int(tables[row*width+p/size])*size+p%size, f.config.HeadDim)...)
				}
				f.equal(f.vectors(layer, part, tags), got)
			}
		}
	}
}

func TestTraces(t *testing.T) {
	t.Setenv(blockSizeVariable, "")
	data, err := os.ReadFile("testdata/paged_traces.json")
	require.NoError(t, err)
	var file struct{ Traces []trace }
	require.NoError(t, json.Unmarshal(data, &file))
	require.Len(t, file.Traces, 17)
	for _, tr := range file.Traces {
		t.Run(tr.Name, func(t *testing.T) {
			c := tr.Config
			f := newRows(t, paged.Config{Layers: 2, KVHeads: 2, HeadDim: 8, BlockSize: c.BlockSize, Blocks: c.PoolBlocks}, c.MaxBatch, c.MaxLen)
			if tr.Derived != nil {
				require.Equal(t, []int{tr.Derived.BlockSize, tr.Derived.Blocks}, []int{f.config.BlockSize, f.config.Blocks})
			}
			_, lengths, tables := f.rows.Tensors()
			for i, step := range tr.Steps {
				slots, err := f.play(step)
				require.ErrorIs(t, err, map[string]error{"out_of_blocks": paged.ErrOutOfBlocks}[step.Error], "step %d", i)
				require.NoError(t, f.submit(f.rows.Sync))
				want := step.After
				require.Equal(t, want.Lengths, f.ints(lengths), "step %d", i)
				require.EqualValues(t, slices.Max(want.Lengths), f.rows.Len())
				f.checkContent(want.Content, f.ints(tables))
				if slices.Contains(tr.Binding, "block_tables") {
					require.Equal(t, slices.Concat(want.Tables...), f.ints(tables), "step %d", i)
					require.Equal(t, want.Slots, slots, "step %d", i)
					require.Len(t, want.Free, f.Stats().Free, "step %d", i)
				}
			}
		})
	}
}

func TestRowsConstruction(t *testing.T) {
	config := paged.Config{Layers: 1, KVHeads: 2, HeadDim: 8, Windows: []int{2}}
	t.Setenv(blockSizeVariable, " 5 ")
	f := newRows(t, config, 3, 11)
	assert.Equal(t, paged.Config{Layers: 1, KVHeads: 2, HeadDim: 8, ValueDim: 8, Type: engine.F32, BlockSize: 5, Blocks: 9}, f.config)
	assert.Equal(t, []int{3, 11}, []int{f.rows.MaxBatch(), f.rows.MaxLen()})
	keys, _ := f.Layer(0).Tensors()
	assert.Equal(t, []int{9, 2, 5, 8}, keys[0].Shape())
	f.equal(make([]float32, keys[0].Len()), enginetest.Floats(t, keys[0]))

	for _, value := range []string{"big", "0", "2000"} {
		t.Setenv(blockSizeVariable, value)
		_, err := paged.NewRows(f.dev, config, 1, 1)
		require.ErrorContains(t, err, blockSizeVariable)
	}
	config.BlockSize = 4
	for sizes, want := range map[[2]int]error{{0, 1}: engine.ErrInvalid, {1, -1}: engine.ErrInvalid, {1 << 20, 1 << 20}: engine.ErrLimit} {
		_, err := paged.NewRows(f.dev, config, sizes[0], sizes[1])
		assert.ErrorIs(t, err, want)
	}
}

func TestBadRowCallsChangeNothing(t *testing.T) {
	f := newRows(t, small(0), 2, 6)
	_, err := f.play(traceStep{Op: "prefill", Tokens: []byte("[[1,2,3,4,5,6]]")})
	require.NoError(t, err)
	failure := func(_ *paged.Batch, err error) error { return err }
	before := f.Stats()
	for cause, err := range map[string]error{
		"prefill of 3 rows":    failure(f.rows.Prefill([]int{0, 0, 0})),
		"which holds 6":        failure(f.rows.Prefill([]int{1, 1})),
		"would get 7 more":     failure(f.rows.Prefill([]int{0, 7})),
		"-1 tokens":            failure(f.rows.Prefill([]int{0, -1})),
		"its limit is 6":       failure(f.rows.Decode(2)),
		"decode of 3":          failure(f.rows.Decode(3)),
		"beam index -1":        f.rows.Reorder([]int{1, -1}),
		"beam index 2":         f.rows.Reorder([]int{2}),
		"layer 2, want 0 to 1": f.submit(func(rec *engine.Recording) { f.rows.Update(rec, 2, nil, nil) }),
	} {
		require.ErrorContains(t, err, cause)
	}
	assert.Equal(t, before, f.Stats())

	batch, err := f.rows.Prefill([]int{0, 1})
	require.NoError(t, err)
	require.ErrorIs(t, f.rows.Reset(), paged.ErrBusy)
	batch.Abort()
	f.expect(f.rows.Row(0), count(1, 7)...)
	require.NoError(t, f.rows.Crop(math.MinInt))
	assert.Zero(t, f.Stats().Used)
	assert.Nil(t, f.rows.Row(2))
}

func TestOneRecordingDecodesABeamSearch(t *testing.T) {
	config := small(0)
	config.Layers = 1
	f := newRows(t, config, 3, 12)
	want := make([][]int32, 3)
	k, v := f.empty(0, 3)
	rec := f.dev.Record()
	defer func() { require.NoError(t, rec.Close()) }()
	for step := range int32(13) {
		batch, err := f.rows.Decode(3)
		require.NoError(t, err)
		if step == 0 {
			f.rows.Sync(rec)
			f.rows.Update(rec, 0, k, v)
		}
		tags := count(3*step, 3*step+3)
		f.load(k, v, 0, tags)
		require.NoError(t, rec.Submit(t.Context()))
		require.NoError(t, batch.Commit())
		_, lengths, _ := f.rows.Tensors()
		require.Equal(t, slices.Repeat([]int32{int32(f.rows.Len())}, 3), f.ints(lengths))

		from, old := [][]int{{2, 0, 0}, {1, 1, 1}, {0, 1, 2}}[step%3], slices.Clone(want)
		require.NoError(t, f.rows.Reorder(from))
		for i, source := range from {
			want[i] = append(slices.Clone(old[source]), tags[source])
		}
		if step == 8 {
			require.NoError(t, f.rows.Crop(-3))
			want = [][]int32{want[0][:6], want[1][:6], want[2][:6]}
		}
		for i := range want {
			f.expect(f.rows.Row(i), want[i]...)
		}
	}
}
