package attention_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/paged"
)

type config = attention.Config

func TestBadConfigs(t *testing.T) {
	rope := func(dim int) func(*config) {
		return func(c *config) { c.Position, c.RoPE.Dim = attention.RotateHalf, dim }
	}
	for want, change := range map[string]func(*config){
		"QHeads is 0":                           func(c *config) { c.QHeads = 0 },
		"HeadDim is 577, want 1 to 576":         func(c *config) { c.HeadDim = 577 },
		"ValueDim is -1":                        func(c *config) { c.ValueDim = -1 },
		"3 query heads are not a multiple of 2": func(c *config) { c.QHeads, c.KVHeads = 3, 2 },
		"want at most 128":                      func(c *config) { c.QHeads = 129 },
		"not e4m3":                              func(c *config) { c.InputType = engine.E4M3 },
		"MaxTokens is -1":                       func(c *config) { c.MaxTokens = -1 },
		"Scale is NaN":                          func(c *config) { c.Scale = nan },
		"Softcap is -1":                         func(c *config) { c.Softcap = -1 },
		"Window is -4, want 1 or more":          func(c *config) { c.Window = -4 },
		"WindowAhead is -1":                     func(c *config) { c.WindowAhead = -1 },
		"needs a Window":                        func(c *config) { c.Masking = attention.Local },
		"unknown Masking":                       func(c *config) { c.Masking = 9 },
		"unknown Position":                      func(c *config) { c.Position = 9 },
		"unknown Precision":                     func(c *config) { c.Precision = 9 },
		"rotary size is 3, want an even number": rope(3),
		"is 10, want an even number from 2 to":  rope(10),
		"unknown QueryTurn":                     func(c *config) { c.Position, c.RoPE.Queries = attention.RotateHalf, 9 },
		"RoPE is set":                           func(c *config) { c.RoPE.Theta = 5 },
		"1 ALiBi slopes":                        func(c *config) { c.Slopes = []float32{1} },
		"slope is not finite":                   func(c *config) { c.Slopes = []float32{1, nan} },
		"Relative.Buckets is 0":                 func(c *config) { c.Relative.MaxDistance = 9 },
		"MaxDistance is 4, want 17 to":          func(c *config) { c.Relative = attention.RelativeBias{Buckets: 32, MaxDistance: 4} },
	} {
		c := small
		change(&c)
		_, err := attention.New(enginetest.Device(t), c)
		assert.ErrorContains(t, err, want)
	}
}

func TestBadOptions(t *testing.T) {
	for want, options := range map[string]attention.Options{
		`unknown option "speed"`: {"speed": 11},
		"want a bool":            {"shuffles": 1},
		"want an int":            {"lanes": -1},
		"is 2.5, want an int":    {"decode_step": 2.5},
		"powers of two":          {"decode_step": 3},
		"at most 128 lanes":      {"lanes": 256},
		"teams within them":      {"prefill_team": 1024},
	} {
		_, err := attention.Instantiate(enginetest.Device(t), attention.Tuned, small, options)
		require.ErrorIs(t, err, engine.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
}

func TestConfigAndPathSurviveJSON(t *testing.T) {
	config := attention.Config{QHeads: 2, HeadDim: 8, Masking: attention.Local, Window: 3, Position: attention.RotateHalf, Precision: attention.Full}
	a, err := attention.New(enginetest.Device(t), config)
	require.NoError(t, err)
	type saved struct {
		Config attention.Config
		Path   attention.Path
	}
	text, err := json.Marshal(saved{config, a.Path()})
	require.NoError(t, err)
	assert.Contains(t, string(text), `"Masking":"local","Window":3,"Position":"rotate_half"`)

	var got saved
	require.NoError(t, json.Unmarshal(text, &got))
	assert.Equal(t, config, got.Config)
	again, err := attention.Instantiate(enginetest.Device(t), attention.Tuned, got.Config, got.Path.Options)
	require.NoError(t, err)
	assert.Equal(t, a.Path(), again.Path())

	require.ErrorIs(t, json.Unmarshal([]byte(`{"Precision": "double"}`), &got.Config), engine.ErrInvalid)
	_, err = json.Marshal(attention.Masking(9))
	require.ErrorIs(t, err, engine.ErrInvalid)
}

func TestOptionsThatTheDeviceLacks(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{Baseline: true})
	for _, name := range []string{"shuffles", "matrices", "addresses", "texels"} {
		_, err := attention.Instantiate(dev, attention.Tuned, small, attention.Options{name: true})
		require.ErrorIs(t, err, engine.ErrUnsupported)
		assert.ErrorContains(t, err, name)
	}
}

func TestFullPrecisionRefusesMatrices(t *testing.T) {
	full := small
	full.Precision = attention.Full
	_, err := attention.Instantiate(enginetest.Device(t), attention.Tuned, full, attention.Options{"matrices": true})
	require.ErrorIs(t, err, engine.ErrInvalid)
	assert.ErrorContains(t, err, "Precision Full")
}

func TestBadPlans(t *testing.T) {
	limited := small
	limited.MaxTokens, limited.MaxSequences = 10, 2
	attn, err := attention.New(enginetest.Device(t), limited)
	require.NoError(t, err)
	three := []paged.Entry{appended(4, 3)}
	tree := func(parents ...int) attention.PlanOption { return attention.Trees(attention.Tree{Parents: parents}) }
	for want, plan := range map[string]struct {
		sequences []paged.Entry
		option    attention.PlanOption
	}{
		"11 tokens in the step, and MaxTokens allows 10": {sequences: []paged.Entry{appended(0, 11)}},
		"3 sequences, and MaxSequences is 2":             {sequences: make([]paged.Entry, 3)},
		"negative count":                                 {sequences: []paged.Entry{{Seen: -1}}},
		"more than 268435456 tokens":                     {sequences: []paged.Entry{{Seen: 1 << 40}}},
		"want at most 4096":                              {three, attention.Splits(5000)},
		"capacity of -1":                                 {three, attention.Capacity(-1)},
		"has a cycle: 2 of its tokens":                   {three, tree(-1, 2, 1)},
		"has a cycle: 1 of its tokens":                   {three, tree(-1, 0, 2)},
		"parent 3, want -1 to 2":                         {three, tree(-1, 0, 3)},
		"one for each of 3 new tokens":                   {three, tree(-1)},
		"2 trees, want one for each of 1":                {three, attention.Trees(attention.Tree{}, attention.Tree{})},
		"position -1":                                    {three, attention.Trees(attention.Tree{Parents: []int{-1, 0, 1}, Positions: []int{0, -1, 2}})},
	} {
		_, err := attn.PlanLengths(plan.sequences, plan.option)
		assert.ErrorContains(t, err, want)
	}

	r := newRig(t, enginetest.Device(t), paged.Config{HeadDim: 16, Blocks: 1}, attention.Causal)
	batch, err := r.cache.Append(r.cache.NewSequence().Tokens(1))
	require.NoError(t, err)
	_, err = attn.Plan(batch)
	assert.ErrorContains(t, err, "keys of 16 and values of 16, but the config has 1, 8 and 8")
	batch.Abort()
	_, err = r.attn.Plan(batch)
	assert.ErrorContains(t, err, "an open batch")
}

func TestBadArgs(t *testing.T) {
	dev, other := enginetest.Device(t), enginetest.Open(t, engine.Options{})
	tensor := func(dtype engine.DType, shape ...int) *engine.Tensor {
		return enginetest.Tensor(t, dev, dtype, nil, shape...)
	}
	f32 := func(shape ...int) *engine.Tensor { return tensor(engine.F32, shape...) }
	closed := f32(3, 2, 8)
	require.NoError(t, closed.Close())
	cache, err := paged.New(dev, paged.Config{Layers: 2, KVHeads: 1, HeadDim: 8, Blocks: 1, Windows: []int{0, 4}})
	require.NoError(t, err)
	defer func() { assert.NoError(t, cache.Close()) }()
	foreign := newRig(t, dev, paged.Config{Blocks: 1}, attention.Causal).cache

	type args = attention.Args
	for want, change := range map[string]func(*config, *args){
		"Q is f32[3 3 8], want shape [3 2 8]":  func(_ *config, a *args) { a.Q = f32(3, 3, 8) },
		"Q is i32[3 2 8], want f32, f16 or":    func(_ *config, a *args) { a.Q = tensor(engine.I32, 3, 2, 8) },
		"want the padded shape [1 3 2 8]":      func(_ *config, a *args) { a.Q = f32(1, 2, 2, 8) },
		"K is missing":                         func(_ *config, a *args) { a.K = nil },
		"V is f32[2 8], want shape [3 1 8]":    func(_ *config, a *args) { a.V = f32(2, 8) },
		"Out is missing":                       func(_ *config, a *args) { a.Out = nil },
		"must not share memory":                func(_ *config, a *args) { a.Out = a.Q },
		"either QKV, or Q, K and V":            func(_ *config, a *args) { a.QKV = f32(3, 32) },
		"QKV is f32[3 31], want shape [3 4 8]": func(_ *config, a *args) { a.QKV, a.Q, a.K, a.V = f32(3, 31), nil, nil, nil },
		"the config asks for f16":              func(c *config, _ *args) { c.OutputType = engine.F16 },
		"want f32[3 2]":                        func(_ *config, a *args) { a.LSE = tensor(engine.F16, 3, 2) },
		"wrong device: Q":                      func(_ *config, a *args) { a.Q = enginetest.Tensor(t, other, engine.F32, nil, 3, 2, 8) },
		"use after Close":                      func(_ *config, a *args) { a.Q = closed },
		"set Layer":                            func(_ *config, a *args) { a.Layer = paged.Layer{} },
		"no layer 2":                           func(_ *config, a *args) { a.Layer = cache.Layer(2) },
		"from another cache":                   func(_ *config, a *args) { a.Layer = foreign.Layer(0) },
		"Config.Window must be 1 to 4":         func(_ *config, a *args) { a.Layer = cache.Layer(1) },
		"DenseStride is 2":                     func(_ *config, a *args) { a.DenseStride = 2 },
		"Mask is missing":                      func(c *config, _ *args) { c.Masking = attention.Asymmetric },
		"Mask is u8[3 2], want u8[3 3]":        func(c *config, a *args) { c.Masking, a.Mask = attention.NoMasking, tensor(engine.U8, 3, 2) },
		"Mask is f32[1 3], want u8[1 3]":       func(c *config, a *args) { c.Masking, a.Mask = attention.Symmetric, f32(1, 3) },
		"Bias is f32[3 3], want shape [2 3 3]": func(_ *config, a *args) { a.Bias = f32(3, 3) },
		"Bias is u8[2 3 3], want f32":          func(_ *config, a *args) { a.Bias = tensor(engine.U8, 2, 3, 3) },
		"Sinks is f32[3], want shape [2]":      func(_ *config, a *args) { a.Sinks = f32(3) },
		"Config.Relative is not":               func(_ *config, a *args) { a.RelativeBias = f32(4, 2) },
		"RelativeBias is missing":              func(c *config, _ *args) { c.Relative = attention.RelativeBias{Buckets: 4, MaxDistance: 9} },
		"does not rotate":                      func(_ *config, a *args) { a.InvFreqs = make([]float32, 4) },
		"3 inverse frequencies, want 4":        func(c *config, a *args) { c.Position, a.InvFreqs = attention.RotateHalf, make([]float32, 3) },
		"0 inverse frequencies, want 4":        func(c *config, _ *args) { c.Position, c.RoPE.TrainedFreqs = attention.RotateHalf, true },
		"inverse frequency 0 is NaN":           func(c *config, a *args) { c.Position, a.InvFreqs = attention.RotateHalf, repeat(nan, 4) },
	} {
		c, a := small, args{Layer: cache.Layer(0), Q: f32(3, 2, 8), K: f32(3, 8), V: f32(3, 8), Out: f32(3, 16)}
		change(&c, &a)
		attn, err := attention.New(dev, c)
		require.NoError(t, err)
		batch, err := cache.Append(cache.NewSequence().Tokens(3))
		require.NoError(t, err)
		plan, err := attn.Plan(batch)
		require.NoError(t, err)

		rec, before := dev.Record(), dev.Stats().Submissions
		attn.Forward(rec, plan, a)
		assert.ErrorContains(t, rec.Submit(t.Context()), want)
		assert.Equal(t, before, dev.Stats().Submissions, want)
		require.NoError(t, rec.Close())
		batch.Abort()
	}
}

func TestBadCachelessCalls(t *testing.T) {
	dev := enginetest.Device(t)
	attn, err := attention.New(dev, small)
	require.NoError(t, err)
	plan, err := attn.PlanLengths([]paged.Entry{appended(4, 1)})
	require.NoError(t, err)
	another, err := attention.New(dev, small)
	require.NoError(t, err)
	dense := enginetest.Tensor(t, dev, engine.F16, nil, 2, 1, 8, 1, 8)
	for want, forward := range map[string]func(*engine.Recording){
		"there is no cache":                   func(rec *engine.Recording) { attn.Forward(rec, plan, attention.Args{}) },
		"[2, at least 1, at least 9, 1, 8]":   func(rec *engine.Recording) { attn.Forward(rec, plan, attention.Args{Dense: dense, DenseStride: 2}) },
		"plan was not made by this Attention": func(rec *engine.Recording) { another.Forward(rec, plan, attention.Args{}) },
	} {
		rec := dev.Record()
		forward(rec)
		require.ErrorIs(t, rec.Err(), engine.ErrInvalid)
		assert.ErrorContains(t, rec.Err(), want)
		require.NoError(t, rec.Close())
	}
}

func TestClosedDevice(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{})
	attn, err := attention.New(dev, small)
	require.NoError(t, err)
	plan, err := attn.PlanLengths([]paged.Entry{appended(0, 1)})
	require.NoError(t, err)
	require.NoError(t, dev.Close())

	rec := dev.Record()
	attn.Forward(rec, plan, attention.Args{})
	require.ErrorIs(t, rec.Submit(t.Context()), engine.ErrClosed)
	_, err = attention.New(dev, small)
	require.ErrorIs(t, err, engine.ErrClosed)
}
