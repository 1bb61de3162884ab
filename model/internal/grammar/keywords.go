package grammar

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
)

// types is a set of JSON types.
type types uint8

const (
	typeNull types = 1 << iota
	typeTrue
	typeFalse
	typeInteger
	typeFraction
	typeString
	typeArray
	typeObject

	typeNumber = typeInteger | typeFraction
	anyType    = ^types(0)
)

var typeNames = map[string]types{
	"null": typeNull, "boolean": typeTrue | typeFalse, "integer": typeInteger, "number": typeNumber,
	"string": typeString, "array": typeArray, "object": typeObject,
}

// annotations are the keywords that ask nothing of a value. So are those that begin with "x-".
var annotations = []string{
	"$schema", "$comment", "$defs", "definitions", "title", "description", "default", "examples",
	"deprecated", "readOnly", "writeOnly",
}

// A schema is the keywords of one JSON object. A const is a schema too, which one value satisfies.
type schema struct {
	id    int
	place *node

	types   types
	implied types // the types that its other keywords speak of

	text   *string // the only string
	length counts
	bounds interval

	prefix []*schema
	items  *schema // after the prefix, or nil
	size   counts

	names      []string // of the properties, in order
	properties map[string]*schema
	required   []string
	additional *schema // or nil

	all []*schema   // from $ref, allOf and const
	any [][]*schema // from anyOf and enum: one of each list must hold
}

// counts is a range of lengths.
type counts struct{ least, most int }

var anyCount = counts{0, unbounded}

func (c counts) and(other counts) counts {
	if c.most == unbounded || other.most != unbounded && other.most < c.most {
		c.most = other.most
	}
	return counts{max(c.least, other.least), c.most}
}

func (c counts) allows(n int) bool { return n >= c.least && (c.most == unbounded || n <= c.most) }

// after returns what remains of the range once n are there.
func (c counts) after(n int) counts {
	if c.most != unbounded {
		c.most -= n
	}
	return counts{max(c.least-n, 0), c.most}
}

// A reader turns nodes into schemas, each once. The first error stays in err.
type reader struct {
	root    *node
	schemas map[*node]*schema
	unread  []*schema
	count   int
	err     error
}

func readSchema(root *node) (*schema, error) {
	r := &reader{root: root, schemas: map[*node]*schema{}}
	top := r.schema(root)
	for i := 0; i < len(r.unread) && r.err == nil; i++ {
		r.read(r.unread[i])
	}
	return top, r.err
}

func (r *reader) fail(format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf(format, args...)
	}
}

func (r *reader) blank(place *node) *schema {
	r.count++
	return &schema{id: r.count, place: place, types: anyType, length: anyCount, size: anyCount, properties: map[string]*schema{}}
}

// schema returns the schema of a node. Its keywords are read later, so references may form cycles.
func (r *reader) schema(n *node) *schema {
	if r.schemas[n] == nil {
		r.schemas[n] = r.blank(n)
		r.unread = append(r.unread, r.schemas[n])
	}
	return r.schemas[n]
}

func (r *reader) read(s *schema) {
	n := s.place
	switch {
	case n.token == false:
		s.types = 0
	case n.token != true && !n.isObject():
		r.fail("%v is not a schema: want an object, true or false", n)
	}
	for _, keyword := range n.children {
		switch {
		case r.readGeneral(s, keyword):
		case r.readString(s, keyword):
			s.implied |= typeString
		case r.readNumber(s, keyword):
			s.implied |= typeNumber
		case r.readArray(s, keyword):
			s.implied |= typeArray
		case r.readObject(s, keyword):
			s.implied |= typeObject
		case keyword.name == "oneOf":
			r.fail(`%w "oneOf" at %v; if its branches exclude each other, "anyOf" means the same`, ErrUnsupported, n)
		default:
			r.fail("%w %q at %v", ErrUnsupported, keyword.name, n)
		}
	}
}

// readGeneral reads a keyword that applies to every type, and reports whether it is one.
func (r *reader) readGeneral(s *schema, keyword *node) bool {
	switch keyword.name {
	case "type":
		s.types = r.types(keyword)
	case "const":
		s.all = append(s.all, r.constant(keyword))
	case "enum":
		s.any = append(s.any, r.each(keyword, r.constant))
	case "anyOf":
		s.any = append(s.any, r.each(keyword, r.schema))
	case "allOf":
		s.all = append(s.all, r.each(keyword, r.schema)...)
	case "$ref":
		target, err := r.root.follow(keyword)
		if err != nil {
			r.fail("%w", err)
			break
		}
		s.all = append(s.all, r.schema(target))
	case "$id": // further down, it would change the meaning of references
		return s.place == r.root
	default:
		return slices.Contains(annotations, keyword.name) || strings.HasPrefix(keyword.name, "x-")
	}
	return true
}

func (r *reader) readString(s *schema, keyword *node) bool {
	switch keyword.name {
	case "minLength":
		s.length.least = r.whole(keyword)
	case "maxLength":
		s.length.most = r.whole(keyword)
	default:
		return false
	}
	return true
}

func (r *reader) readNumber(s *schema, keyword *node) bool {
	switch keyword.name {
	case "minimum", "exclusiveMinimum":
		s.bounds = s.bounds.and(interval{low: bound{r.number(keyword), keyword.name != "minimum"}})
	case "maximum", "exclusiveMaximum":
		s.bounds = s.bounds.and(interval{high: bound{r.number(keyword), keyword.name != "maximum"}})
	default:
		return false
	}
	return true
}

func (r *reader) readArray(s *schema, keyword *node) bool {
	switch keyword.name {
	case "prefixItems":
		s.prefix = r.each(keyword, r.schema)
	case "items":
		if keyword.isArray() {
			r.fail(`%w "items" with a list at %v; name it "prefixItems"`, ErrUnsupported, s.place)
		}
		s.items = r.schema(keyword)
	case "minItems":
		s.size.least = r.whole(keyword)
	case "maxItems":
		s.size.most = r.whole(keyword)
	case "uniqueItems":
		return keyword.token == false
	default:
		return false
	}
	return true
}

func (r *reader) readObject(s *schema, keyword *node) bool {
	switch keyword.name {
	case "properties":
		if !keyword.isObject() {
			r.fail("%v is not an object", keyword)
		}
		for _, property := range keyword.children {
			s.names, s.properties[property.name] = append(s.names, property.name), r.schema(property)
		}
	case "required":
		for _, name := range r.list(keyword) {
			s.required = append(s.required, r.string(name))
		}
	case "additionalProperties":
		s.additional = r.schema(keyword)
	default:
		return false
	}
	return true
}

// constant returns the schema that only the value n satisfies.
func (r *reader) constant(n *node) *schema {
	s := r.blank(n)
	switch value := n.token.(type) {
	case nil:
		s.types = typeNull
	case bool:
		s.types = typeFalse
		if value {
			s.types = typeTrue
		}
	case string:
		s.types, s.text = typeString, &value
	case json.Number:
		only := bound{value: r.number(n)}
		s.types, s.bounds = typeNumber, interval{only, only}
	case json.Delim:
		if n.isArray() {
			s.types, s.prefix, s.size = typeArray, r.each(n, r.constant), counts{len(n.children), len(n.children)}
			break
		}
		for _, child := range n.children {
			s.names, s.properties[child.name] = append(s.names, child.name), r.constant(child)
		}
		s.types, s.required, s.additional = typeObject, s.names, r.blank(n)
		s.additional.types = 0
	}
	return s
}

func (r *reader) types(n *node) (set types) {
	names := []*node{n}
	if n.isArray() {
		names = n.children
	}
	for _, name := range names {
		named := typeNames[r.string(name)]
		if named == 0 {
			r.fail("%v is %q, want null, boolean, integer, number, string, array or object", name, name.token)
		}
		set |= named
	}
	return set
}

func (r *reader) list(n *node) []*node {
	if !n.isArray() {
		r.fail("%v is not a list", n)
	}
	return n.children
}

func (r *reader) each(n *node, read func(*node) *schema) (schemas []*schema) {
	for _, child := range r.list(n) {
		schemas = append(schemas, read(child))
	}
	return schemas
}

func (r *reader) string(n *node) string {
	s, ok := n.token.(string)
	if !ok {
		r.fail("%v is not a string", n)
	}
	return s
}

// maxNumberBytes bounds a number as it is written in a schema.
const maxNumberBytes = 400

// number returns the exact value of a number within the range of a float64.
func (r *reader) number(n *node) *big.Rat {
	written, ok := n.token.(json.Number)
	if !ok {
		r.fail("%v is not a number", n)
		return new(big.Rat)
	}
	mantissa, _, _ := strings.Cut(strings.ToLower(string(written)), "e")
	if !strings.ContainsAny(mantissa, "123456789") {
		return new(big.Rat)
	}
	rounded, err := strconv.ParseFloat(string(written), 64)
	if err != nil || rounded == 0 || len(written) > maxNumberBytes {
		r.fail("%v is outside the range of a float64, or has over %d digits", n, maxNumberBytes)
		return new(big.Rat)
	}
	exact, _ := new(big.Rat).SetString(string(written))
	return exact
}

// whole returns a count. No text is long enough to tell the huge ones apart.
func (r *reader) whole(n *node) int {
	value := r.number(n)
	if !value.IsInt() || value.Sign() < 0 {
		r.fail("%v is %v, want a whole number, 0 or more", n, n.token)
	}
	rounded, _ := value.Float64()
	return int(min(max(rounded, 0), math.MaxInt32))
}
