package grammar

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// spellings has every byte as the token of that id, and then tokens that cross JSON's boundaries.
var spellings = func() (all []string) {
	for b := range 256 {
		all = append(all, string([]byte{byte(b)}))
	}
	return append(all, "", "a", `{"`, `":`, `": "`, `",`, `", "`, `"}`, `"]`, `},{`, `]]`, `}}`, `[]`, `""`, `a"`, `ab`, `abc`, " the",
		"é", "日本", "\xe6\x97", "\xac\"", "😀", `\n`, `\"`, `\u`, `\ud83d`, `\ude00`, "true", "false", "null", "10", "007", "999", "0.", ".5", "-1", "e+",
		strings.Repeat("x", maxPlainLength), strings.Repeat("x", maxPlainLength+1))
}()

var vocabulary = NewVocabulary(spellings)

func compile(t require.TestingT, schema string) *Automaton {
	g, err := Schema([]byte(schema))
	require.NoError(t, err)
	return NewAutomaton(g, vocabulary)
}

func matches(a *Automaton, text string) bool {
	m := a.Start()
	for i := range len(text) {
		if !m.Accept(int32(text[i])) {
			return false
		}
	}
	return m.Complete()
}

// ramble draws allowed tokens until the text ends, with a growing taste for those that close things.
func ramble(t require.TestingT, a *Automaton, random *rand.Rand) (text string, finished bool) {
	m := a.Start()
	for step := range 400 {
		if m.Finished() || m.Complete() && random.IntN(3) == 0 {
			return text, true
		}
		mask, err := m.Allowed()
		require.NoError(t, err, "a dead end after %q", text)
		var allowed, closing []int32
		for id := range int32(len(spellings)) {
			trial := m
			if mask.Has(id) != trial.Accept(id) {
				require.Fail(t, "the mask is wrong", "for %q after %q", spellings[id], text)
			}
			if mask.Has(id) {
				allowed = append(allowed, id)
			}
			if mask.Has(id) && strings.ContainsAny(spellings[id], `"]},`) {
				closing = append(closing, id)
			}
		}
		if closing != nil && random.IntN(60) < step+10 {
			allowed = closing
		}
		id := allowed[random.IntN(len(allowed))]
		require.True(t, m.Accept(id))
		text += spellings[id]
	}
	return text, false
}

func validator(t require.TestingT, schema string) func(text string) error {
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(schema))
	require.NoError(t, err)
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(jsonschema.SchemeURLLoader{})
	require.NoError(t, compiler.AddResource("mem:///schema", document))
	compiled, err := compiler.Compile("mem:///schema")
	require.NoError(t, err)
	return func(text string) error {
		value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
		if err != nil {
			return err
		}
		return compiled.Validate(value)
	}
}

type object = map[string]any

var (
	someNumber = rapid.Map(rapid.SampledFrom(strings.Fields("0 1 -1 2 9 10 11 -10 99 100 255 0.5 -0.5 0.05 1.0 2.75 -3.125 1e3 1e-20 -1e20 9007199254740993")),
		func(s string) any { return json.Number(s) })
	someName     = rapid.SampledFrom([]string{"a", "ab", "b", "", `q"\`, "日本"})
	someType     = rapid.SampledFrom([]string{"null", "boolean", "integer", "number", "string", "array", "object"})
	someConstant = rapid.OneOf(someNumber, someName.AsAny(),
		rapid.SampledFrom([]any{nil, true, false, []any{}, []any{1, "a"}, object{}, object{"a": 1, "b": []any{nil}}}))
)

// drawSchema mixes all the supported keywords. A reference is drawn only inside an object or an array.
func drawSchema(t *rapid.T, depth int, inside bool) any {
	if rapid.IntRange(0, 19).Draw(t, "boolean") == 19 {
		return rapid.Bool().Draw(t, "allows")
	}
	s := object{}
	count := func() any { return rapid.IntRange(0, 4).Draw(t, "count") }
	number := func() any { return someNumber.Draw(t, "number") }
	child := func() any { return drawSchema(t, depth-1, true) }
	list := func(inside bool) (schemas []any) {
		for range rapid.IntRange(1, 3).Draw(t, "length") {
			schemas = append(schemas, drawSchema(t, depth-1, inside))
		}
		return schemas
	}
	maybe := func(oneIn int, keyword string, value func() any) {
		if rapid.IntRange(1, oneIn).Draw(t, keyword) == oneIn {
			s[keyword] = value()
		}
	}
	kinds := rapid.SliceOfNDistinct(someType, 1, 2, rapid.ID).Draw(t, "types")
	if depth > 0 && rapid.Bool().Draw(t, "container") {
		kinds = []string{rapid.SampledFrom([]string{"object", "array"}).Draw(t, "type")}
	}
	maybe(2, "type", func() any { return kinds })
	maybe(8, "const", func() any { return someConstant.Draw(t, "const") })
	maybe(6, "enum", func() any { return rapid.SliceOfN(someConstant, 1, 6).Draw(t, "enum") })
	if inside {
		maybe(6, "$ref", func() any { return rapid.SampledFrom([]string{"#", "#/$defs/a~1b"}).Draw(t, "ref") })
	}
	if depth > 0 {
		maybe(4, "anyOf", func() any { return list(inside) })
		maybe(8, "allOf", func() any { return list(inside) })
	}
	for _, kind := range kinds {
		switch {
		case kind == "string":
			maybe(2, "minLength", count)
			maybe(2, "maxLength", count)
		case kind == "integer" || kind == "number":
			for _, keyword := range []string{"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"} {
				maybe(3, keyword, number)
			}
		case kind == "array" && depth > 0:
			maybe(2, "items", child)
			maybe(3, "prefixItems", func() any { return list(true) })
			maybe(2, "minItems", count)
			maybe(2, "maxItems", count)
		case kind == "object" && depth > 0:
			properties := object{}
			for _, name := range rapid.SliceOfN(someName, 0, 3).Draw(t, "names") {
				properties[name] = child()
			}
			s["properties"] = properties
			maybe(2, "required", func() any { return rapid.SliceOfNDistinct(someName, 1, 2, rapid.ID).Draw(t, "names") })
			maybe(3, "additionalProperties", child)
		}
	}
	return s
}

func TestEveryFinishedTextValidates(t *testing.T) {
	schemas, finished := 0, 0
	rapid.Check(t, func(t *rapid.T) {
		schemas++
		data, err := json.Marshal(object{"allOf": []any{drawSchema(t, 2, false)}, "$defs": object{"a/b": drawSchema(t, 1, false)}})
		require.NoError(t, err)
		g, err := Schema(data)
		if err != nil {
			require.Regexp(t, "nothing satisfies it|refers to itself|too complex", err)
			return
		}
		a, validate := NewAutomaton(g, vocabulary), validator(t, string(data))
		a.budget = rapid.SampledFrom([]int{maxAutomatonBytes, 100_000}).Draw(t, "budget")
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		for range 10 {
			text, done := ramble(t, a, random)
			if done {
				finished++
				require.True(t, utf8.ValidString(text), "%q", text)
				require.NoError(t, validate(text), "%s\n%s", data, text)
			}
		}
	})
	assert.Greater(t, finished, 2*schemas)
}

// Soundness alone would be met by a grammar of one text.
func TestNumbersMatchExactlyWhenValid(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		number := rapid.StringMatching(`-?(0|[1-9][0-9]{0,2})(\.[0-9]{0,2}[1-9])?`).Filter(func(s string) bool { return s != "-0" })
		schema := object{"type": rapid.SampledFrom([]string{"integer", "number"}).Draw(t, "type")}
		texts := rapid.SliceOfN(number, 30, 30).Draw(t, "texts")
		for i, keyword := range []string{"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"} {
			if rapid.Bool().Draw(t, keyword) {
				schema[keyword] = json.Number(texts[i])
			}
		}
		data, err := json.Marshal(schema)
		require.NoError(t, err)
		g, err := Schema(data)
		validate := validator(t, string(data))
		for _, text := range texts {
			require.Equal(t, validate(text) == nil, err == nil && matches(NewAutomaton(g, vocabulary), text), "%s\n%s", data, text)
		}
	})
}

func TestTextsOfSchemas(t *testing.T) {
	for _, c := range []struct{ schema, yes, no string }{
		{`{}`, `null|{"a": [1, -2.5e-3, "x"], "b":{}}| true`, `|{a}|[1,]|01|1.|-0|  1|[1 ]|1234567890123456`},
		{"\uFEFF{\r\n\"type\": \"boolean\", \"title\": \"t\", \"x-note\": 1}\r\n", `true|false`, `null`},
		{`{"minLength": 2, "maxLength": 2}`, `"ab"|"日😀"|"\ud83d\ude00\n"|"\u00e9\""`, "7|\"a\"|\"abc\"|\"\\ud83da\"|\"a\n\"|\"a\xff\"|\"a\xed\xa0\x80\""},
		{`{"properties": {"z": {}, "a": {}, "m": {}}, "required": ["a"]}`, `{"a":1}|{"z":1,"a":2}|{"z":1, "a":2, "m":3}`, `{}|{"a":1,"z":2}|{,"a":1}|{"a":1,"x":2}`},
		{`{"additionalProperties": {"type": "integer"}}`, `{}|{"x":1,"y":2}`, `{"x":1.5}`},
		{`{"prefixItems": [{"const": 1.0}], "items": {"type": "null"}, "maxItems": 3}`, `[]|[1]|[1,null,null]`, `[null]|[1,null,null,null]`},
		{`{"type": "string", "maxLength": 2, "enum": ["a", "abc", 1, "<"]}`, `"a"|"<"`, `"abc"|1`},
		{`{"properties": {"next": {"$ref": "#"}, "never": false}}`, `{}|{"next":{"next":{}}}`, `{"never":1}`},
		{`{"exclusiveMaximum": 1000000}`, `999999.999`, `999999.999999999999999`},
		{`{"type": "integer", "minimum": 1e20}`, `100000000000000000000`, `99999999999999999999`},
	} {
		a := compile(t, c.schema)
		for text := range strings.SplitSeq(c.yes, "|") {
			assert.True(t, matches(a, text), "%s lacks %q", c.schema, text)
		}
		for text := range strings.SplitSeq(c.no, "|") {
			assert.False(t, matches(a, text), "%s has %q", c.schema, text)
		}
	}
}

func TestBadSchemas(t *testing.T) {
	var chain, product []string
	for i := range MaxDepth {
		chain = append(chain, fmt.Sprintf(`"%d": {"$ref": "#/$defs/%d"}`, i, i+1))
		product = append(product, `{"anyOf": [{}, {}]}`)
	}
	for schema, want := range map[string]string{
		``:                "line 1: unexpected end",
		"{\n\"type\":\n}": "line 3: invalid character",
		`{} {}`:           "after top-level value",
		"\xff\xfe{\x00":   "not UTF-8",
		`[]`:              "# is not a schema",

		`{"type": "str"}`:                   `#/type is "str", want null`,
		`{"type": "null", "type": "array"}`: "#/type is given twice",
		`{"minLength": -1}`:                 "#/minLength is -1, want a whole number",
		`{"exclusiveMinimum": true}`:        "#/exclusiveMinimum is not a number",
		`{"maximum": 1e999999999}`:          "outside the range of a float64",
		`{"required": true}`:                "#/required is not a list",
		`{"$ref": "#/$defs/gone"}`:          `points at "#/$defs/gone", which is not there`,
		`{"anyOf": [{"$ref": "#"}]}`:        "# refers to itself",

		`false`:        "nothing satisfies it: # leaves no type",
		`{"enum": []}`: "nothing satisfies it: # has an empty enum",
		`{"type": "integer", "exclusiveMinimum": 1, "exclusiveMaximum": 2}`:          "nothing satisfies it: no number",
		`{"properties": {"a": {"minLength": 3, "maxLength": 2}}, "required": ["a"]}`: "minLength 3 is above maxLength 2 at #/properties/a",
		`{"required": ["a"], "additionalProperties": false}`:                         "#/additionalProperties leaves no type",
		`{"properties": {"a": {"$ref": "#"}}, "required": ["a"]}`:                    "must contain itself without end",

		strings.Repeat(`{"items":`, MaxDepth) + "{}" + strings.Repeat("}", MaxDepth):      "nested over 128 levels",
		`{"$ref": "#/$defs/0", "$defs": {` + strings.Join(chain, ",") + `, "128": true}}`: "nested over 128 levels",
		strings.Repeat("[", 100_000):                         "nested over 128 levels",
		`{"allOf": [` + strings.Join(product, ",") + `]}`:    "too complex",
		`{"title": "` + strings.Repeat("x", MaxBytes) + `"}`: "over 1048576 bytes",
	} {
		_, err := Schema([]byte(schema))
		assert.ErrorContains(t, err, want, "%.80s", schema)
		assert.NotErrorIs(t, err, ErrUnsupported)
	}
}

func TestUnsupportedKeywordsAreNamed(t *testing.T) {
	for _, member := range []string{
		`"pattern": "a"`, `"format": "date"`, `"oneOf": [{}]`, `"not": {}`, `"multipleOf": 2`, `"uniqueItems": true`,
		`"items": [{}]`, `"$ref": "other.json"`, `"$id": "inner"`, `"maxlength": 3`,
	} {
		_, err := Schema([]byte(`{"properties": {"a": {` + member + `}}}`))
		keyword, _, _ := strings.Cut(member, ":")
		assert.ErrorIs(t, err, ErrUnsupported)
		assert.ErrorContains(t, err, keyword)
		assert.ErrorContains(t, err, "at #/properties/a")
	}
}

func TestReadingsDoNotDoubleWithNesting(t *testing.T) {
	a := compile(t, `{"anyOf": [{"type": "null"},
		{"type": "array", "prefixItems": [{"$ref": "#"}, {"const": "+"}]},
		{"type": "array", "prefixItems": [{"$ref": "#"}, {"const": "-"}]}]}`)
	const depth = 200
	assert.True(t, matches(a, strings.Repeat("[", depth)+"null"+strings.Repeat(`,"+"],"-"]`, depth/2)))
	assert.Less(t, len(a.states.stacks), 500*depth)
}

func TestMemoryStaysWithinTheBudget(t *testing.T) {
	a := compile(t, `{"maxLength": 3000}`)
	a.budget = 1 << 20
	m := a.Start()
	require.True(t, m.Accept('"'))
	for range 3000 {
		_, err := m.Allowed()
		require.NoError(t, err)
		require.True(t, m.Accept('a'))
		require.Less(t, a.states.bytes, 2*a.budget)
	}
	assert.False(t, m.Accept('a'))
	assert.True(t, m.Accept('"') && m.Finished())
}

func TestChoices(t *testing.T) {
	choices := []string{"a", "abc", " the end", "日本"}
	g, err := Choices(choices, false)
	require.NoError(t, err)
	a, random := NewAutomaton(g, vocabulary), rand.New(rand.NewPCG(1, 2))
	var texts []string
	for range 100 {
		text, _ := ramble(t, a, random)
		texts = append(texts, text)
	}
	slices.Sort(texts)
	assert.ElementsMatch(t, choices, slices.Compact(texts))

	for _, bad := range [][]string{nil, {"a", ""}, {"\xff"}} {
		_, err = Choices(bad, false)
		assert.ErrorContains(t, err, "choice")
	}
	m := NewAutomaton(g, NewVocabulary([]string{"x"})).Start()
	_, err = m.Allowed()
	assert.ErrorIs(t, err, ErrNoToken)
}

func FuzzSchema(f *testing.F) {
	f.Add(`{"properties": {"a": {"$ref": "#"}, "b": {"enum": [1.5, "x", [null]]}}, "required": ["b"]}`)
	f.Add(`{"anyOf": [{"minimum": -2, "exclusiveMaximum": 1e2}, {"items": {"maxLength": 2}, "minItems": 1}]}`)
	f.Fuzz(func(t *testing.T, schema string) {
		g, err := Schema([]byte(schema))
		if err != nil {
			return
		}
		text, finished := ramble(t, NewAutomaton(g, vocabulary), rand.New(rand.NewPCG(1, 2)))
		assert.True(t, !finished || json.Valid([]byte(text)), "%q", text)
	})
}
