package template

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"
	"golang.org/x/text/cases"
	"golang.org/x/text/language"
)

// forbidden lists the methods that Jinja's immutable sandbox turns into undefined values.
var forbidden = map[string][]string{
	"dict": {"clear", "pop", "popitem", "setdefault", "update"},
	"list": {"append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"},
}

// method returns the bound method of a value, and whether Python has one of that name.
func (r *run) method(v Value, name string) (Value, bool) {
	var methods map[string]function
	switch {
	case isText(v):
		methods = textMethods
	case isDict(v):
		methods = dictMethods
	case isSequence(v):
		methods = listMethods
	}
	f, found := methods[name]
	if !found {
		return jinja.Undefined(), slices.Contains(forbidden[typeOf(v)], name)
	}
	if typeOf(v) == markupType && !slices.Contains([]string{"strip", "lstrip", "rstrip", "upper", "lower", "startswith", "endswith"}, name) {
		fail("%s is not supported after the filters safe and escape", name)
	}
	return r.callable(f, v), true
}

var dictMethods = define(map[string]body{
	"copy(d)":  func(_ *run, a []Value) Value { return a[0] },
	"items(d)": func(r *run, a []Value) Value { return box("dict_items", jinja.NewList(r.pairs(a[0]))) },
	"keys(d)":  func(r *run, a []Value) Value { return box("dict_keys", jinja.NewList(r.iterate(a[0]))) },
	"values(d)": func(r *run, a []Value) Value {
		values := r.pairs(a[0])
		for i, pair := range values {
			values[i] = r.iterate(pair)[1]
		}
		return box("dict_values", jinja.NewList(values))
	},
	"get(d, key, default=null)": func(r *run, a []Value) Value {
		value, found := a[0].AsDict().Get(r.storedKey(a[1]))
		if !found {
			return a[2]
		}
		return value
	},
})

var listMethods = define(map[string]body{
	"copy(list)": func(_ *run, a []Value) Value { return a[0] },
	"count(list, value)": func(r *run, a []Value) Value {
		others := func(item Value) bool { return !r.equal(item, a[1], 0) }
		return integer(len(slices.DeleteFunc(r.copyItems(a[0]), others)))
	},
	"index(list, value)": func(r *run, a []Value) Value {
		return mustFind(slices.IndexFunc(r.iterate(a[0]), func(item Value) bool { return r.equal(item, a[1], 0) }))
	},
})

func mustFind(index int) Value {
	if index < 0 {
		fail("index did not find its argument")
	}
	return integer(index)
}

var textMethods = define(map[string]body{
	"upper(s)":    converts(upper),
	"lower(s)":    converts(lower),
	"casefold(s)": converts(func(s string) string { return cases.Fold().String(s) }),
	"capitalize(s)": converts(func(s string) string {
		first, rest := cutFirst(s)
		return title(first) + lower(rest)
	}),
	"title(s)":    func(r *run, a []Value) Value { return jinja.NewString(r.titleRuns(toText(a[0]))) },
	"swapcase(s)": func(r *run, a []Value) Value { return jinja.NewString(r.join(r.iterate(a[0]), "", r.swapCase)) },

	"strip(s, chars=null)":  strips(strings.TrimFunc),
	"lstrip(s, chars=null)": strips(strings.TrimLeftFunc),
	"rstrip(s, chars=null)": strips(strings.TrimRightFunc),
	"removeprefix(s, prefix)": func(_ *run, a []Value) Value {
		return jinja.NewString(strings.TrimPrefix(toText(a[0]), toText(a[1])))
	},
	"removesuffix(s, suffix)": func(_ *run, a []Value) Value {
		return jinja.NewString(strings.TrimSuffix(toText(a[0]), toText(a[1])))
	},
	"replace(s, old, new, count=-1)": func(r *run, a []Value) Value {
		return jinja.NewString(r.replace(toText(a[0]), toText(a[1]), toText(a[2]), toInt(a[3])))
	},
	"join(s, items)":   func(r *run, a []Value) Value { return jinja.NewString(r.join(r.iterate(a[1]), toText(a[0]), toText)) },
	"format(s, *, **)": func(r *run, a []Value) Value { return jinja.NewString(r.format(toText(a[0]), a[1], a[2])) },
	"format_map(s, mapping)": func(r *run, a []Value) Value {
		return jinja.NewString(r.format(toText(a[0]), jinja.NewList(nil), a[1]))
	},

	`ljust(s, width, fillchar=" ")`:  pads('<'),
	`rjust(s, width, fillchar=" ")`:  pads('>'),
	`center(s, width, fillchar=" ")`: pads('c'),
	"zfill(s, width)":                func(r *run, a []Value) Value { return jinja.NewString(r.pad(toText(a[0]), toInt(a[1]), "0", '=')) },
	"expandtabs(s, tabsize=8)": func(r *run, a []Value) Value {
		column, size := 0, toInt(a[1])
		return jinja.NewString(r.join(r.iterate(a[0]), "", func(c Value) string {
			text := c.AsString()
			switch text {
			case "\t":
				text = r.repeat(" ", size-column%max(size, 1))
				column += len(text)
			case "\n", "\r":
				column = 0
			default:
				column++
			}
			return text
		}))
	},

	"split(s, sep=null, maxsplit=-1)": func(r *run, a []Value) Value {
		return jinja.NewList(r.texts(r.split(toText(a[0]), a[1], toInt(a[2]))))
	},
	"rsplit(s, sep=null, maxsplit=-1)": func(r *run, a []Value) Value {
		r.charge(len(toText(a[0])), letterBytes)
		separator := a[1]
		if !separator.IsNone() {
			separator = jinja.NewString(reversed(toText(separator)))
		}
		parts := r.split(reversed(toText(a[0])), separator, toInt(a[2]))
		slices.Reverse(parts)
		for i, part := range parts {
			parts[i] = reversed(part)
		}
		return jinja.NewList(r.texts(parts))
	},
	"splitlines(s, keepends=false)": func(r *run, a []Value) Value {
		return jinja.NewList(r.texts(r.splitLines(toText(a[0]), a[1].IsTruthy())))
	},
	"partition(s, sep)":  partitions(strings.Index, 0),
	"rpartition(s, sep)": partitions(strings.LastIndex, 2),

	"startswith(s, prefix, start=null, end=null)": hasAffix(strings.HasPrefix),
	"endswith(s, suffix, start=null, end=null)":   hasAffix(strings.HasSuffix),
	"find(s, sub, start=null, end=null)":          func(r *run, a []Value) Value { return integer(r.find(a, strings.Index)) },
	"rfind(s, sub, start=null, end=null)":         func(r *run, a []Value) Value { return integer(r.find(a, strings.LastIndex)) },
	"index(s, sub, start=null, end=null)":         func(r *run, a []Value) Value { return mustFind(r.find(a, strings.Index)) },
	"rindex(s, sub, start=null, end=null)":        func(r *run, a []Value) Value { return mustFind(r.find(a, strings.LastIndex)) },
	"count(s, sub, start=null, end=null)": func(r *run, a []Value) Value {
		text, _, exists := r.window(a)
		if !exists {
			return integer(0)
		}
		return integer(strings.Count(text, toText(a[1])))
	},

	"isspace(s)":   consistsOf(isSpace),
	"isalpha(s)":   consistsOf(unicode.IsLetter),
	"isalnum(s)":   consistsOf(func(c rune) bool { return unicode.IsLetter(c) || unicode.IsNumber(c) }),
	"isdecimal(s)": consistsOf(unicode.IsDigit),
	"isdigit(s)":   consistsOf(isDigit),
	"isnumeric(s)": consistsOf(unicode.IsNumber),
	"isascii(s)":   is(func(v Value) bool { return isASCII(toText(v)) }),
	"isprintable(s)": is(func(v Value) bool {
		return !strings.ContainsFunc(toText(v), func(c rune) bool { return !unicode.IsPrint(c) })
	}),
	"islower(s)": is(func(v Value) bool { return hasOnlyCase(toText(v), isLower) }),
	"isupper(s)": is(func(v Value) bool { return hasOnlyCase(toText(v), isUpper) }),
	"istitle(s)": func(r *run, a []Value) Value {
		text := toText(a[0])
		return jinja.NewBool(strings.ContainsFunc(text, isCased) && r.titleRuns(text) == text)
	},
})

// isSpace is Python's, which counts four control characters too.
func isSpace(c rune) bool { return unicode.IsSpace(c) || '\x1c' <= c && c <= '\x1f' }
func isLower(c rune) bool { return unicode.In(c, unicode.Ll, unicode.Other_Lowercase) }
func isUpper(c rune) bool { return unicode.In(c, unicode.Lu, unicode.Other_Uppercase) }
func isCased(c rune) bool { return isLower(c) || isUpper(c) || unicode.IsTitle(c) }
func isDigit(c rune) bool {
	return unicode.IsDigit(c) || strings.ContainsRune("⁰¹²³⁴⁵⁶⁷⁸⁹₀₁₂₃₄₅₆₇₈₉①②③④⑤⑥⑦⑧⑨", c)
}

func isASCII(text string) bool {
	return !strings.ContainsFunc(text, func(c rune) bool { return c >= utf8.RuneSelf })
}

func hasOnlyCase(text string, inCase func(rune) bool) bool {
	return strings.ContainsFunc(text, inCase) && !strings.ContainsFunc(text, func(c rune) bool { return isCased(c) && !inCase(c) })
}

// caseSteps is the cost of starting one change of case.
const caseSteps = 8

// Python's cases may change the length: the upper case of ß is SS.
func upper(text string) string { return cases.Upper(language.Und).String(text) }
func lower(text string) string { return cases.Lower(language.Und).String(text) }
func title(text string) string { return cases.Title(language.Und).String(text) }

func (r *run) swapCase(c Value) string {
	r.step(caseSteps)
	if strings.ContainsFunc(c.AsString(), isUpper) {
		return lower(c.AsString())
	}
	return upper(c.AsString())
}

func cutFirst(text string) (first, rest string) {
	_, size := utf8.DecodeRuneInString(text)
	return text[:size], text[size:]
}

func reversed(text string) string {
	runes := []rune(text)
	slices.Reverse(runes)
	return string(runes)
}

// titleRuns capitalizes each run of letters that have a case.
func (r *run) titleRuns(text string) string {
	var out strings.Builder
	for text != "" {
		r.step(caseSteps)
		end := strings.IndexFunc(text, func(c rune) bool { return !isCased(c) })
		if end < 0 {
			end = len(text)
		}
		first, _ := cutFirst(text)
		end = max(end, len(first))
		out.WriteString(title(text[:end]))
		text = text[end:]
	}
	return out.String()
}

func (r *run) texts(texts []string) []Value {
	r.charge(len(texts), itemBytes)
	values := make([]Value, len(texts))
	for i, text := range texts {
		values[i] = jinja.NewString(text)
	}
	return values
}

func converts(convert func(string) string) body {
	return func(r *run, a []Value) Value {
		r.charge(len(toText(a[0])), letterBytes)
		return textLike(a[0], convert(toText(a[0])))
	}
}

func consistsOf(belongs func(rune) bool) body {
	return is(func(v Value) bool { return toText(v) != "" && strings.TrimLeftFunc(toText(v), belongs) == "" })
}

func strips(trim func(string, func(rune) bool) string) body {
	return func(r *run, a []Value) Value {
		if a[1].IsNone() {
			return textLike(a[0], trim(toText(a[0]), isSpace))
		}
		chars := toText(a[1])
		return textLike(a[0], trim(toText(a[0]), func(c rune) bool {
			r.read(len(chars))
			return strings.ContainsRune(chars, c)
		}))
	}
}

func pads(align byte) body {
	return func(r *run, a []Value) Value {
		if r.length(a[2]) != 1 {
			fail("the fill must be one character")
		}
		return textLike(a[0], r.pad(toText(a[0]), toInt(a[1]), toText(a[2]), align))
	}
}

func (r *run) replace(text, old, replacement string, count int) string {
	matches := strings.Count(text, old)
	if count >= 0 {
		matches = min(matches, count)
	}
	r.reserve(matches, len(replacement))
	return strings.Replace(text, old, replacement, count)
}

// split splits at a separator, or at runs of space if it is none. A negative limit is no limit.
func (r *run) split(text string, separator Value, limit int) []string {
	if limit < 0 || limit > len(text) {
		limit = len(text)
	}
	if !separator.IsNone() {
		if toText(separator) == "" {
			fail("the separator is empty")
		}
		count := min(limit, strings.Count(text, toText(separator))) + 1
		r.charge(count, itemBytes)
		return strings.SplitN(text, toText(separator), count)
	}
	var parts []string
	for {
		r.charge(1, itemBytes)
		text = strings.TrimLeftFunc(text, isSpace)
		end := strings.IndexFunc(text, isSpace)
		switch {
		case text == "":
			return parts
		case end < 0 || len(parts) == limit:
			return append(parts, text)
		}
		parts, text = append(parts, text[:end]), text[end:]
	}
}

func (r *run) splitLines(text string, keepEnds bool) []string {
	var lines []string
	for text != "" {
		r.charge(1, itemBytes)
		end := strings.IndexAny(text, "\n\r\v\f\x1c\x1d\x1e\u0085\u2028\u2029")
		if end < 0 {
			return append(lines, text)
		}
		_, rest := cutFirst(text[end:])
		if text[end] == '\r' {
			rest = strings.TrimPrefix(rest, "\n")
		}
		if keepEnds {
			end = len(text) - len(rest)
		}
		lines, text = append(lines, text[:end]), rest
	}
	return lines
}

// partitions cuts at a separator. Without one, the text is the part numbered whole.
func partitions(index func(string, string) int, whole int) body {
	return func(r *run, a []Value) Value {
		text, separator := toText(a[0]), toText(a[1])
		if separator == "" {
			fail("the separator is empty")
		}
		parts := make([]string, 3)
		parts[whole] = text
		at := index(text, separator)
		if at >= 0 {
			parts = []string{text[:at], separator, text[at+len(separator):]}
		}
		return tuple(r.texts(parts)...)
	}
}

// window returns a[0][a[2]:a[3]] and where it starts. It does not exist if it starts after its end.
func (r *run) window(a []Value) (text string, start int, exists bool) {
	if a[2].IsNone() && a[3].IsNone() {
		return toText(a[0]), 0, true
	}
	r.charge(len(toText(a[0])), letterBytes)
	runes := []rune(toText(a[0]))
	if !a[2].IsNone() {
		start = toInt(a[2])
	}
	if start < 0 {
		start = max(start+len(runes), 0)
	}
	runes = pick(runes, jinja.None(), a[3], jinja.None())
	return string(runes[min(start, len(runes)):]), start, start <= len(runes)
}

func (r *run) find(a []Value, index func(string, string) int) int {
	text, start, exists := r.window(a)
	at := index(text, toText(a[1]))
	if !exists || at < 0 {
		return -1
	}
	return start + utf8.RuneCountInString(text[:at])
}

func hasAffix(has func(string, string) bool) body {
	return func(r *run, a []Value) Value {
		affixes := a[1:2]
		if typeOf(a[1]) == tupleType {
			affixes = r.iterate(a[1])
		}
		text, _, exists := r.window(a)
		return jinja.NewBool(slices.ContainsFunc(affixes, func(affix Value) bool {
			r.read(len(toText(affix)))
			return exists && has(text, toText(affix))
		}))
	}
}
