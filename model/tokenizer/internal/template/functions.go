package template

import (
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// body is a filter, test, method or global function. a has one value for each of its parameters.
type body func(r *run, a []Value) Value

type function struct {
	name       string
	parameters []string
	defaults   map[string]Value
	body       body
}

var parameterPattern = regexp.MustCompile(`([*\w]+)(?:=("[^"]*"|[-.\w]+))?`)

// define makes functions from signatures such as "d default(value, fallback=null)": names, then
// parameters with their defaults in JSON. "*" gets the remaining arguments as a list, and "**" as a dict.
func define(bodies map[string]body) map[string]function {
	functions := map[string]function{}
	for signature, body := range bodies {
		names, parameters, _ := strings.Cut(signature, "(")
		f := function{defaults: map[string]Value{}, body: body}
		for _, match := range parameterPattern.FindAllStringSubmatch(parameters, -1) {
			f.parameters = append(f.parameters, match[1])
			if match[2] != "" {
				decoder := json.NewDecoder(strings.NewReader(match[2]))
				decoder.UseNumber()
				f.defaults[match[1]] = readValue(decoder, 0)
			}
		}
		for name := range strings.FieldsSeq(names) {
			f.name = name
			functions[name] = f
		}
	}
	return functions
}

// bind gives arguments to parameters as Python does, and leaves out the parameters that get none.
func bind(name string, parameters []string, positional []Value, named *jinja.Dict) map[string]Value {
	bound := make(map[string]Value, len(parameters))
	for _, parameter := range parameters {
		switch {
		case parameter == "*":
			bound[parameter], positional = jinja.NewList(positional), nil
		case parameter == "**":
			bound[parameter] = jinja.NewDict()
		case len(positional) > 0:
			bound[parameter], positional = positional[0], positional[1:]
		}
	}
	if len(positional) > 0 {
		fail("%s has too many arguments", name)
	}
	for _, key := range named.Keys {
		_, taken := bound[key]
		switch {
		case slices.Contains(parameters, key) && !taken:
			bound[key] = named.Data[key]
		case slices.Contains(parameters, "**"):
			bound["**"].AsDict().Set(key, named.Data[key])
		default:
			fail("%s cannot take the argument %s", name, key)
		}
	}
	return bound
}

func (r *run) apply(f function, positional []Value, named *jinja.Dict) Value {
	r.step(4 + len(positional) + named.Len())
	bound := bind(f.name, f.parameters, positional, named)
	a := make([]Value, len(f.parameters))
	for i, parameter := range f.parameters {
		value, found := bound[parameter]
		if !found {
			value, found = f.defaults[parameter]
		}
		if !found {
			fail("%s needs the argument %s", f.name, parameter)
		}
		if isText(value) {
			r.read(len(toText(value)))
		}
		a[i] = value
	}
	r.calls++
	checkDepth(r.calls, "macros")
	result := f.body(r, a)
	r.calls--
	switch {
	case isText(result):
		r.charge(len(toText(result)), 1)
		checkSize(len(toText(result)))
	case result.IsDict() || result.IsCallable():
		r.charge(1, boxBytes)
	}
	return result
}

// ownCallable names the callables of this package. They get two arguments, a list and a dict, since
// the engine's map would lose the order of named arguments.
const ownCallable = "own"

// callable makes a value of f, with its first arguments given.
func (r *run) callable(f function, first ...Value) Value {
	return jinja.NewCallable(ownCallable, func(a []Value, _ map[string]Value) (Value, error) {
		return r.apply(f, slices.Concat(first, a[0].AsList().Items), a[1].AsDict()), nil
	})
}

// call is the hook for a[0](*a[1], **a[2]). In a call block the engine adds the argument "caller".
func (r *run) call(a []Value, extra map[string]Value) (Value, error) {
	if !a[0].IsCallable() {
		fail("cannot call %s", typeOf(a[0]))
	}
	for name, value := range extra {
		r.charge(2, boxBytes)
		a[2].AsDict().Set(name, value)
	}
	callable := a[0].AsCallable()
	if callable.Name == ownCallable {
		return callable.Fn(a[1:], nil)
	}
	if a[2].IsTruthy() {
		return a[0], errors.New(callable.Name + " takes its arguments by position")
	}
	r.calls++
	checkDepth(r.calls, "macros")
	result, err := callable.Fn(a[1].AsList().Items, nil)
	r.calls--
	return result, err
}

// macro wraps one of the engine's macros, which takes a dict of the named parameters.
func (r *run) macro(macro Value, names string) Value {
	r.charge(2*boxBytes+len(names)*letterBytes, 1)
	parameters := append(strings.Fields(names), "caller")
	f := function{name: "a macro", parameters: []string{"*", "**"}}
	f.body = func(r *run, a []Value) Value {
		positional, named := a[0].AsList().Items, a[1].AsDict()
		r.step(16 + len(parameters)*(1+named.Len()))
		if len(positional) >= len(parameters) {
			fail("a macro has too many arguments")
		}
		arguments := jinja.NewDict()
		arguments.AsDict().Data = bind(f.name, parameters, positional, named)
		line := r.line
		text, err := macro.AsCallable().Fn([]Value{arguments}, nil)
		if err != nil {
			fail("%w", err)
		}
		r.line = line
		return text
	}
	return r.callable(f)
}

// maxRange is the limit of Jinja's sandbox.
const maxRange = 100_000

var globals = define(map[string]body{
	"raise_exception(message)": func(r *run, a []Value) Value {
		fail("%s", r.str(a[0]))
		return a[0]
	},
	"strftime_now(format)": func(r *run, a []Value) Value { return jinja.NewString(r.strftime(toText(a[0]))) },
	"dict(*, **)":          (*run).dict,
	"namespace(*, **)":     func(r *run, a []Value) Value { return box(namespaceType, r.dict(a)) },
	"range(first, second=null, step=1)": func(r *run, a []Value) Value {
		start, stop, step := 0, toInt(a[0]), toInt(a[2])
		if !a[1].IsNone() {
			start, stop = stop, toInt(a[1])
		}
		if step == 0 {
			fail("a range's step cannot be zero")
		}
		var items []Value
		for n := start; step > 0 && n < stop || step < 0 && n > stop; n += step {
			if len(items) == maxRange {
				fail("a range has more than the limit of %d numbers", maxRange)
			}
			r.step(1)
			r.charge(1, itemBytes)
			items = append(items, integer(n))
		}
		return box("range", jinja.NewList(items))
	},
	`joiner(sep=", ")`: func(r *run, a []Value) Value {
		next := jinja.NewString("")
		return r.callable(function{name: "a joiner", body: func(*run, []Value) Value {
			result := next
			next = a[0]
			return result
		}})
	},
	"cycler(first, *)": func(r *run, a []Value) Value {
		items := slices.Concat(a[:1], a[1].AsList().Items)
		fields := jinja.NewDict()
		position := 0
		move := func(to int) {
			position = to % len(items)
			fields.AsDict().Set("current", items[position])
		}
		move(0)
		fields.AsDict().Set("next", r.callable(function{name: "next", body: func(*run, []Value) Value {
			item := items[position]
			move(position + 1)
			return item
		}}))
		fields.AsDict().Set("reset", r.callable(function{name: "reset", body: func(*run, []Value) Value {
			move(0)
			return jinja.None()
		}}))
		return box(namespaceType, fields)
	},
})

// dict is Python's dict(*a[0], **a[1]).
func (r *run) dict(a []Value) Value {
	var pairs []Value
	for _, source := range slices.Concat(r.iterate(a[0]), a[1:]) {
		if isDict(source) {
			pairs = append(pairs, r.pairs(source)...)
		} else {
			pairs = append(pairs, r.iterate(source)...)
		}
	}
	return r.dictOfPairs(jinja.NewList(pairs))
}
