// Package hfconfig reads the values of a Hugging Face config.json, with errors
// that name the file and the key.
package hfconfig

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/vkattn/vkattn/internal/pyjson"
)

// MaxBytes is the size of the largest config.
const MaxBytes = 16 << 20

// The kinds of an [Error]. Package model exports them.
var (
	ErrFormat      = errors.New("model: invalid file")
	ErrUnsupported = errors.New("model: unsupported")
)

// An Error is what is wrong with a config.
type Error struct {
	Kind error
	Text string // starts with the config's name
}

func (e *Error) Error() string { return e.Kind.Error() + ": " + e.Text }
func (e *Error) Unwrap() error { return e.Kind }

// A Config is a JSON object. Its first error sticks and reads go on returning
// harmless values, so a reader checks [Config.Err] once, at its end.
type Config struct {
	name     string
	values   map[string]json.RawMessage
	defaults map[string]json.RawMessage
	err      *error // shared with the objects within it
}

// ReadFile returns as much of a file as [Parse] needs to take it or refuse it.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // it was only read
	return io.ReadAll(io.LimitReader(file, MaxBytes+1))
}

// Parse reads JSON as Python writes it. Errors call the config by its name.
func Parse(name string, data []byte) *Config {
	c := &Config{name: name, err: new(error)}
	if len(data) > MaxBytes {
		c.Malformed("over %d bytes: is it a config?", MaxBytes)
		return c
	}
	err := pyjson.Unmarshal(data, &c.values)
	if _, ok := errors.AsType[*json.SyntaxError](err); ok {
		c.Malformed("not JSON: %v", err)
	} else if err != nil || c.values == nil {
		c.Malformed("not a JSON object")
	}
	return c
}

// Of returns a config of Go values. One that JSON cannot hold, such as NaN, becomes
// text, and so fails only if it is read.
func Of(name string, values map[string]any) *Config {
	c := &Config{name: name, values: map[string]json.RawMessage{}, err: new(error)}
	for key, value := range values {
		text, err := json.Marshal(value)
		if err != nil {
			text, _ = json.Marshal(fmt.Sprint(value)) // a string always has JSON
		}
		c.values[key] = text
	}
	return c
}

// Name returns what errors call the config.
func (c *Config) Name() string { return c.name }

// Err returns the first [*Error] of the config or of an object within it.
func (c *Config) Err() error { return *c.err }

// Malformed records an [ErrFormat].
func (c *Config) Malformed(format string, args ...any) { c.fail(ErrFormat, format, args...) }

// Unsupported records an [ErrUnsupported].
func (c *Config) Unsupported(format string, args ...any) { c.fail(ErrUnsupported, format, args...) }

func (c *Config) fail(kind error, format string, args ...any) {
	if *c.err == nil {
		*c.err = &Error{kind, c.name + ": " + fmt.Sprintf(format, args...)}
	}
}

// SetDefaults gives values to absent keys, as a config class of transformers
// does. A key that is null stays null.
func (c *Config) SetDefaults(defaults map[string]any) {
	c.defaults = map[string]json.RawMessage{}
	for key, value := range defaults {
		text, err := json.Marshal(value)
		if err != nil {
			c.Malformed("the default of %s: %v", key, err)
		}
		c.defaults[key] = text
	}
}

// DefaultIfNull makes a key that is null count as absent.
func (c *Config) DefaultIfNull(key string) {
	if !c.Has(key) {
		delete(c.values, key)
	}
}

// Inherit takes the values that another config has written for these keys, in place of its own.
func (c *Config) Inherit(other *Config, keys ...string) {
	if c.values == nil {
		c.values = map[string]json.RawMessage{}
	}
	for _, key := range keys {
		if other.Written(key) && other.Has(key) {
			c.values[key] = other.values[key]
		}
	}
}

func (c *Config) value(key string) json.RawMessage {
	if c.Written(key) {
		return c.values[key]
	}
	return c.defaults[key]
}

// Keys returns the keys that are written, in order.
func (c *Config) Keys() []string { return slices.Sorted(maps.Keys(c.values)) }

// Written reports whether the file has key, even if it is null.
func (c *Config) Written(key string) bool { return c.values[key] != nil }

// Has reports whether key has a value other than null, written or by default.
func (c *Config) Has(key string) bool {
	value := c.value(key)
	return value != nil && string(value) != "null"
}

// Either chooses among keys that mean the same: the first with a value other than
// zero, a written one before a default, or else the first of all.
func (c *Config) Either(keys ...string) string {
	for _, written := range []bool{true, false} {
		for _, key := range keys {
			if c.Written(key) == written && c.Has(key) && string(c.value(key)) != "0" {
				return key
			}
		}
	}
	return keys[0]
}

// Get returns the value of key, or fallback if it has none.
func Get[T any](c *Config, key string, fallback T) T {
	if !c.Has(key) {
		return fallback
	}
	var value T
	if json.Unmarshal(c.value(key), &value) != nil {
		c.Malformed("%s is %.60s, want a value of type %T", key, c.text(key), value)
		return fallback
	}
	return value
}

// text returns a value on one line.
func (c *Config) text(key string) string {
	var line bytes.Buffer
	_ = json.Compact(&line, c.value(key)) // it has been parsed once
	return line.String()
}

// Object returns the object under key, which is empty if there is none.
func (c *Config) Object(key string) *Config {
	return &Config{name: c.name + ": " + key, values: Get[map[string]json.RawMessage](c, key, nil), err: c.err}
}

// Size returns a whole number from 1 to most. With a fallback of 0 it is required.
func (c *Config) Size(key string, fallback, most int) int {
	n := Get(c, key, fallback)
	switch {
	case n >= 1 && n <= most:
		return n
	case c.Has(key) || fallback != 0:
		c.Malformed("%s is %d, want 1 to %d", key, n, most)
	default:
		c.Malformed("%s is missing", key)
	}
	return 1
}

// Positive returns a number above zero. With a fallback of 0 it is required.
func (c *Config) Positive(key string, fallback float64) float64 {
	x := Get(c, key, fallback)
	if x <= 0 {
		c.Malformed("%s is missing or not above 0", key)
		return 1
	}
	return x
}

// Tokens reads null, one id or a list of ids.
func (c *Config) Tokens(key string) []int32 {
	if !c.Has(key) || c.value(key)[0] == '[' {
		return Get[[]int32](c, key, nil)
	}
	return []int32{Get[int32](c, key, 0)}
}

// InEffect returns the options that have a value whose JSON is not among the neutral ones.
func (c *Config) InEffect(neutral []string, options ...string) (set []string) {
	for _, key := range options {
		if c.Has(key) && !slices.Contains(neutral, c.text(key)) {
			set = append(set, key)
		}
	}
	return set
}

// Refuse fails if one of the options is [Config.InEffect].
func (c *Config) Refuse(neutral []string, options ...string) {
	for _, key := range c.InEffect(neutral, options...) {
		c.Unsupported("the option %s = %.80s would change the results, and is not implemented", key, c.text(key))
	}
}
