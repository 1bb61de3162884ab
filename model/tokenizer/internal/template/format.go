package template

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"
	"github.com/ncruces/go-strftime"
)

// expand replaces each match of a pattern by what field makes of its groups.
func (r *run) expand(text string, pattern *regexp.Regexp, field func(groups []string) string) string {
	r.charge(len(text), itemBytes)
	size := len(text)
	return pattern.ReplaceAllStringFunc(text, func(match string) string {
		r.charge(1, boxBytes)
		result := field(pattern.FindStringSubmatch(match))
		r.charge(len(result), 1)
		size += len(result)
		checkSize(size)
		return result
	})
}

// pad widens text. align is '<', '>', '^', '=' to fill after the sign, or 'c' for str.center, which
// differs from '^' in where an odd gap goes.
func (r *run) pad(text string, width int, fill string, align byte) string {
	gap := max(width, 0) - utf8.RuneCountInString(text)
	if gap <= 0 {
		return text
	}
	left := gap
	switch align {
	case '<':
		left = 0
	case '^':
		left = gap / 2
	case 'c':
		left = gap/2 + gap&width&1
	case '=':
		if strings.HasPrefix(text, "-") || strings.HasPrefix(text, "+") {
			return text[:1] + r.repeat(fill, gap) + text[1:]
		}
	}
	return r.repeat(fill, left) + text + r.repeat(fill, gap-left)
}

// count reads a width or a precision that a pattern has matched. Nothing is 0.
func count(digits string) int {
	n, _ := strconv.Atoi(digits) // out of range it is the largest int, which the limits refuse
	return n
}

// convert formats a value by one of the letters that % and str.format share. precision is "" or like ".2".
func (r *run) convert(v Value, verb, sign, precision string) string {
	if count(strings.TrimPrefix(precision, ".")) > 1000 && verb != "s" {
		fail("the precision %s is not supported", precision)
	}
	switch verb {
	case "s":
		if precision == "" {
			return r.str(v)
		}
		return toText(r.slice(jinja.NewString(r.str(v)), integer(0), integer(count(precision[1:])), jinja.None()))
	case "d", "x", "X", "o", "b":
		return fmt.Sprintf("%"+sign+precision+verb, toInt(v))
	case "f", "e", "E", "g", "G":
		x := toFloat(v)
		if math.IsNaN(x) || math.IsInf(x, 0) {
			return floatRepr(x)
		}
		return fmt.Sprintf("%"+sign+cmp.Or(precision, ".6")+verb, x)
	}
	fail("the format %q is not supported for %s", precision+verb, typeOf(v))
	return ""
}

var printfPattern = regexp.MustCompile(`(?s)%(?:\((\w*)\))?([-+0]*)(\d*)(\.\d+)?(.?)`)

// printf is Python's text % values.
func (r *run) printf(text string, values Value) string {
	items := []Value{values}
	if typeOf(values) == tupleType {
		items = r.iterate(values)
	}
	result := r.expand(text, printfPattern, func(groups []string) string {
		key, flags, width, precision, verb := groups[1], groups[2], groups[3], groups[4], groups[5]
		var v Value
		switch {
		case groups[0] == "%%":
			return "%"
		case key != "" && isDict(values) && values.AsDict().Has(key):
			v = values.AsDict().Data[key]
		case key != "" || len(items) == 0:
			fail("the format has no value for %s", groups[0])
		default:
			v, items = items[0], items[1:]
		}
		switch verb {
		case "r":
			v, verb = jinja.NewString(r.repr(v)), "s"
		case "d", "i":
			v, verb = parseInt(number(v), v, 10), "d"
		}
		field := r.convert(v, verb, strings.Trim(flags, "-0"), precision)
		switch {
		case strings.Contains(flags, "-"):
			return r.pad(field, count(width), " ", '<')
		case strings.Contains(flags, "0") && verb != "s":
			return r.pad(field, count(width), "0", '=')
		}
		return r.pad(field, count(width), " ", '>')
	})
	if len(items) > 0 && !isDict(values) && !values.IsList() && !values.IsUndefined() {
		fail("the format has too many values")
	}
	return result
}

var (
	fieldPattern = regexp.MustCompile(`\{\{|\}\}|\{([\w.]*)(![sr])?(?::([^{}]*))?\}|[{}]`)
	specPattern  = regexp.MustCompile(`^(?:(.?)([<>^=]))?(\+?)(0?)(\d*)(,?)(\.\d+)?([a-zA-Z]?)$`)
	digitPattern = regexp.MustCompile(`\d+`)
)

// format is Python's str.format.
func (r *run) format(text string, positional, named Value) string {
	next := 0
	return r.expand(text, fieldPattern, func(groups []string) string {
		switch groups[0] {
		case "{{", "}}":
			return groups[0][:1]
		case "{", "}":
			fail("a field of the format is broken or not supported")
		}
		name, path, hasPath := strings.Cut(groups[1], ".")
		if name == "" {
			name = strconv.Itoa(next)
			next++
		}
		var v Value
		switch {
		case isNumeral(name) && count(name) < r.length(positional):
			v = positional.AsList().Items[count(name)]
		case isDict(named) && named.AsDict().Has(name):
			v = named.AsDict().Data[name]
		default:
			fail("the format has no value for %s", groups[0])
		}
		if hasPath {
			v = r.formatPath(v, path)
		}
		switch groups[2] {
		case "!s":
			v = jinja.NewString(r.str(v))
		case "!r":
			v = jinja.NewString(r.repr(v))
		}
		return r.formatField(v, groups[3])
	})
}

// formatPath reads the keys after a field's name, as in {0.role}.
func (r *run) formatPath(v Value, path string) Value {
	for name := range strings.SplitSeq(path, ".") {
		if !isDict(v) {
			fail("a format cannot read %s of %s", name, typeOf(v))
		}
		v = v.AsDict().Data[name]
	}
	return v
}

func (r *run) formatField(v Value, spec string) string {
	if spec == "" {
		return r.str(v)
	}
	groups := specPattern.FindStringSubmatch(spec)
	if groups == nil || !isText(v) && !isNumber(v) {
		fail("the format %q is not supported for %s", spec, typeOf(v))
	}
	fill, align, sign, zero := groups[1], groups[2], groups[3], groups[4]
	width, commas, precision, verb := groups[5], groups[6], groups[7], groups[8]
	switch {
	case isText(v):
		verb, align = cmp.Or(verb, "s"), cmp.Or(align, "<")
	case isWhole(v):
		verb = cmp.Or(verb, "d")
	case sign+precision == "":
		verb = cmp.Or(verb, "s")
	}
	if zero != "" {
		fill, align = cmp.Or(fill, "0"), cmp.Or(align, "=")
	}
	field := r.convert(v, verb, sign, precision)
	if commas != "" {
		whole := digitPattern.FindStringIndex(field)
		if whole == nil || zero != "" || isText(v) {
			fail("the format %q is not supported for %s", spec, typeOf(v))
		}
		for at := whole[1] - 3; at > whole[0]; at -= 3 {
			field = field[:at] + "," + field[at:]
		}
	}
	return r.pad(field, count(width), cmp.Or(fill, " "), cmp.Or(align, ">")[0])
}

var datePattern = regexp.MustCompile(`%([-_0^]?)([aAbBcCdDeFgGhHIjklmMnpPrRsStTuUVwWxXyY])|%[fzZ%]`)

// strftime follows Python on Linux, for a time without a zone. An unknown code stays as it is.
func (r *run) strftime(format string) string {
	return r.expand(format, datePattern, func(groups []string) string {
		flag, code := groups[1], groups[2]
		switch groups[0] {
		case "%z", "%Z":
			return ""
		case "%f", "%%":
			return strftime.Format(groups[0], r.now)
		}
		text := strftime.Format("%"+code, r.now)
		n, err := strconv.Atoi(strings.TrimSpace(text))
		switch {
		case flag == "^" && code != "P":
			return strings.ToUpper(text)
		case err != nil || flag == "" || flag == "^":
			return text
		case flag == "_":
			return fmt.Sprintf("%*d", len(text), n)
		case flag == "0":
			return fmt.Sprintf("%0*d", len(text), n)
		}
		return strconv.Itoa(n)
	})
}
