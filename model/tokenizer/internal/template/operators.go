package template

import (
	"cmp"
	"math"
	"math/big"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

func (r *run) binary(operator string, a, b Value) Value {
	repeats := func(v Value) bool { return isText(v) || v.IsList() || typeOf(v) == tupleType }
	switch {
	case isWhole(a) && isWhole(b) && operator != "/" && (operator != "**" || toInt(b) >= 0):
		return wholeArithmetic(operator, number(a).AsInt(), number(b).AsInt())
	case isNumber(a) && isNumber(b):
		return jinja.NewFloat(floatArithmetic(operator, toFloat(a), toFloat(b)))
	case operator == "+" && isText(a) && isText(b):
		if !a.IsString() || !b.IsString() {
			a, b = r.escape(a), r.escape(b)
		}
		r.reserve(len(toText(a))+len(toText(b)), 1)
		return textLike(a, toText(a)+toText(b))
	case operator == "+" && repeats(a) && typeOf(a) == typeOf(b):
		return r.listLike(a, append(r.copyItems(a), r.copyItems(b)...))
	case operator == "*" && isWhole(a) && repeats(b):
		return r.binary(operator, b, a)
	case operator == "*" && isText(a) && isWhole(b):
		return textLike(a, r.repeat(toText(a), toInt(b)))
	case operator == "*" && repeats(a) && isWhole(b):
		items := r.iterate(a)
		r.charge(toInt(b), max(len(items), 1)*itemBytes)
		return r.listLike(a, slices.Repeat(items, max(toInt(b), 0)))
	case operator == "%" && a.IsString():
		return jinja.NewString(r.printf(a.AsString(), b))
	}
	fail("cannot apply %s to %s and %s", operator, typeOf(a), typeOf(b))
	return a
}

func (r *run) listLike(original Value, items []Value) Value {
	if original.IsList() {
		return jinja.NewList(items)
	}
	r.charge(1, boxBytes)
	return tuple(items...)
}

func (r *run) repeat(text string, count int) string {
	r.reserve(count, len(text))
	return strings.Repeat(text, max(count, 0))
}

func wholeArithmetic(operator string, a, b int64) Value {
	x, y := big.NewInt(a), big.NewInt(b)
	switch operator {
	case "+":
		x.Add(x, y)
	case "-":
		x.Sub(x, y)
	case "*":
		x.Mul(x, y)
	case "**":
		// An exponent above 65 overflows just as 64 or 65 does, or else only its parity matters.
		x.Exp(x, big.NewInt(min(b, 64+b%2)), nil)
	default:
		if b == 0 {
			fail("division by zero")
		}
		// Python's remainder has the sign of the divisor.
		remainder := a % b
		if remainder != 0 && (remainder < 0) != (b < 0) {
			remainder += b
		}
		if operator == "%" {
			return jinja.NewInt(remainder)
		}
		x.Sub(x, big.NewInt(remainder))
		x.Quo(x, y)
	}
	if !x.IsInt64() {
		fail("%d %s %d is beyond 64 bits", a, operator, b)
	}
	return jinja.NewInt(x.Int64())
}

func floatArithmetic(operator string, a, b float64) float64 {
	switch operator {
	case "+":
		return a + b
	case "-":
		return a - b
	case "*":
		return a * b
	case "**":
		power := math.Pow(a, b)
		if math.IsNaN(power) || math.IsInf(power, 0) {
			fail("%v ** %v is not a finite real number", a, b)
		}
		return power
	}
	if b == 0 {
		fail("division by zero")
	}
	remainder := math.Mod(a, b)
	if remainder != 0 && (remainder < 0) != (b < 0) {
		remainder += b
	}
	switch operator {
	case "%":
		return math.Copysign(remainder, b)
	case "//":
		return math.Copysign(math.Round((a-remainder)/b), a/b)
	}
	return a / b
}

// compareChain takes operands with operators between them, as in 0 < n <= 9.
func (r *run) compareChain(chain []Value) Value {
	for i := 1; i < len(chain); i += 2 {
		if !r.compare(chain[i].AsString(), chain[i-1], chain[i+1]) {
			return jinja.NewBool(false)
		}
	}
	return jinja.NewBool(true)
}

func (r *run) compare(operator string, a, b Value) bool {
	switch operator {
	case "==", "!=":
		return r.equal(a, b, 0) == (operator == "==")
	case "in", "not in":
		return r.contains(b, a) == (operator == "in")
	}
	if isNumber(a) && isNumber(b) && (math.IsNaN(toFloat(a)) || math.IsNaN(toFloat(b))) {
		return false
	}
	order := r.order(a, b, 0)
	return order < 0 && operator[0] == '<' || order > 0 && operator[0] == '>' || order == 0 && len(operator) == 2
}

func (r *run) contains(container, item Value) bool {
	switch {
	case isText(container):
		r.read(len(toText(container)))
		return strings.Contains(toText(container), toText(item))
	case isDict(container):
		return container.AsDict().Has(r.storedKey(item))
	}
	return slices.ContainsFunc(r.iterate(container), func(v Value) bool { return r.equal(v, item, 0) })
}

func (r *run) equal(a, b Value, depth int) bool {
	checkDepth(depth, "values")
	switch {
	case isWhole(a) && isWhole(b):
		return number(a).AsInt() == number(b).AsInt()
	case isNumber(a) && isNumber(b):
		return toFloat(a) == toFloat(b)
	case isText(a) && isText(b):
		r.read(min(len(toText(a)), len(toText(b))))
		return toText(a) == toText(b)
	case typeOf(a) != typeOf(b):
		return false
	case typeOf(a) == namespaceType || typeOf(a) == generatorType:
		return a.AsDict() == b.AsDict()
	case isDict(a):
		x, y := a.AsDict(), b.AsDict()
		return x.Len() == y.Len() && !slices.ContainsFunc(x.Keys, func(key string) bool {
			r.read(len(key))
			return !y.Has(key) || !r.equal(x.Data[key], y.Data[key], depth+1)
		})
	case unbox(a).IsList():
		return slices.EqualFunc(r.iterate(a), r.iterate(b), func(x, y Value) bool { return r.equal(x, y, depth+1) })
	}
	return unbox(a).Equals(unbox(b))
}

// order is negative if a comes before b, and positive if after.
func (r *run) order(a, b Value, depth int) int {
	checkDepth(depth, "values")
	r.step(1)
	switch {
	case isWhole(a) && isWhole(b):
		return cmp.Compare(number(a).AsInt(), number(b).AsInt())
	case isNumber(a) && isNumber(b):
		return cmp.Compare(toFloat(a), toFloat(b))
	case isText(a) && isText(b):
		r.read(min(len(toText(a)), len(toText(b))))
		return strings.Compare(toText(a), toText(b))
	case !isSequence(a) || typeOf(a) != typeOf(b):
		fail("cannot order %s and %s", typeOf(a), typeOf(b))
	}
	return slices.CompareFunc(r.iterate(a), r.iterate(b), func(x, y Value) int {
		if r.equal(x, y, depth+1) {
			return 0
		}
		return r.order(x, y, depth+1)
	})
}
