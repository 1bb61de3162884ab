package scaling

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/floats"
)

// The limits of a meta.
const (
	MaxWindow = 1 << 16
	MaxMargin = 126

	minScale, maxScale = 0x1p-126, 0x1p126 // both a scale and its inverse are normal
)

// Magnitudes are compared as their bits, which puts NaN above infinity.
const (
	magnitudeMask = 0x7fffffff
	infinityBits  = 0x7f800000
	nanBits       = 0x7fc00000
)

// State is a copy of a meta's values. Goroutines may share it for reading.
type State struct {
	Type    engine.DType
	Margin  int
	Scale   float32   // encoding multiplies by it
	Inverse float32   // decoding multiplies by it; vLLM's k_scale and v_scale
	Amax    []float32 // the history, newest first; only the newest can be NaN or infinite
	Counter uint32    // rolls since the start or the last non-finite amax; stops at its maximum
}

// Warmup reports whether the history has been rolled fewer times than it has entries.
func (s State) Warmup() bool { return int64(s.Counter) < int64(len(s.Amax)) }

// InTime reports whether a cast under ctx measures its input before scaling it.
func (s State) InTime(ctx context.Context) bool {
	return inTimeAllowed(ctx) && (len(s.Amax) == 1 || s.Warmup())
}

// String gives the type, both scales, the largest amax and the history's size.
func (s State) String() string {
	return fmt.Sprintf("Meta(type=%v, scale=%v, inverse=%v, amax=%v, window=%d)",
		s.Type, s.Scale, s.Inverse, largestMagnitude(s.Amax), len(s.Amax))
}

type inTimeKey struct{}

// WithInTime returns a context that allows or forbids in-time scaling, which is
// allowed by default. Where it is forbidden, every cast is delayed.
func WithInTime(ctx context.Context, allowed bool) context.Context {
	return context.WithValue(ctx, inTimeKey{}, allowed)
}

func inTimeAllowed(ctx context.Context) bool {
	allowed, set := ctx.Value(inTimeKey{}).(bool)
	return allowed || !set
}

// Factor returns the scale for values up to amax in a format whose largest
// value is fpMax: 2^(e-margin), where e is the largest integer with
// amax*2^e <= fpMax. The exponent is kept within [-126, 126]. If amax or fpMax
// is not positive and finite, it returns old.
func Factor(amax, old, fpMax float32, margin int) float32 {
	if !(fpMax > 0 && isFinite(fpMax)) {
		return old
	}
	return floats.ScaleFactor(amax, old, fpMax, margin)
}

// Largest returns the largest finite value of E4M3, E5M2 or F16. Other types
// are not scaled, and give 0.
func Largest(t engine.DType) float32 {
	switch t {
	case engine.E4M3:
		return floats.MaxE4M3
	case engine.E5M2:
		return floats.MaxE5M2
	case engine.F16:
		return floats.MaxF16
	default:
		return 0
	}
}

func isScaled(t engine.DType) bool { return Largest(t) != 0 }

func isFinite(x float32) bool { return math.Float32bits(x)&magnitudeMask < infinityBits }

func finiteOrZero(x float32) float32 {
	if isFinite(x) {
		return x
	}
	return 0
}

func (s State) clone() State {
	s.Amax = slices.Clone(s.Amax)
	return s
}

// reset sets the scale for values up to amax in type t.
func (s *State) reset(t engine.DType, amax float32) {
	switch {
	case !isScaled(t):
		s.Scale, s.Inverse = 1, 1
	case amax > 0 && isFinite(amax):
		s.Scale = Factor(amax, s.Scale, Largest(t), s.Margin)
		s.Inverse = 1 / s.Scale
	}
}

// roll ends a step. newest is finite, and takes the place of the newest amax.
func (s *State) roll(newest float32) {
	if !isFinite(s.Amax[0]) {
		s.Counter = 0
	} else if s.Counter < math.MaxUint32 {
		s.Counter++
	}
	s.Amax[0] = newest
	s.reset(s.Type, largestMagnitude(s.Amax))
	copy(s.Amax[1:], s.Amax)
	s.Amax[0] = 0
}

func (s State) check() error {
	if err := checkType(s.Type); err != nil {
		return err
	}
	if err := checkHistoryLen(len(s.Amax)); err != nil {
		return err
	}
	if s.Margin < 0 || s.Margin > MaxMargin {
		return invalid("margin is %d, want 0 to %d", s.Margin, MaxMargin)
	}
	if err := checkScale("scale", s.Scale); err != nil {
		return err
	}
	if s.Inverse != 1/s.Scale && s.Scale != 1/s.Inverse {
		return invalid("%v is not the inverse of the scale %v", s.Inverse, s.Scale)
	}
	for i, amax := range s.Amax {
		bits := math.Float32bits(amax)
		if allowed := bits < infinityBits || i == 0 && (bits == infinityBits || bits == nanBits); !allowed {
			return invalid("amax[%d] is %v; none may be negative, and only amax[0] may be NaN or infinite", i, amax)
		}
	}
	return nil
}

func checkType(t engine.DType) error {
	if !t.IsFloat() {
		return invalid("type %v is not a float; want e4m3, e5m2, f16, bf16 or f32", t)
	}
	return nil
}

func checkHistoryLen(size int) error {
	if size < 1 || size > MaxWindow {
		return invalid("window is %d, want 1 to %d", size, MaxWindow)
	}
	return nil
}

func checkScale(name string, value float32) error {
	if !(value >= minScale && value <= maxScale) {
		return invalid("%s is %v, want a positive, finite number from 2^-126 to 2^126", name, value)
	}
	return nil
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: scaling: %s", engine.ErrInvalid, fmt.Sprintf(format, args...))
}
