package template

import (
	"github.com/ardanlabs/jinja"
)

func (r *run) test(name string, positional []Value, named *jinja.Dict) Value {
	f, found := r.tests[name]
	if !found {
		fail("the test %s is unknown", name)
	}
	return r.apply(f, positional, named)
}

// tests are what may follow "is".
var tests = define(map[string]body{
	"defined(value)":   is(func(v Value) bool { return !v.IsUndefined() }),
	"undefined(value)": is(Value.IsUndefined),
	"none(value)":      is(Value.IsNone),
	"boolean(value)":   is(Value.IsBool),
	"true(value)":      is(func(v Value) bool { return v.IsBool() && v.AsBool() }),
	"false(value)":     is(func(v Value) bool { return v.IsBool() && !v.AsBool() }),
	"integer(value)":   is(func(v Value) bool { return v.IsInt() || typeOf(v) == hugeType }),
	"float(value)":     is(Value.IsFloat),
	"number(value)":    is(func(v Value) bool { return isNumber(v) || typeOf(v) == hugeType }),
	"string(value)":    is(isText),
	"escaped(value)":   is(func(v Value) bool { return typeOf(v) == markupType }),
	"mapping(value)":   is(isDict),
	"sequence(value)":  is(func(v Value) bool { return isText(v) || isDict(v) || isSequence(v) || v.IsUndefined() }),
	"iterable(value)":  is(func(v Value) bool { return isText(v) || isDict(v) || unbox(v).IsList() || v.IsUndefined() }),
	"callable(value)":  is(func(v Value) bool { return v.IsCallable() || v.IsUndefined() }),

	"lower(value)":  viaMethod("islower"),
	"upper(value)":  viaMethod("isupper"),
	"filter(value)": func(r *run, a []Value) Value { return jinja.NewBool(r.filters[r.str(a[0])].body != nil) },
	"test(value)":   func(r *run, a []Value) Value { return jinja.NewBool(r.tests[r.str(a[0])].body != nil) },

	"even(value)":             func(r *run, a []Value) Value { return r.leaves(a[0], integer(2), 0) },
	"odd(value)":              func(r *run, a []Value) Value { return r.leaves(a[0], integer(2), 1) },
	"divisibleby(value, num)": func(r *run, a []Value) Value { return r.leaves(a[0], a[1], 0) },

	"== eq equalto(a, b)":    compares("=="),
	"!= ne(a, b)":            compares("!="),
	"< lt lessthan(a, b)":    compares("<"),
	"<= le(a, b)":            compares("<="),
	"> gt greaterthan(a, b)": compares(">"),
	">= ge(a, b)":            compares(">="),
	"in(value, seq)":         compares("in"),
	"sameas(value, other)": func(_ *run, a []Value) Value {
		switch {
		case a[0].IsList() && a[1].IsList():
			return jinja.NewBool(a[0].AsList() == a[1].AsList())
		case a[0].IsDict() && a[1].IsDict():
			return jinja.NewBool(a[0].AsDict() == a[1].AsDict())
		}
		return jinja.NewBool(a[0].Equals(a[1]) && !a[0].IsUndefined())
	},
})

func is(holds func(Value) bool) body {
	return func(_ *run, a []Value) Value { return jinja.NewBool(holds(a[0])) }
}

func compares(operator string) body {
	return func(r *run, a []Value) Value { return jinja.NewBool(r.compare(operator, a[0], a[1])) }
}

// leaves reports whether a division leaves the remainder.
func (r *run) leaves(dividend, divisor Value, remainder int) Value {
	return jinja.NewBool(r.equal(r.binary("%", dividend, divisor), integer(remainder), 0))
}
