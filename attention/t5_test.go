package attention_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/reference"
	"github.com/vkattn/vkattn/internal/safetensors"
)

// A guardedView is a tensor inside a larger one of random bytes.
type guardedView struct {
	*engine.Tensor
	whole      *engine.Tensor
	before     []byte // of whole
	start, end int    // of the view, in bytes
}

func newGuardedView(t *testing.T, dev *engine.Device, noise *rand.ChaCha8, dtype engine.DType, lead int, shape ...int) guardedView {
	t.Helper()
	elements := 1
	for _, size := range shape {
		elements *= size
	}
	g := guardedView{whole: enginetest.Tensor(t, dev, dtype, nil, lead+elements+9)}
	g.start, g.end = lead*dtype.Size(), (lead+elements)*dtype.Size()
	g.before = make([]byte, g.whole.Bytes())
	_, _ = noise.Read(g.before)
	require.NoError(t, g.whole.Upload(t.Context(), g.before))
	flat, err := g.whole.Slice(lead, lead+elements)
	require.NoError(t, err)
	g.Tensor, err = flat.Reshape(shape...)
	require.NoError(t, err)
	return g
}

func (g guardedView) initial() []byte { return g.before[g.start:g.end] }

// current returns the view's bytes, and requires that those around it are unchanged.
func (g guardedView) current(t *testing.T) []byte {
	t.Helper()
	now := make([]byte, len(g.before))
	require.NoError(t, g.whole.Download(t.Context(), now))
	require.Equal(t, g.before[:g.start], now[:g.start], "bytes before the view")
	require.Equal(t, g.before[g.end:], now[g.end:], "bytes after the view")
	return now[g.start:g.end]
}

type splitForm int

const (
	plainSplit splitForm = iota
	concatSplit
	inPlaceSplit
)

type splitCase struct {
	form                      splitForm
	dtype                     engine.DType
	batch, heads, tokens, dim int
	past, spare               int    // rows of k and v before and after the new ones
	leads                     [6]int // elements before qkv, q, k, v, pastK and pastV
}

// check runs the case on random bits, NaNs among them, and returns its number of dispatches.
func (c splitCase) check(t *testing.T, dev *engine.Device) int64 {
	t.Helper()
	noise := rand.NewChaCha8([32]byte{5})
	heads := func(lead, rows int) guardedView {
		return newGuardedView(t, dev, noise, c.dtype, lead, c.batch, c.heads, rows, c.dim)
	}
	qkv := newGuardedView(t, dev, noise, c.dtype, c.leads[0], c.batch, c.tokens, 3*c.heads*c.dim)
	rows := c.past + c.tokens + c.spare
	q, k, v := heads(c.leads[1], c.tokens), heads(c.leads[2], rows), heads(c.leads[3], rows)
	layout := reference.Layout{Batch: c.batch, Heads: c.heads, Dim: c.dim * c.dtype.Size()}
	wantQ, wantK, wantV := reference.SplitQKV(layout, qkv.initial())

	record := func(rec *engine.Recording) { attention.SplitQKV(rec, qkv.Tensor, q.Tensor, k.Tensor, v.Tensor) }
	switch c.form {
	case plainSplit:
	case concatSplit:
		pastK, pastV := heads(c.leads[4], c.past), heads(c.leads[5], c.past)
		wantK, wantV = reference.ConcatHeads(layout, pastK.initial(), wantK), reference.ConcatHeads(layout, pastV.initial(), wantV)
		record = func(rec *engine.Recording) {
			attention.SplitQKVConcat(rec, qkv.Tensor, pastK.Tensor, pastV.Tensor, q.Tensor, k.Tensor, v.Tensor)
		}
	case inPlaceSplit:
		wantK, wantV = reference.PlaceHeads(layout, k.initial(), wantK, c.past), reference.PlaceHeads(layout, v.initial(), wantV, c.past)
		record = func(rec *engine.Recording) {
			attention.SplitQKVInto(rec, qkv.Tensor, q.Tensor, k.Tensor, v.Tensor, c.past)
		}
	}
	before := dev.Stats().Dispatches
	enginetest.Run(t, dev, record)
	dispatches := dev.Stats().Dispatches - before

	require.True(t, bytes.Equal(wantQ, q.current(t)), "q of %+v", c)
	require.True(t, bytes.Equal(wantK, k.current(t)), "k of %+v", c)
	require.True(t, bytes.Equal(wantV, v.current(t)), "v of %+v", c)
	require.True(t, bytes.Equal(qkv.initial(), qkv.current(t)), "qkv of %+v", c)
	return dispatches
}

func TestSplitQKVMatchesVectors(t *testing.T) {
	file, err := safetensors.Open("testdata/t5_split.safetensors")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, file.Close()) })
	for i := range 4 {
		t.Run(fmt.Sprint("case", i), func(t *testing.T) {
			dev, prefix := enginetest.Device(t), fmt.Sprintf("case%d.", i)
			data, tensors := map[string][]byte{}, map[string]*engine.Tensor{}
			for _, name := range []string{"qkv", "past_key", "past_value", "q", "k", "v"} {
				if !file.Has(prefix + name) {
					continue
				}
				stored, err := file.Tensor(prefix + name)
				require.NoError(t, err)
				dtype, err := engine.ParseDType(string(stored.Type()))
				require.NoError(t, err)
				data[name], err = stored.Bytes()
				require.NoError(t, err)
				tensors[name] = enginetest.Tensor(t, dev, dtype, nil, stored.Shape()...)
			}
			upload := func(name string) *engine.Tensor {
				require.NoError(t, tensors[name].Upload(t.Context(), data[name]))
				return tensors[name]
			}
			q, k, v := tensors["q"], tensors["k"], tensors["v"]
			layout := reference.Layout{Batch: q.Dim(0), Heads: q.Dim(1), Dim: q.Dim(3) * q.Type().Size()}
			refQ, refK, refV := reference.SplitQKV(layout, data["qkv"])
			enginetest.Run(t, dev, func(rec *engine.Recording) {
				if tensors["past_key"] == nil {
					attention.SplitQKV(rec, upload("qkv"), q, k, v)
					return
				}
				attention.SplitQKVConcat(rec, upload("qkv"), upload("past_key"), upload("past_value"), q, k, v)
				refK, refV = reference.ConcatHeads(layout, data["past_key"], refK), reference.ConcatHeads(layout, data["past_value"], refV)
			})
			for name, ref := range map[string][]byte{"q": refQ, "k": refK, "v": refV} {
				got := make([]byte, tensors[name].Bytes())
				require.NoError(t, tensors[name].Download(t.Context(), got))
				require.Equal(t, data[name], got, "the kernel's %s", name)
				require.Equal(t, data[name], ref, "the reference's %s", name)
			}
		})
	}
}

func TestSplitQKVMatchesReference(t *testing.T) {
	cases := rapid.Custom(func(t *rapid.T) splitCase {
		c := splitCase{
			form:  rapid.SampledFrom([]splitForm{plainSplit, concatSplit, inPlaceSplit}).Draw(t, "form"),
			dtype: rapid.SampledFrom([]engine.DType{engine.F16, engine.BF16, engine.F32}).Draw(t, "type"),
			batch: rapid.IntRange(1, 3).Draw(t, "batch"), tokens: rapid.IntRange(0, 20).Draw(t, "tokens"),
			heads: rapid.SampledFrom([]int{3, 1}).Draw(t, "heads"), dim: rapid.SampledFrom([]int{24, 7, 6, 1}).Draw(t, "dim"),
		}
		if c.form != plainSplit {
			c.past = rapid.IntRange(0, 9).Draw(t, "past")
		}
		if c.form == inPlaceSplit {
			c.spare = rapid.IntRange(0, 3).Draw(t, "spare")
		}
		step := rapid.SampledFrom([]int{8, 1, 2}).Draw(t, "alignment")
		for i := range c.leads {
			c.leads[i] = step * rapid.IntRange(0, 40).Draw(t, "lead")
		}
		return c
	})
	dev := enginetest.Device(t)
	for seed := range 150 {
		cases.Example(seed).check(t, dev)
	}
}

func TestSplitQKVIsCutToDeviceLimits(t *testing.T) {
	patient := engine.Options{Baseline: true, WorkBudget: time.Hour}
	for name, test := range map[string]struct {
		options engine.Options
		splitCase
	}{
		"work budget":         {engine.Options{WorkBudget: time.Microsecond}, splitCase{form: concatSplit, dtype: engine.F16, batch: 3, heads: 3, tokens: 101, dim: 7, past: 150}},
		"batch past the grid": {patient, splitCase{dtype: engine.F16, batch: 65537, heads: 1, tokens: 1, dim: 8}},
		"rows past the grid":  {patient, splitCase{dtype: engine.F32, batch: 1, heads: 1, tokens: 65536*64/3 + 1, dim: 3}},
		"qkv past a binding":  {patient, splitCase{dtype: engine.F32, batch: 1, heads: 2, tokens: 43701, dim: 128}},
		"heads a binding apart": {patient, splitCase{
			form: inPlaceSplit, dtype: engine.F32, batch: 1, heads: 16, tokens: 2, dim: 128, past: 17000, spare: 500,
		}},
	} {
		t.Run(name, func(t *testing.T) {
			uncut := int64(1)
			if test.form == concatSplit {
				uncut = 3
			}
			require.Greater(t, test.check(t, enginetest.Open(t, test.options)), uncut)
		})
	}
}

func TestSplitQKVRefusesBadArguments(t *testing.T) {
	dev := enginetest.Device(t)
	f16 := func(shape ...int) *engine.Tensor { return enginetest.Tensor(t, dev, engine.F16, nil, shape...) }
	rows := func(n int) *engine.Tensor { return f16(2, 3, n, 4) }
	qkv, q, k, v, longK, longV := f16(2, 5, 36), rows(5), rows(5), rows(5), rows(7), rows(7)
	split := func(qkv, q, k, v *engine.Tensor) func(*engine.Recording) {
		return func(rec *engine.Recording) { attention.SplitQKV(rec, qkv, q, k, v) }
	}
	concat := func(pastK, pastV *engine.Tensor) func(*engine.Recording) {
		return func(rec *engine.Recording) { attention.SplitQKVConcat(rec, qkv, pastK, pastV, q, longK, longV) }
	}
	into := func(v *engine.Tensor, position int) func(*engine.Recording) {
		return func(rec *engine.Recording) { attention.SplitQKVInto(rec, qkv, q, longK, v, position) }
	}
	for message, record := range map[string]func(*engine.Recording){
		"qkv is missing":                           split(nil, q, k, v),
		"q is missing":                             split(qkv, nil, k, v),
		"v is missing":                             split(qkv, q, k, nil),
		"want f32, f16 or bf16":                    split(enginetest.Tensor(t, dev, engine.E4M3, nil, 2, 5, 36), q, k, v),
		"want shape [batch, heads, tokens, dim]":   split(qkv, f16(2, 5, 12), k, v),
		"qkv is f16[2 5 35], want f16[2 5 36]":     split(f16(2, 5, 35), q, k, v),
		"k is f16[2 3 7 4], want f16[2 3 5 4]":     split(qkv, q, longK, v),
		"v is bf16[2 3 5 4], want f16[2 3 5 4]":    split(qkv, q, k, enginetest.Tensor(t, dev, engine.BF16, nil, 2, 3, 5, 4)),
		"must not share memory":                    split(qkv, q, k, k),
		"pastK is missing":                         concat(nil, rows(2)),
		"pastK is f16[1 3 2 4], want f16[2 3 2 4]": concat(f16(1, 3, 2, 4), rows(2)),
		"pastV is f16[2 3 1 4], want f16[2 3 2 4]": concat(rows(2), rows(1)),
		"k is f16[2 3 7 4], want f16[2 3 8 4]":     concat(rows(3), rows(3)),
		"pastK shares memory":                      concat(longK, longV),
		"v is f16[2 3 5 4], want f16[2 3 7 4]":     into(v, 0),
		"5 rows at position 3 do not fit":          into(longV, 3),
		"position -1":                              into(longV, -1),
	} {
		requireFailedRecording(t, dev, record, engine.ErrInvalid, message)
	}
	foreign := enginetest.Tensor(t, enginetest.Open(t, engine.Options{}), engine.F16, nil, 2, 3, 5, 4)
	requireFailedRecording(t, dev, split(qkv, q, foreign, v), engine.ErrWrongDevice, ": k")
	require.NoError(t, v.Close())
	requireFailedRecording(t, dev, split(qkv, q, k, v), engine.ErrClosed, "")
}

func requireFailedRecording(t *testing.T, dev *engine.Device, record func(*engine.Recording), want error, message string) {
	t.Helper()
	rec := dev.Record()
	defer func() { require.NoError(t, rec.Close()) }()
	record(rec)
	err := rec.Submit(t.Context())
	require.ErrorIs(t, err, want, message)
	require.ErrorContains(t, err, message)
}
