package template

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"
)

// Value is what a template's variable holds.
type Value = jinja.Value

// Python has types that the engine lacks. Such a value travels in a box: a dict with two entries that
// its list of keys omits. The byte \xff starts them, as it starts no text.
const (
	boxType    = "\xfftype"
	boxContent = "\xffcontent"

	// otherKey starts a dict's key that is not text. The key's repr follows.
	otherKey = "\xff="
)

// The boxed types, and what they hold. Ranges and the views of a dict hold a list too.
const (
	tupleType     = "tuple"       // a list
	generatorType = "generator"   // a list, which reading empties
	namespaceType = "Namespace"   // a dict
	markupType    = "Markup"      // text that escapes what is added to it; the filter safe makes it
	hugeType      = "huge number" // the digits of an integer beyond 64 bits, which can only be printed
)

func box(name string, content Value) Value {
	v := jinja.NewDict()
	d := v.AsDict()
	d.Data[boxType], d.Data[boxContent] = jinja.NewString(name), content
	if content.IsTruthy() || name == generatorType || name == namespaceType {
		d.Keys = []string{boxType} // the engine takes a dict with keys as true
	}
	return v
}

// unbox returns what a box holds, and any other value as it is.
func unbox(v Value) Value {
	if v.IsDict() && v.AsDict().Has(boxType) {
		return v.AsDict().Data[boxContent]
	}
	return v
}

func tuple(items ...Value) Value    { return box(tupleType, jinja.NewList(items)) }
func generator(items []Value) Value { return box(generatorType, jinja.NewList(items)) }
func integer(n int) Value           { return jinja.NewInt(int64(n)) }

// typeOf returns Python's name for a value's type.
func typeOf(v Value) string {
	switch {
	case v.IsString():
		return "str"
	case v.IsList():
		return "list"
	case v.IsDict() && v.AsDict().Has(boxType):
		return v.AsDict().Data[boxType].AsString()
	case v.IsDict():
		return "dict"
	case v.IsInt():
		return "int"
	case v.IsFloat():
		return "float"
	case v.IsBool():
		return "bool"
	case v.IsNone():
		return "None"
	case v.IsCallable():
		return "function"
	}
	return "an undefined value"
}

func isText(v Value) bool   { return v.IsString() || typeOf(v) == markupType }
func isDict(v Value) bool   { return typeOf(v) == "dict" }
func isWhole(v Value) bool  { return v.IsInt() || v.IsBool() }
func isNumber(v Value) bool { return v.IsNumber() || v.IsBool() }

// isSequence reports whether v is a list that can be indexed.
func isSequence(v Value) bool { return v.IsList() || typeOf(v) == tupleType || typeOf(v) == "range" }

func toText(v Value) string {
	if !isText(v) {
		fail("expected text, not %s", typeOf(v))
	}
	return unbox(v).AsString()
}

// textLike returns text that is Markup if the original is.
func textLike(original Value, text string) Value {
	if typeOf(original) == markupType {
		return box(markupType, jinja.NewString(text))
	}
	return jinja.NewString(text)
}

// number returns an int or a float. A bool counts as an int.
func number(v Value) Value {
	switch {
	case v.IsBool() && v.AsBool():
		return integer(1)
	case v.IsBool():
		return integer(0)
	case !v.IsNumber():
		fail("expected a number, not %s", typeOf(v))
	}
	return v
}

func toInt(v Value) int {
	if !isWhole(v) {
		fail("expected an integer, not %s", typeOf(v))
	}
	return int(number(v).AsInt())
}

func toFloat(v Value) float64 {
	if v.IsFloat() {
		return v.AsFloat()
	}
	return float64(number(v).AsInt())
}

// storedKey returns the string under which a dict stores a key.
func (r *run) storedKey(key Value) string {
	switch {
	case isText(key):
		r.read(len(toText(key)))
		return toText(key)
	case isNumber(key) && toFloat(key) == math.Trunc(toFloat(key)):
		return otherKey + r.repr(parseInt(key, key, 10)) // true, 1 and 1.0 are one key
	case isNumber(key) || key.IsNone() || key.IsUndefined() || typeOf(key) == tupleType:
		return otherKey + r.repr(key)
	}
	fail("a %s cannot be a key", typeOf(key))
	return ""
}

// keyOf reverses storedKey, for the keys that a dict may hold.
func keyOf(stored string) Value {
	repr, isOther := strings.CutPrefix(stored, otherKey)
	n, err := strconv.ParseInt(repr, 10, 64)
	switch {
	case isOther && err == nil:
		return jinja.NewInt(n)
	case isOther && repr == "None":
		return jinja.None()
	}
	return jinja.NewString(stored)
}

// pairs returns a dict's keys and values as tuples.
func (r *run) pairs(v Value) []Value {
	if !isDict(v) {
		fail("expected a dict, not %s", typeOf(v))
	}
	d := v.AsDict()
	r.charge(d.Len(), boxBytes)
	pairs := make([]Value, d.Len())
	for i, key := range d.Keys {
		pairs[i] = tuple(keyOf(key), d.Data[key])
	}
	return pairs
}

func (r *run) dictOfPairs(pairs Value) Value {
	r.charge(1, boxBytes)
	d := jinja.NewDict()
	for _, pair := range r.iterate(pairs) {
		r.charge(2, itemBytes)
		parts := r.unpack(pair, 2)
		key := r.storedKey(parts[0])
		if key == boxType || typeOf(keyOf(key)) != typeOf(parts[0]) {
			fail("the key %.80s is not supported", r.repr(parts[0]))
		}
		d.AsDict().Set(key, parts[1])
	}
	return d
}

// copyItems returns v's items in a slice of the caller's own.
func (r *run) copyItems(v Value) []Value {
	items := r.iterate(v)
	r.charge(len(items), itemBytes)
	return slices.Clone(items)
}

// iterate returns the items that a loop over v visits. The caller must not change them.
func (r *run) iterate(v Value) []Value {
	var items []Value
	switch content := unbox(v); {
	case content.IsList():
		items = content.AsList().Items
		r.step(len(items))
		if typeOf(v) == generatorType {
			content.AsList().Items = nil
		}
	case isText(v):
		r.charge(len(content.AsString()), 2*itemBytes)
		for _, c := range content.AsString() {
			items = append(items, jinja.NewString(string(c)))
		}
	case isDict(v):
		r.charge(v.AsDict().Len(), itemBytes)
		for _, key := range v.AsDict().Keys {
			items = append(items, keyOf(key))
		}
	case !v.IsUndefined():
		fail("cannot loop over %s", typeOf(v))
	}
	return items
}

func (r *run) unpack(v Value, count int) []Value {
	items := r.iterate(v)
	if len(items) != count {
		fail("expected %d values to unpack, not %d", count, len(items))
	}
	return items
}

func (r *run) length(v Value) int {
	switch content := unbox(v); {
	case isText(v):
		r.read(len(content.AsString()))
		return utf8.RuneCountInString(content.AsString())
	case isDict(v):
		return v.AsDict().Len()
	case content.IsList() && typeOf(v) != generatorType:
		return content.AsList().Len()
	case !v.IsUndefined():
		fail("%s has no length", typeOf(v))
	}
	return 0
}

func assign(namespace Value, name string, value Value) Value {
	if typeOf(namespace) != namespaceType {
		fail("cannot set %s of %s, only of a namespace", name, typeOf(namespace))
	}
	unbox(namespace).AsDict().Set(name, value)
	return jinja.Undefined()
}

// attribute is v.name: a method if there is one, or else an item.
func (r *run) attribute(v Value, name string) Value {
	if v.IsUndefined() {
		fail("cannot read %s of an undefined value", name)
	}
	method, found := r.method(v, name)
	if !found && unbox(v).IsDict() {
		return unbox(v).AsDict().Data[name]
	}
	return method
}

// calledAttribute is v.name in v.name(...), where it must exist.
func (r *run) calledAttribute(v Value, name string) Value {
	attribute := r.attribute(v, name)
	switch {
	case slices.Contains(forbidden[typeOf(v)], name):
		fail("%s would change a %s, which a chat template may not do", name, typeOf(v))
	case attribute.IsUndefined():
		fail("%s has no method %s, or it is not supported", typeOf(v), name)
	}
	return attribute
}

// item is v[key]: an item if there is one, or else a method.
func (r *run) item(v, key Value) Value {
	switch {
	case v.IsUndefined():
		fail("cannot read the item %.80s of an undefined value", r.repr(key))
	case unbox(v).IsDict() && !key.IsList() && !isDict(key):
		item, found := unbox(v).AsDict().Get(r.storedKey(key))
		if found {
			return item
		}
	case isWhole(key) && (isText(v) || isSequence(v)):
		i, length := toInt(key), r.length(v)
		if i < 0 {
			i += length
		}
		if i < 0 || i >= length {
			return jinja.Undefined()
		}
		if isText(v) {
			return r.slice(v, integer(i), integer(i+1), jinja.None())
		}
		return unbox(v).AsList().Items[i]
	}
	if !isText(key) {
		return jinja.Undefined()
	}
	method, _ := r.method(v, toText(key))
	return method
}

func (r *run) slice(v, start, stop, step Value) Value {
	switch {
	case isText(v):
		r.charge(len(toText(v)), letterBytes)
		return textLike(v, string(pick([]rune(toText(v)), start, stop, step)))
	case !isSequence(v):
		fail("cannot slice %s", typeOf(v))
	}
	items := pick(unbox(v).AsList().Items, start, stop, step)
	if !step.IsNone() {
		r.charge(len(items), itemBytes)
	}
	if v.IsList() {
		return jinja.NewList(items)
	}
	r.charge(1, boxBytes)
	return box(typeOf(v), jinja.NewList(items))
}

// pick is items[start:stop:step], where each may be none.
func pick[T any](items []T, start, stop, step Value) []T {
	stride := 1
	if !step.IsNone() {
		stride = max(-len(items)-1, min(toInt(step), len(items)+1))
	}
	if stride == 0 {
		fail("a slice's step cannot be zero")
	}
	first, end := 0, len(items)
	if stride < 0 {
		first, end = len(items)-1, -1
	}
	bound := func(v Value, absent int) int {
		if v.IsNone() {
			return absent
		}
		i := toInt(v)
		if i < 0 {
			i += len(items)
		}
		return max(min(first, end), min(i, max(first, end)))
	}
	from, to := bound(start, first), bound(stop, end)
	if stride == 1 {
		return items[from:max(from, to)]
	}
	var picked []T
	for i := from; stride > 0 && i < to || stride < 0 && i > to; i += stride {
		picked = append(picked, items[i])
	}
	return picked
}
