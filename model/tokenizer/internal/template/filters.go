package template

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/ardanlabs/jinja"
)

func (r *run) filter(name string, positional []Value, named *jinja.Dict) Value {
	f, found := r.filters[name]
	if !found {
		fail("the filter %s is unknown or not supported", name)
	}
	return r.apply(f, positional, named)
}

// filters have Jinja's signatures, except that tojson has the one of transformers.
var filters = define(map[string]body{
	"tojson(x, ensure_ascii=false, indent=null, separators=null, sort_keys=false)": func(r *run, a []Value) Value {
		return r.toJSON(a[0], a[1], a[2], a[3], a[4])
	},
	`d default(value, default_value="", boolean=false)`: func(_ *run, a []Value) Value {
		if a[0].IsUndefined() || a[2].IsTruthy() && !a[0].IsTruthy() {
			return a[1]
		}
		return a[0]
	},

	// Text.
	"string(value)":           func(r *run, a []Value) Value { return r.asText(a[0]) },
	"safe(value)":             func(r *run, a []Value) Value { return box(markupType, jinja.NewString(r.str(a[0]))) },
	"e escape(s)":             func(r *run, a []Value) Value { return r.escape(a[0]) },
	"forceescape(value)":      func(r *run, a []Value) Value { return r.escape(jinja.NewString(r.str(a[0]))) },
	"upper(s)":                viaMethod("upper"),
	"lower(s)":                viaMethod("lower"),
	"capitalize(s)":           viaMethod("capitalize"),
	"trim(value, chars=null)": viaMethod("strip"),
	"center(value, width=80)": viaMethod("center"),
	"title(s)":                func(r *run, a []Value) Value { return jinja.NewString(r.titleWords(r.str(a[0]))) },
	"replace(s, old, new, count=null)": func(r *run, a []Value) Value {
		count := -1
		if !a[3].IsNone() {
			count = toInt(a[3])
		}
		return jinja.NewString(r.replace(r.str(a[0]), r.str(a[1]), r.str(a[2]), count))
	},
	"format(value, *, **)": func(r *run, a []Value) Value {
		if a[2].IsTruthy() {
			return r.binary("%", r.asText(a[0]), a[2])
		}
		return r.binary("%", r.asText(a[0]), box(tupleType, a[1]))
	},
	"wordcount(s)": func(r *run, a []Value) Value {
		r.read(letterBytes * len(r.str(a[0])))
		count := 0
		isGap := func(c rune) bool { return c != '_' && !unicode.IsLetter(c) && !unicode.IsNumber(c) }
		for range strings.FieldsFuncSeq(r.str(a[0]), isGap) {
			count++
		}
		return integer(count)
	},
	"indent(s, width=4, first=false, blank=false)": func(r *run, a []Value) Value {
		lines := r.splitLines(toText(a[0])+"\n", false)
		indent := r.indentation(a[1])
		r.reserve(len(lines), len(indent))
		for i, line := range lines {
			if i == 0 && a[2].IsTruthy() || i > 0 && (line != "" || a[3].IsTruthy()) {
				lines[i] = indent + line
			}
		}
		return textLike(a[0], strings.Join(lines, "\n"))
	},
	`truncate(s, length=255, killwords=false, end="...", leeway=5)`: func(r *run, a []Value) Value {
		kept := toInt(a[1]) - r.length(a[3])
		if kept < 0 || toInt(a[4]) < 0 {
			fail("truncate needs a length of at least %d, and no negative leeway", r.length(a[3]))
		}
		if r.length(a[0])-toInt(a[4]) <= toInt(a[1]) {
			return a[0]
		}
		text := toText(r.slice(a[0], integer(0), integer(kept), jinja.None()))
		space := strings.LastIndexByte(text, ' ')
		if space >= 0 && !a[2].IsTruthy() {
			text = text[:space]
		}
		return r.binary("+", textLike(a[0], text), a[3])
	},

	// Numbers.
	"abs(x)": func(r *run, a []Value) Value {
		if math.Signbit(toFloat(a[0])) {
			return r.binary("*", a[0], integer(-1))
		}
		return number(a[0])
	},
	"int(value, default=0, base=10)":             func(_ *run, a []Value) Value { return parseInt(a[0], a[1], toInt(a[2])) },
	"float(value, default=0.0)":                  func(_ *run, a []Value) Value { return parseFloat(a[0], a[1]) },
	`round(value, precision=0, method="common")`: func(_ *run, a []Value) Value { return round(a[0], toInt(a[1]), toText(a[2])) },

	// Lists and dicts.
	"count length(value)": func(r *run, a []Value) Value { return integer(r.length(a[0])) },
	"list(value)":         func(r *run, a []Value) Value { return jinja.NewList(r.iterate(a[0])) },
	"first(seq)": func(r *run, a []Value) Value {
		items := r.iterate(a[0])
		if len(items) == 0 {
			return jinja.Undefined()
		}
		if typeOf(a[0]) == generatorType {
			unbox(a[0]).AsList().Items = items[1:]
		}
		return items[0]
	},
	"last(seq)": func(r *run, a []Value) Value {
		if r.length(a[0]) == 0 {
			return jinja.Undefined()
		}
		return r.item(jinja.NewList(r.iterate(a[0])), integer(-1))
	},
	"reverse(value)": func(r *run, a []Value) Value {
		if isText(a[0]) {
			return r.slice(a[0], jinja.None(), jinja.None(), integer(-1))
		}
		items := r.copyItems(a[0])
		slices.Reverse(items)
		if typeOf(a[0]) == generatorType {
			return jinja.NewList(items)
		}
		return generator(items)
	},
	"items(value)": func(r *run, a []Value) Value {
		if a[0].IsUndefined() {
			return generator(nil)
		}
		return generator(r.pairs(a[0]))
	},
	`join(value, d="", attribute=null)`: func(r *run, a []Value) Value {
		return jinja.NewString(r.join(r.iterate(a[0]), r.str(a[1]), func(item Value) string { return r.str(r.follow(item, a[2])) }))
	},
	"sum(iterable, attribute=null, start=0)": func(r *run, a []Value) Value {
		sum := a[2]
		for _, item := range r.iterate(a[0]) {
			sum = r.binary("+", sum, r.follow(item, a[1]))
		}
		return sum
	},
	"map(value, *, **)":              (*run).mapItems,
	"select(value, *, **)":           func(r *run, a []Value) Value { return r.choose(a[0], jinja.None(), a[1], a[2], true) },
	"reject(value, *, **)":           func(r *run, a []Value) Value { return r.choose(a[0], jinja.None(), a[1], a[2], false) },
	"selectattr(value, path, *, **)": func(r *run, a []Value) Value { return r.choose(a[0], a[1], a[2], a[3], true) },
	"rejectattr(value, path, *, **)": func(r *run, a []Value) Value { return r.choose(a[0], a[1], a[2], a[3], false) },
	"sort(value, reverse=false, case_sensitive=false, attribute=null)": func(r *run, a []Value) Value {
		paths := a[3:]
		if isText(a[3]) {
			paths = r.texts(strings.Split(toText(a[3]), ","))
		}
		return jinja.NewList(r.sorted(r.iterate(a[0]), paths, a[2], toInt(a[1]) != 0))
	},
	`dictsort(value, case_sensitive=false, by="key", reverse=false)`: func(r *run, a []Value) Value {
		position := slices.Index([]string{"key", "value"}, toText(a[2]))
		if position < 0 {
			fail(`dictsort sorts by "key" or "value"`)
		}
		return jinja.NewList(r.sorted(r.pairs(a[0]), []Value{integer(position)}, a[1], toInt(a[3]) != 0))
	},
	"min(value, case_sensitive=false, attribute=null)": func(r *run, a []Value) Value {
		return r.extreme("<", a[0], a[2], a[1])
	},
	"max(value, case_sensitive=false, attribute=null)": func(r *run, a []Value) Value {
		return r.extreme(">", a[0], a[2], a[1])
	},
	"unique(value, case_sensitive=false, attribute=null)": func(r *run, a []Value) Value {
		var items, keys []Value
		for _, item := range r.iterate(a[0]) {
			key := r.sortKey(item, a[2], a[1])
			if !r.contains(jinja.NewList(keys), key) {
				r.charge(1, itemBytes)
				items, keys = append(items, item), append(keys, key)
			}
		}
		return generator(items)
	},
	"batch(value, linecount, fill_with=null)": func(r *run, a []Value) Value {
		size := toInt(a[1])
		if size < 1 {
			fail("a batch needs at least one item")
		}
		var batches []Value
		for batch := range slices.Chunk(r.copyItems(a[0]), size) {
			if !a[2].IsNone() {
				r.charge(size, itemBytes)
				batch = append(batch, slices.Repeat(a[2:], size-len(batch))...)
			}
			batches = append(batches, jinja.NewList(batch))
		}
		return generator(batches)
	},
})

func (r *run) asText(v Value) Value { return textLike(v, r.str(v)) }

// viaMethod is the filter that calls a method of its subject's text.
func viaMethod(name string) body {
	return func(r *run, a []Value) Value {
		return r.apply(textMethods[name], slices.Concat([]Value{r.asText(a[0])}, a[1:]), &jinja.Dict{})
	}
}

// titleWords capitalizes the words between spaces, hyphens and opening brackets.
func (r *run) titleWords(text string) string {
	var out strings.Builder
	for text != "" {
		r.step(caseSteps)
		end := strings.IndexFunc(text, func(c rune) bool { return isSpace(c) || strings.ContainsRune("-({[<", c) })
		if end < 0 {
			end = len(text)
		}
		first, _ := cutFirst(text)
		end = max(end, len(first))
		out.WriteString(upper(first) + lower(text[len(first):end]))
		text = text[end:]
	}
	return out.String()
}

// follow reads an attribute argument, such as "function.name", of an item.
func (r *run) follow(item, path Value) Value {
	switch {
	case path.IsNone():
		return item
	case !isText(path):
		return r.item(item, path)
	}
	for part := range strings.SplitSeq(toText(path), ".") {
		r.step(1)
		key := jinja.NewString(part)
		if isNumeral(part) {
			key = parseInt(key, key, 10)
		}
		item = r.item(item, key)
	}
	return item
}

func (r *run) sortKey(item, path, caseSensitive Value) Value {
	key := r.follow(item, path)
	if !isText(key) || caseSensitive.IsTruthy() {
		return key
	}
	r.step(caseSteps)
	r.charge(len(toText(key)), letterBytes)
	return jinja.NewString(lower(toText(key)))
}

func (r *run) sorted(items, paths []Value, caseSensitive Value, reverse bool) []Value {
	type entry struct{ item, key Value }
	r.charge(len(items), len(paths)*itemBytes)
	entries := make([]entry, len(items))
	for i, item := range items {
		keys := make([]Value, len(paths))
		for j, path := range paths {
			keys[j] = r.sortKey(item, path, caseSensitive)
		}
		entries[i] = entry{item, jinja.NewList(keys)}
	}
	slices.SortStableFunc(entries, func(a, b entry) int {
		if reverse {
			a, b = b, a
		}
		return r.order(a.key, b.key, 0)
	})
	sorted := make([]Value, len(items))
	for i, e := range entries {
		sorted[i] = e.item
	}
	return sorted
}

// extreme returns the first item that no other beats by the comparison.
func (r *run) extreme(beats string, items, path, caseSensitive Value) Value {
	var best, bestKey Value
	for i, item := range r.iterate(items) {
		key := r.sortKey(item, path, caseSensitive)
		if i == 0 || r.compare(beats, key, bestKey) {
			best, bestKey = item, key
		}
	}
	return best
}

// mapItems applies a filter to each item, or reads an attribute of each.
func (r *run) mapItems(a []Value) Value {
	if !a[0].IsTruthy() {
		return generator(nil)
	}
	positional, named := a[1].AsList().Items, a[2].AsDict()
	if len(positional) == 0 && !named.Has("attribute") {
		fail("map needs a filter or an attribute")
	}
	items := r.copyItems(a[0])
	for i, item := range items {
		if len(positional) > 0 {
			items[i] = r.filter(toText(positional[0]), slices.Concat([]Value{item}, positional[1:]), named)
			continue
		}
		fallback := named.Data["default"]
		if fallback.IsUndefined() || fallback.IsNone() {
			items[i] = r.follow(item, named.Data["attribute"])
		} else {
			items[i] = r.followOr(item, named.Data["attribute"], fallback)
		}
	}
	return generator(items)
}

// followOr is follow with a fallback for each step that is undefined.
func (r *run) followOr(item, path, fallback Value) Value {
	steps := []Value{path}
	if isText(path) {
		steps = r.texts(strings.Split(toText(path), "."))
	}
	for _, step := range steps {
		item = r.follow(item, step)
		if item.IsUndefined() {
			item = fallback
		}
	}
	return item
}

// choose keeps the items for which a test gives want. test holds its name and arguments, or nothing for truth.
func (r *run) choose(items, path, test, named Value, want bool) Value {
	if !items.IsTruthy() {
		return generator(nil)
	}
	arguments := test.AsList().Items
	var chosen []Value
	for _, item := range r.iterate(items) {
		result := r.follow(item, path)
		if len(arguments) > 0 {
			result = r.test(toText(arguments[0]), slices.Concat([]Value{result}, arguments[1:]), named.AsDict())
		}
		if result.IsTruthy() == want {
			r.charge(1, itemBytes)
			chosen = append(chosen, item)
		}
	}
	return generator(chosen)
}

func parseFloat(v, fallback Value) Value {
	switch {
	case v.IsUndefined() || typeOf(v) == hugeType:
		fail("cannot convert %s", typeOf(v))
	case isNumber(v):
		return jinja.NewFloat(toFloat(v))
	case isText(v) && !strings.ContainsAny(toText(v), "xX"):
		x, err := strconv.ParseFloat(strings.TrimFunc(toText(v), isSpace), 64)
		if err == nil || errors.Is(err, strconv.ErrRange) {
			return jinja.NewFloat(x)
		}
	}
	return fallback
}

func parseInt(v, fallback Value, base int) Value {
	if isWhole(v) {
		return number(v)
	}
	if isText(v) {
		digits := strings.ToLower(strings.TrimFunc(toText(v), isSpace))
		digits = strings.TrimPrefix(digits, map[int]string{2: "0b", 8: "0o", 16: "0x"}[base])
		n, err := strconv.ParseInt(digits, base, 64)
		if err == nil {
			return jinja.NewInt(n)
		}
	}
	x := parseFloat(v, jinja.NewFloat(math.NaN())).AsFloat()
	if math.IsNaN(x) {
		return fallback
	}
	if math.Abs(x) >= 1<<63 {
		fail("%v is beyond 64 bits", x)
	}
	return jinja.NewInt(int64(x))
}

func round(v Value, precision int, method string) Value {
	x, scale := toFloat(v), math.Pow10(precision)
	switch {
	case method == "ceil":
		return jinja.NewFloat(math.Ceil(x*scale)/scale + 0) // adding 0 turns -0 into 0
	case method == "floor":
		return jinja.NewFloat(math.Floor(x*scale) / scale)
	case method != "common":
		fail(`round's method is "common", "ceil" or "floor"`)
	case precision < 0:
		unit := math.Pow10(min(-precision, 308))
		x = math.RoundToEven(x/unit) * unit
		if isWhole(v) {
			return parseInt(jinja.NewFloat(x), v, 10)
		}
		return jinja.NewFloat(x)
	case isWhole(v):
		return number(v)
	}
	// Decimal text rounds the exact value, which scaling would not.
	return parseFloat(jinja.NewString(strconv.FormatFloat(x, 'f', min(precision, 340), 64)), v)
}
