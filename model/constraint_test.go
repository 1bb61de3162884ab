package model_test

import (
	"math"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/model"
	"github.com/vkattn/vkattn/model/tokenizer"
)

// The ids of testdata/chat's special tokens.
const unknownToken, startOfTurn, endOfTurn = 0, 1, 2

// chatTokenizer fits the tiny models. It has lower-case letters, digits and JSON's punctuation.
func chatTokenizer(t testing.TB) *tokenizer.Tokenizer {
	t.Helper()
	words, err := tokenizer.Load("testdata/chat")
	require.NoError(t, err)
	return words
}

// chatGenerator is tiny for the model in dir, with a tokenizer.
func chatGenerator(t testing.TB, dir string, blocks int) *model.Generator {
	t.Helper()
	config := model.GeneratorConfig{CacheType: engine.F32, BlockSize: 4, Blocks: blocks, Tokenizer: chatTokenizer(t)}
	return newGenerator(t, load(t, enginetest.Device(t), dir), config)
}

// An answer is all that a stream gave.
type answer struct {
	text     string
	ids      []int32
	logProbs []float64
	finish   model.FinishReason
	err      error
}

func hear(s *model.Stream) (a answer) {
	for e, err := range s.Events() {
		a.err = err
		if err == nil {
			a.text, a.ids, a.logProbs, a.finish = a.text+e.Text, append(a.ids, e.Token), append(a.logProbs, e.LogProb), e.Finish
		}
	}
	return a
}

func validate(t require.TestingT, schema, text string) {
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(schema))
	require.NoError(t, err)
	compiler := jsonschema.NewCompiler()
	require.NoError(t, compiler.AddResource("mem:///schema", document))
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	require.NoError(t, err, text)
	require.NoError(t, compiler.MustCompile("mem:///schema").Validate(value), text)
}

// The grammar's own tests draw the schemas. These reach it through sampling on the device.
func TestConstrainedOutputValidatesUnderAnySeed(t *testing.T) {
	schemas := []string{
		`{"type": "object", "required": ["mood", "hp"], "additionalProperties": false, "properties": {
			"mood": {"enum": ["calm", "cross"]}, "say": {"type": "string", "minLength": 1, "maxLength": 5},
			"hp": {"type": "integer", "minimum": -5, "exclusiveMaximum": 120}}}`,
		`{"type": "array", "minItems": 1, "maxItems": 2, "items": {"anyOf": [{"$ref": "#/$defs/flag"}, {"const": {"a": []}}]},
			"$defs": {"flag": {"type": ["boolean", "null"]}}}`,
		`{"type": "number", "exclusiveMinimum": 0, "maximum": 1}`,
	}
	choices := []string{"yes", "no", "not yet"}
	g := chatGenerator(t, "testdata/tiny/llama", 0)
	constrained := rapid.Custom(func(t *rapid.T) model.Request {
		r := model.Request{
			Prompt: []int32{7, 8}, Chat: true, Seed: rapid.Uint64().Draw(t, "seed"), Temperature: float64(rapid.IntRange(0, 3).Draw(t, "temperature")),
			TopK: rapid.IntRange(0, 3).Draw(t, "top k"), StopTokens: []int32{rapid.Int32Range(0, 2).Draw(t, "stop")}, Choices: choices,
		}
		if i := rapid.IntRange(0, len(schemas)).Draw(t, "schema"); i < len(schemas) {
			r.Schema, r.Choices = []byte(schemas[i]), nil
		}
		return r
	})
	requests := rapid.SliceOfN(constrained, 48, 48).Example(1)
	streams, err := g.Submit(t.Context(), requests...)
	require.NoError(t, err)
	texts := map[string]bool{}
	for i, s := range streams {
		a := hear(s)
		require.NoError(t, a.err)
		require.Contains(t, []model.FinishReason{model.FinishEnd, model.FinishStop}, a.finish, a.text)
		if requests[i].Schema != nil {
			validate(t, string(requests[i].Schema), a.text)
		} else {
			assert.Contains(t, choices, a.text)
		}
		texts[a.text] = true
	}
	assert.Greater(t, len(texts), 12)
}

// SentencePiece drops a space at the start of a text, so there a choice may be spelled with one.
func TestChoicesWithSentencePiece(t *testing.T) {
	words, err := tokenizer.Load("tokenizer/testdata/t5")
	require.NoError(t, err)
	choices := []string{"a", " a", "the sea"}
	for _, name := range []string{"t5", "llama"} {
		m := load(t, enginetest.Device(t), "testdata/tiny/"+name)
		g := newGenerator(t, m, model.GeneratorConfig{CacheType: engine.F32, BlockSize: 4, Tokenizer: words})
		var requests []model.Request
		for seed := range uint64(16) {
			requests = append(requests, model.Request{Prompt: []int32{7, 8}, Choices: choices, Temperature: 100, Seed: seed})
		}
		streams, err := g.Submit(t.Context(), requests...)
		require.NoError(t, err)
		for _, s := range streams {
			a := hear(s)
			require.NoError(t, a.err)
			assert.Contains(t, choices, a.text, name)
		}
	}
}

func TestBadConstraints(t *testing.T) {
	g := chatGenerator(t, "testdata/tiny/llama", 0)
	deep := strings.Repeat(`{"items":`, 128) + "{}" + strings.Repeat("}", 128)
	for want, r := range map[string]model.Request{
		"nothing satisfies it":  {Schema: []byte(`{"type": "string", "enum": [1]}`)},
		"nested over 128":       {Schema: []byte(deep)},
		"unexpected end":        {Schema: []byte{}},
		"choices is empty":      {Choices: []string{}},
		"not both":              {Schema: []byte(`{}`), Choices: []string{"a"}},
		"takes no Schema":       {Choices: []string{"a"}, Beams: 2},
		"stop string could cut": {Choices: []string{"a"}, Stop: []string{"b"}},
	} {
		r.Prompt = []int32{7}
		_, err := g.Submit(t.Context(), r)
		assert.ErrorIs(t, err, engine.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
	err := model.CheckSchema([]byte(`{"pattern": "a"}`))
	assert.ErrorIs(t, err, model.ErrUnsupported)
	assert.ErrorContains(t, err, `keyword "pattern" at #`)

	letterA, _ := chatTokenizer(t).ID("a")
	streams, err := g.Submit(t.Context(),
		model.Request{Prompt: []int32{7}, Choices: []string{"aÉ"}},
		model.Request{Prompt: []int32{7}, Choices: []string{"a"}, LogitBias: map[int32]float32{letterA: float32(math.Inf(-1))}},
		model.Request{Prompt: []int32{7}, Choices: []string{"abc"}},
		model.Request{Prompt: []int32{7}, Choices: []string{"abc"}, MaxTokens: 2})
	require.NoError(t, err)
	unspelled := hear(streams[0]).err
	assert.ErrorIs(t, unspelled, model.ErrNoToken)
	assert.ErrorContains(t, unspelled, `"É"`)
	assert.ErrorIs(t, hear(streams[1]).err, model.ErrNoToken)
	assert.Equal(t, "abc", hear(streams[2]).text)
	assert.Equal(t, model.FinishLength, hear(streams[3]).finish)
}
