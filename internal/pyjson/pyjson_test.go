package pyjson_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/vkattn/vkattn/internal/pyjson"
)

const sample = `{"limits": [-Infinity, -1, Infinity], "loss": NaN, "size": 3, "text": "é \\\" NaN \\", "last": NaN}`

func TestNonFiniteNumbersInUnusedKeys(t *testing.T) {
	little, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)
	require.NoError(t, err)
	big, err := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(sample)
	require.NoError(t, err)
	for _, text := range []string{sample, "\ufeff" + sample, little, big} {
		var got struct {
			Size int
			Text string
		}
		require.NoError(t, pyjson.Unmarshal([]byte(text), &got))
		assert.Equal(t, 3, got.Size)
		assert.Equal(t, `é \" NaN \`, got.Text)
	}
}

func TestNonFiniteNumberIsNoValue(t *testing.T) {
	for _, value := range []any{new(float64), new(int), new(string)} {
		var mistyped *json.UnmarshalTypeError
		assert.ErrorAs(t, pyjson.Unmarshal([]byte("-Infinity"), value), &mistyped)
	}
}

func TestSyntaxErrorsGiveTheirLine(t *testing.T) {
	for text, line := range map[string]string{
		"":                            "line 1: ",
		"{\r\n\"a\": NaN,\r\n}":       "line 3: ",
		"{\n\"a\": \"b\nc\"}":         "line 2: ",
		"[NaN,\nNaN,\nNaN,\n-NaN,\n]": "line 4: ",
		"{\nNaN: 1}":                  "line 2: ",
	} {
		var syntax *json.SyntaxError
		err := pyjson.Unmarshal([]byte(text), new(any))
		require.ErrorAs(t, err, &syntax, text)
		assert.ErrorContains(t, err, line, text)
	}
}

func FuzzStandardJSONIsUnchanged(f *testing.F) {
	f.Add([]byte(sample))
	f.Add([]byte(`{"NaN": ["-Infinity", -1e3, "\\", "\"NaN"]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var want, got any
		err := pyjson.Unmarshal(data, &got)
		if json.Unmarshal(data, &want) == nil {
			require.NoError(t, err)
			require.Equal(t, want, got)
		}
	})
}
