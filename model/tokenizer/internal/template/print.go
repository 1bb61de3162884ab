package template

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"
)

// str is Python's str.
func (r *run) str(v Value) string {
	switch {
	case isText(v):
		return toText(v)
	case v.IsUndefined():
		return ""
	}
	return r.repr(v)
}

// join converts each item to text, and puts the separator between them.
func (r *run) join(items []Value, separator string, convert func(Value) string) string {
	r.step(len(items))
	texts := make([]string, len(items))
	size := 0
	for i, item := range items {
		texts[i] = convert(item)
		size += len(texts[i]) + len(separator)
		checkSize(size)
	}
	r.charge(size, 1)
	return strings.Join(texts, separator)
}

// repr is Python's repr.
func (r *run) repr(v Value) string { return r.nestedRepr(v, 0) }

func (r *run) nestedRepr(v Value, depth int) string {
	checkDepth(depth, "values")
	inner := func(item Value) string { return r.nestedRepr(item, depth+1) }
	switch name := typeOf(v); name {
	case "str":
		return r.quoteText(v.AsString())
	case "float":
		return floatRepr(v.AsFloat())
	case hugeType:
		return unbox(v).AsString()
	case "list":
		return "[" + r.join(r.iterate(v), ", ", inner) + "]"
	case tupleType:
		if r.length(v) == 1 {
			return "(" + inner(r.iterate(v)[0]) + ",)"
		}
		return "(" + r.join(r.iterate(v), ", ", inner) + ")"
	case "dict":
		return "{" + r.join(r.pairs(v), ", ", func(pair Value) string { return r.join(r.iterate(pair), ": ", inner) }) + "}"
	case namespaceType:
		return "<Namespace " + inner(unbox(v)) + ">"
	case markupType, "dict_keys", "dict_values", "dict_items":
		return name + "(" + inner(unbox(v)) + ")"
	case "function", generatorType, "range":
		fail("cannot print a %s", name) // Python would print the address of the first two
	}
	return v.String()
}

func floatRepr(x float64) string {
	switch size := math.Abs(x); {
	case math.IsNaN(x):
		return "nan"
	case math.IsInf(x, 0):
		return strings.TrimPrefix(strings.ToLower(fmt.Sprint(x)), "+")
	case size >= 1e16 || size < 1e-4 && size != 0:
		return strconv.FormatFloat(x, 'e', -1, 64)
	case x == math.Trunc(x):
		return strconv.FormatFloat(x, 'f', 1, 64)
	}
	return strconv.FormatFloat(x, 'f', -1, 64)
}

func (r *run) quoteText(text string) string {
	mark := '\''
	if strings.Contains(text, "'") && !strings.Contains(text, `"`) {
		mark = '"'
	}
	return r.quoteWith(text, mark, func(c rune) string {
		switch {
		case unicode.IsPrint(c):
			return ""
		case c <= 0xff:
			return fmt.Sprintf(`\x%02x`, c)
		case c <= 0xffff:
			return fmt.Sprintf(`\u%04x`, c)
		}
		return fmt.Sprintf(`\U%08x`, c)
	})
}

// quoteWith escapes what both repr and JSON do. For any other character, escape returns its escape or "".
func (r *run) quoteWith(text string, mark rune, escape func(rune) string) string {
	r.charge(len(text), letterBytes)
	quoted := []byte{byte(mark)}
	for _, c := range text {
		switch c {
		case mark, '\\':
			quoted = append(quoted, '\\', byte(c))
		case '\n', '\r', '\t':
			quoted = append(quoted, '\\', "nrt"[strings.IndexRune("\n\r\t", c)])
		default:
			escaped := escape(c)
			if escaped == "" {
				quoted = utf8.AppendRune(quoted, c)
				continue
			}
			r.charge(1, itemBytes)
			quoted = append(quoted, escaped...)
		}
	}
	return string(append(quoted, byte(mark)))
}

// jsonWriter has the options of Python's json.dumps.
type jsonWriter struct {
	*run
	ascii, sortKeys bool
	indented        bool
	indent          string
	comma, colon    string
}

func (r *run) toJSON(v, ascii, indent, separators, sortKeys Value) Value {
	w := jsonWriter{run: r, ascii: ascii.IsTruthy(), sortKeys: sortKeys.IsTruthy(), comma: ", ", colon: ": "}
	if !indent.IsNone() {
		w.indented, w.indent, w.comma = true, r.indentation(indent), ","
	}
	if !separators.IsNone() {
		parts := r.unpack(separators, 2)
		w.comma, w.colon = toText(parts[0]), toText(parts[1])
	}
	return jinja.NewString(w.value(v, 0))
}

// indentation takes text, or a count of spaces.
func (r *run) indentation(width Value) string {
	if isText(width) {
		return toText(width)
	}
	return r.repeat(" ", toInt(width))
}

func (w *jsonWriter) value(v Value, depth int) string {
	checkDepth(depth, "values")
	switch typeOf(v) {
	case "str", markupType:
		return w.text(toText(v))
	case "None":
		return "null"
	case "bool":
		return strconv.FormatBool(v.AsBool())
	case "int", hugeType:
		return w.repr(v)
	case "float":
		return strings.Replace(strings.Replace(w.repr(v), "nan", "NaN", 1), "inf", "Infinity", 1)
	case "list", tupleType:
		return "[" + w.members(w.iterate(v), depth, func(item Value) string { return w.value(item, depth+1) }) + "]"
	case "dict":
		pairs := w.pairs(v)
		if w.sortKeys {
			slices.SortFunc(pairs, func(a, b Value) int { return w.order(a, b, 0) })
		}
		return "{" + w.members(pairs, depth, func(pair Value) string {
			parts := w.iterate(pair)
			key := w.value(parts[0], depth)
			if !isText(parts[0]) {
				key = w.text(key)
			}
			return key + w.colon + w.value(parts[1], depth+1)
		}) + "}"
	}
	fail("cannot write %s as JSON", typeOf(v))
	return ""
}

func (w *jsonWriter) members(items []Value, depth int, convert func(Value) string) string {
	if !w.indented || len(items) == 0 {
		return w.join(items, w.comma, convert)
	}
	newline := "\n" + w.repeat(w.indent, depth+1)
	return newline + w.join(items, w.comma+newline, convert) + "\n" + w.repeat(w.indent, depth)
}

func (w *jsonWriter) text(text string) string {
	return w.quoteWith(text, '"', func(c rune) string {
		switch {
		case c == '\b':
			return `\b`
		case c == '\f':
			return `\f`
		case c >= ' ' && (c <= '~' || !w.ascii):
			return ""
		case c > 0xffff:
			high, low := utf16.EncodeRune(c)
			return fmt.Sprintf(`\u%04x\u%04x`, high, low)
		}
		return fmt.Sprintf(`\u%04x`, c)
	})
}

var htmlEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "'", "&#39;", `"`, "&#34;")

func (r *run) escape(v Value) Value {
	if typeOf(v) == markupType {
		return v
	}
	text := r.str(v)
	r.charge(len(text), letterBytes)
	return box(markupType, jinja.NewString(htmlEscaper.Replace(text)))
}
