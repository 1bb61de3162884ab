package scaling

import (
	"math"
	"slices"
)

// Option changes a default of [New]. Where two set the same thing, the later
// wins. Goroutines may share an Option.
type Option struct{ apply func(*Meta) error }

// Window sets the size of the history: how many steps' amax the scale is derived
// from, 1 to [MaxWindow].
// The default is 1.
func Window(size int) Option {
	return Option{func(m *Meta) error {
		if err := checkHistoryLen(size); err != nil {
			return err
		}
		m.state.Amax = make([]float32, size)
		return nil
	}}
}

// History sets the history, and so its size, to the given amax values, newest
// first. The default is zeros.
func History(amax ...float32) Option {
	return Option{func(m *Meta) error {
		m.state.Amax = slices.Clone(amax)
		if len(amax) > 0 && math.IsNaN(float64(amax[0])) {
			m.state.Amax[0] = math.Float32frombits(nanBits)
		}
		return nil
	}}
}

// Margin divides every derived scale by 2^bits, leaving room for values to
// grow. It is 0 to [MaxMargin], and 0 by default.
func Margin(bits int) Option {
	return Option{func(m *Meta) error {
		m.state.Margin = bits
		return nil
	}}
}

// Scale sets the first scale, and the inverse to match. It need not be a power
// of two. The default is 1.
func Scale(scale float32) Option {
	return Option{func(m *Meta) error {
		m.state.Scale, m.state.Inverse = scale, 1/scale
		return checkScale("scale", scale)
	}}
}

// Inverse sets the first inverse, such as a checkpoint's k_scale, and the scale
// to match.
func Inverse(inverse float32) Option {
	return Option{func(m *Meta) error {
		m.state.Scale, m.state.Inverse = 1/inverse, inverse
		return checkScale("inverse", inverse)
	}}
}

// InGroup makes each roll agree on the amax with the group's other members.
func InGroup(group Group) Option {
	return Option{func(m *Meta) error {
		m.group = group
		return nil
	}}
}
