package template

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/ardanlabs/jinja"
)

// Text returns a string as a value.
func Text(text string) Value { return jinja.NewString(text) }

// ValueOf returns what Python would read from the JSON of v. Objects keep the order of their keys.
func ValueOf(v any) (value Value, err error) {
	data, err := json.Marshal(v)
	if err != nil {
		return value, err
	}
	defer catch(&err, new(int))
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return readValue(decoder, 0), nil
}

func readToken(decoder *json.Decoder) json.Token {
	token, err := decoder.Token()
	if err != nil {
		fail("%w", err)
	}
	return token
}

func readValue(decoder *json.Decoder, depth int) Value {
	checkDepth(depth, "values")
	token := readToken(decoder)
	switch token {
	case json.Delim('['):
		var items []Value
		for decoder.More() {
			items = append(items, readValue(decoder, depth+1))
		}
		readToken(decoder)
		return jinja.NewList(items)
	case json.Delim('{'):
		dict := jinja.NewDict()
		for decoder.More() {
			key := fmt.Sprint(readToken(decoder))
			dict.AsDict().Set(key, readValue(decoder, depth+1))
		}
		readToken(decoder)
		return dict
	}
	digits, isNumber := token.(json.Number)
	if !isNumber {
		return jinja.FromGoValue(token)
	}
	if strings.ContainsAny(string(digits), ".eE") {
		x, _ := strconv.ParseFloat(string(digits), 64) // out of range it is infinite, as in Python
		return jinja.NewFloat(x)
	}
	n, err := digits.Int64()
	if err != nil {
		return box(hugeType, jinja.NewString(string(digits)))
	}
	return jinja.NewInt(n)
}
