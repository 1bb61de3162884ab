package grammar

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// maxWork bounds the steps of compiling a schema. Lists of anyOf that apply together multiply.
const maxWork = 1 << 19

var errTooComplex = fmt.Errorf("it is too complex: its branches, properties and digits come to over %d", maxWork)

// Schema returns a grammar of JSON texts that satisfy a JSON Schema. They are on one line, with
// at most a space at the start and after each comma and colon, and have properties in the
// schema's order.
func Schema(data []byte) (*Grammar, error) {
	document, err := parseDocument(data)
	if err != nil {
		return nil, err
	}
	top, err := readSchema(document)
	if err != nil {
		return nil, err
	}
	c := &compiler{values: map[string]*term{}}
	root := sequence(space, c.value([]*schema{top}))
	for i := 0; i < len(c.unbuilt) && c.err == nil; i++ {
		c.build(c.unbuilt[i].term, c.unbuilt[i].schemas)
	}
	if c.err != nil {
		return nil, c.err
	}
	why, ok := prune(root)
	if !ok {
		return nil, fmt.Errorf("nothing satisfies it: %s", why)
	}
	return &Grammar{root}, nil
}

var (
	space = optional(text(" "))
	comma = sequence(text(","), space)
	colon = sequence(text(":"), space)
)

// A compiler makes a term for each set of schemas that some value must satisfy together.
// The first error stays in err.
type compiler struct {
	values  map[string]*term // by the ids of the schemas
	unbuilt []unbuilt
	work    int
	err     error
}

type unbuilt struct {
	term    *term
	schemas []*schema
}

// spend counts work, and reports whether compiling may go on.
func (c *compiler) spend(work int) bool {
	c.work += work
	if c.work > maxWork && c.err == nil {
		c.err = errTooComplex
	}
	return c.err == nil
}

// value returns the term of the values that satisfy all the schemas. It is built later,
// so it may come to contain itself.
func (c *compiler) value(schemas []*schema) *term {
	slices.SortFunc(schemas, func(a, b *schema) int { return a.id - b.id })
	schemas = slices.Compact(schemas)
	var key []byte
	for _, s := range schemas {
		key = binary.AppendUvarint(key, uint64(s.id))
	}
	t := c.values[string(key)]
	if t == nil {
		t = &term{kind: kindValue}
		c.values[string(key)] = t
		c.unbuilt = append(c.unbuilt, unbuilt{t, schemas})
	}
	return t
}

func (c *compiler) build(value *term, schemas []*schema) {
	branches := []branch{nil}
	for _, s := range schemas {
		branches = c.extend(branches, s, nil)
	}
	for _, b := range branches {
		if c.spend(len(b) + 1) {
			value.parts = append(value.parts, c.forms(b)...)
		}
	}
	if len(branches) == 0 {
		value.why = fmt.Sprintf("%v has an empty enum or anyOf", schemas[0].place)
	}
}

// A branch is one way through every anyOf and enum: schemas whose own keywords must all hold.
type branch []*schema

// extend adds s, and all that it refers to, to each branch. The path is the schemas that led to s.
func (c *compiler) extend(branches []branch, s *schema, path []*schema) []branch {
	switch {
	case c.err != nil:
	case slices.Contains(path, s):
		c.err = fmt.Errorf("%v refers to itself, with no object or array between", s.place)
	case len(path) == MaxDepth:
		c.err = fmt.Errorf("$ref, allOf and anyOf are nested over %d levels deep at %v", MaxDepth, s.place)
	}
	if !c.spend(1) {
		return nil
	}
	var longer []branch
	for _, b := range branches {
		if !c.spend(len(b) + 1) {
			return nil
		}
		if !slices.Contains(b, s) {
			b = append(slices.Clip(b), s)
		}
		longer = append(longer, b)
	}
	path = append(path, s)
	for _, also := range s.all {
		longer = c.extend(longer, also, path)
	}
	for _, options := range s.any {
		var each []branch
		for _, option := range options {
			each = append(each, c.extend(longer, option, path)...)
		}
		longer = each
	}
	return longer
}

// forms returns a term for each type that a branch allows.
func (c *compiler) forms(b branch) (forms []*term) {
	allowed, implied := anyType, types(0)
	for _, s := range b {
		allowed, implied = allowed&s.types, implied|s.implied
		if allowed == 0 {
			return []*term{nothing("%v leaves no type of value", s.place)}
		}
	}
	if allowed == anyType && implied != 0 {
		allowed = implied // who lists properties wants an object, though 7 would be valid too
	}
	for _, form := range []struct {
		types types
		build func() *term
	}{
		{typeNull, func() *term { return text("null") }},
		{typeTrue, func() *term { return text("true") }},
		{typeFalse, func() *term { return text("false") }},
		{typeNumber, func() *term { return c.number(b, allowed&typeFraction == 0) }},
		{typeString, b.string},
		{typeArray, func() *term { return c.array(b) }},
		{typeObject, func() *term { return c.object(b) }},
	} {
		if allowed&form.types != 0 {
			forms = append(forms, form.build())
		}
	}
	return forms
}

// place names a branch that is not empty, in messages.
func (b branch) place() *node { return b[len(b)-1].place }

func (c *compiler) number(b branch, whole bool) *term {
	var bounds interval
	for _, s := range b {
		bounds = bounds.and(s.bounds)
	}
	t, size := bounds.numbers(whole)
	c.spend(size)
	if t == nil {
		return nothing("no number of its type is within the bounds at %v", b.place())
	}
	return t
}

func (b branch) string() *term {
	length := anyCount
	var only *string
	for _, s := range b {
		length = length.and(s.length)
		switch {
		case s.text == nil:
		case only != nil && *only != *s.text:
			return nothing("%v must be both %q and %q", s.place, *only, *s.text)
		default:
			only = s.text
		}
	}
	switch {
	case !length.allows(length.least):
		return nothing("minLength %d is above maxLength %d at %v", length.least, length.most, b.place())
	case only == nil:
		return anyString(length)
	case !length.allows(utf8.RuneCountInString(*only)):
		return nothing("%q at %v is outside minLength and maxLength", *only, b.place())
	}
	return quoted(*only)
}

func quoted(s string) *term {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(s) // a string always has JSON
	return text(strings.TrimSuffix(out.String(), "\n"))
}

func anyString(length counts) *term {
	return sequence(text(`"`), repeat(character, length.least, length.most), text(`"`))
}

// character is one code point in a string: well-formed UTF-8, or an escape. Surrogates come in pairs.
var character = func() *term {
	tail := span(0x80, 0xBF)
	hex := choice(span('0', '9'), span('a', 'f'), span('A', 'F'))
	surrogate := func(second string) *term { return sequence(oneByteOf("dD"), oneByteOf(second), hex, hex) }
	return choice(
		span(' ', '"'-1), span('"'+1, '\\'-1), span('\\'+1, 0x7F),
		sequence(span(0xC2, 0xDF), tail),
		sequence(span(0xE0, 0xE0), span(0xA0, 0xBF), tail),
		sequence(choice(span(0xE1, 0xEC), span(0xEE, 0xEF)), tail, tail),
		sequence(span(0xED, 0xED), span(0x80, 0x9F), tail),
		sequence(span(0xF0, 0xF0), span(0x90, 0xBF), tail, tail),
		sequence(span(0xF1, 0xF3), tail, tail, tail),
		sequence(span(0xF4, 0xF4), span(0x80, 0x8F), tail, tail),
		sequence(text(`\`), choice(
			oneByteOf(`"\/bfnrt`),
			sequence(text("u"), choice(
				sequence(choice(span('0', '9'), oneByteOf("abcefABCEF")), hex, hex, hex),
				sequence(oneByteOf("dD"), span('0', '7'), hex, hex),
				sequence(surrogate("89abAB"), text(`\u`), surrogate("cdefCDEF")),
			)),
		)),
	)
}()

// child returns the value that satisfies what pick gives for each schema of a branch, unless that is nil.
func (c *compiler) child(b branch, pick func(*schema) *schema) *term {
	var schemas []*schema
	if !c.spend(len(b) + 1) {
		return choice()
	}
	for _, s := range b {
		picked := pick(s)
		if picked != nil {
			schemas = append(schemas, picked)
		}
	}
	return c.value(schemas)
}

func (c *compiler) array(b branch) *term {
	size, listed := anyCount, 1 // the first item is apart in any case, since it has no comma
	for _, s := range b {
		size, listed = size.and(s.size), max(listed, len(s.prefix))
	}
	if !size.allows(size.least) {
		return nothing("minItems %d is above maxItems %d at %v", size.least, size.most, b.place())
	}
	if size.most != unbounded {
		listed = min(listed, size.most)
	}
	item := func(i int) *term {
		value := c.child(b, func(s *schema) *schema {
			if i < len(s.prefix) {
				return s.prefix[i]
			}
			return s.items
		})
		if i == 0 {
			return value
		}
		return sequence(comma, value)
	}

	more := size.after(listed)
	rest := repeat(item(listed), more.least, more.most)
	for i := listed - 1; i >= 0; i-- {
		rest = sequence(item(i), rest)
		if i >= size.least {
			rest = optional(rest)
		}
	}
	return sequence(text("["), rest, text("]"))
}

// object has the properties that the branch names. Only if it names none are keys free.
func (c *compiler) object(b branch) *term {
	var names []string
	required := map[string]bool{} // has every name
	note := func(list []string, isRequired bool) {
		c.spend(len(list))
		for _, name := range list {
			if _, known := required[name]; !known {
				names = append(names, name)
			}
			required[name] = required[name] || isRequired
		}
	}
	for _, s := range b {
		note(s.names, false)
	}
	for _, s := range b {
		note(s.required, true)
	}
	if len(names) == 0 {
		member := sequence(anyString(anyCount), colon, c.child(b, func(s *schema) *schema { return s.additional }))
		return sequence(text("{"), optional(sequence(member, repeat(sequence(comma, member), 0, unbounded))), text("}"))
	}

	// The rest of the object from a name on: if no member has come yet, and if one has.
	first, later := text("}"), text("}")
	for _, name := range slices.Backward(names) {
		value := c.child(b, func(s *schema) *schema {
			if s.properties[name] != nil {
				return s.properties[name]
			}
			return s.additional
		})
		member := sequence(quoted(name), colon, value, later)
		if required[name] {
			first, later = member, sequence(comma, member)
		} else {
			first, later = choice(member, first), choice(sequence(comma, member), later)
		}
	}
	return sequence(text("{"), first)
}
