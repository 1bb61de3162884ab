package grammar

import (
	"math"
	"math/big"
	"strings"
)

// freeDigits is how many digits a number may have on each side of its point, unless its bounds
// need more. So a model cannot go on for ever, and a float64 holds every integer.
const freeDigits = 15

// A bound is one end of an interval. Without a value there is none.
type bound struct {
	value     *big.Rat
	exclusive bool
}

type interval struct{ low, high bound }

func (v interval) and(other interval) interval {
	return interval{tighter(v.low, other.low, 1), tighter(v.high, other.high, -1)}
}

// tighter returns the bound that lies further in a direction, 1 or -1.
func tighter(a, b bound, direction int) bound {
	if a.value == nil {
		return b
	}
	if b.value == nil {
		return a
	}
	order := a.value.Cmp(b.value) * direction
	if order > 0 || order == 0 && a.exclusive {
		return a
	}
	return b
}

func (b bound) negated() bound {
	if b.value != nil {
		b.value = new(big.Rat).Neg(b.value)
	}
	return b
}

func power(n int) *big.Int { return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(n)), nil) }

// places returns the digits after the point that the bound has.
func (b bound) places() int {
	if b.value == nil {
		return 0
	}
	n, _ := b.value.FloatPrec()
	return n
}

// ceiling returns the least multiple of 10^-places that a lower bound allows, in that unit.
// A fraction stays beyond an exclusive bound even when both are read as float64.
func (b bound) ceiling(places int) *big.Int {
	if b.value == nil {
		return nil
	}
	if b.exclusive && places > 0 {
		rounded, _ := b.value.Float64()
		next := min(math.Nextafter(rounded, math.Inf(1)), math.MaxFloat64)
		b = tighter(b, bound{value: new(big.Rat).SetFloat64(next)}, 1)
	}
	scaled := new(big.Int).Mul(b.value.Num(), power(places))
	least, rest := new(big.Int).DivMod(scaled, b.value.Denom(), new(big.Int))
	if rest.Sign() != 0 || b.exclusive {
		least.Add(least, big.NewInt(1))
	}
	return least
}

// numbers returns the term of the numbers in the interval, or nil if it has none, and the term's size.
func (v interval) numbers(whole bool) (t *term, size int) {
	low, high := v.low.value, v.high.value
	if low != nil && high != nil && low.Cmp(high) == 0 {
		if v.low.exclusive || v.high.exclusive || whole && !low.IsInt() {
			return nil, 1
		}
		return text(low.FloatString(v.low.places())), 1
	}

	w := numberWriter{}
	if !whole {
		w.places = max(freeDigits, v.low.places()+1, v.high.places()+1)
	}
	t = choice()
	for _, side := range []struct {
		sign      string
		low, high bound
		least     int64 // of the magnitudes: there is no -0
	}{{"", v.low, v.high, 0}, {"-", v.high.negated(), v.low.negated(), 1}} {
		for _, magnitude := range w.magnitudes(side.low, side.high, big.NewInt(side.least)) {
			t.parts = append(t.parts, sequence(text(side.sign), magnitude))
		}
	}
	if len(t.parts) == 0 {
		return nil, w.size
	}
	return t, w.size
}

var (
	digit = span('0', '9')
	// scientific is a positive number with an exponent.
	scientific = sequence(span('1', '9'), optional(sequence(text("."), repeat(digit, 1, freeDigits))),
		oneByteOf("eE"), optional(oneByteOf("+-")), repeat(digit, 1, 2))
)

// A numberWriter makes the terms of numbers with up to places digits after the point.
// It takes each as an integer, in units of its last place.
type numberWriter struct {
	places int
	size   int
}

// magnitudes returns terms for the numbers between the bounds, from floor up: one for each length.
func (w *numberWriter) magnitudes(low, high bound, floor *big.Int) (terms []*term) {
	least := low.ceiling(w.places)
	if least == nil || least.Cmp(floor) < 0 {
		least = floor
	}
	most := high.negated().ceiling(w.places)
	if most != nil {
		most.Neg(most)
	} else {
		most = power(max(freeDigits+w.places, len(least.String())+1))
		most.Sub(most, big.NewInt(1))
	}
	if high.value == nil && w.places > 0 && (low.value == nil || low.value.Sign() <= 0) {
		terms = append(terms, scientific)
	}
	if least.Cmp(most) > 0 {
		return terms
	}

	from, to := w.padded(least), w.padded(most)
	for len(from) < len(to) {
		terms = append(terms, w.between(from, strings.Repeat("9", len(from))))
		from = "1" + strings.Repeat("0", len(from))
	}
	return append(terms, w.between(from, to))
}

// padded returns the digits of n, with at least one before the point.
func (w *numberWriter) padded(n *big.Int) string {
	digits := n.String()
	return strings.Repeat("0", max(w.places+1-len(digits), 0)) + digits
}

// between returns the term of the last digits of a number, when those lie between two strings
// of one length. Digits after the point may be left out, and then count as zeros.
func (w *numberWriter) between(from, to string) *term {
	w.size++
	left := len(from)
	zeros := strings.TrimLeft(from, "0") == ""
	if zeros && strings.TrimLeft(to, "9") == "" {
		return w.anyDigits(left)
	}

	t := choice()
	low, high := from[0], to[0]
	if low == high {
		t.parts = append(t.parts, sequence(span(low, low), w.between(from[1:], to[1:])))
	} else {
		t.parts = append(t.parts,
			sequence(span(low, low), w.between(from[1:], strings.Repeat("9", left-1))),
			sequence(span(high, high), w.between(strings.Repeat("0", left-1), to[1:])))
	}
	if low+1 < high {
		t.parts = append(t.parts, sequence(span(low+1, high-1), w.anyDigits(left-1)))
	}
	if left == w.places {
		t = sequence(text("."), t)
	}
	if left <= w.places && zeros {
		t = optional(t)
	}
	return t
}

// anyDigits returns the term of the last n digits of a number, whatever they are.
func (w *numberWriter) anyDigits(n int) *term {
	switch {
	case w.places == 0:
		return repeat(digit, n, n)
	case n < w.places:
		return repeat(digit, 0, n)
	}
	return sequence(repeat(digit, n-w.places, n-w.places), optional(sequence(text("."), repeat(digit, 1, w.places))))
}
