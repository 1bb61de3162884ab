package geometry

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/profile"
)

// A Choice is a bool option, which may be left out.
type Choice uint8

// The choices.
const (
	Unchosen Choice = iota
	Yes
	No
)

// Or returns the choice, or usual if none was made.
func (c Choice) Or(usual bool) bool { return c == Yes || c == Unchosen && usual }

// Settings are the options of the tuned implementation. Zero leaves a choice to the profile.
type Settings struct {
	Lanes                           int
	Decode, Prefill                 Tiling
	Groups                          [Kernels]int
	MatrixBurst, MatrixSubgroups    int
	Shuffles, FastUnpack            Choice
	Matrices, HalfPrecision         Choice
	Fragments, MatrixDecode         Choice
	Addresses, Texels, SharedPrefix Choice
}

// Portable selects the path that needs nothing optional of a device.
func Portable() Settings { return Settings{Lanes: 32, Shuffles: No, FastUnpack: No, Texels: No} }

// fields returns the address of each setting, by the name of its option.
func (s *Settings) fields() map[string]any {
	return map[string]any{
		"lanes":       &s.Lanes,
		"decode_team": &s.Decode.Team, "decode_rows": &s.Decode.Rows, "decode_step": &s.Decode.Burst, "decode_groups": &s.Groups[Decode],
		"prefill_team": &s.Prefill.Team, "prefill_rows": &s.Prefill.Rows, "prefill_step": &s.Prefill.Burst, "prefill_groups": &s.Groups[Prefill],
		"shuffles": &s.Shuffles, "fast_unpack": &s.FastUnpack,
		"matrices": &s.Matrices, "matrix_step": &s.MatrixBurst, "half_precision": &s.HalfPrecision,
		"fragments": &s.Fragments, "decode_matrices": &s.MatrixDecode, "matrix_subgroups": &s.MatrixSubgroups,
		"addresses": &s.Addresses, "texels": &s.Texels, "shared_prefix": &s.SharedPrefix,
	}
}

// ParseSettings reads options as Go or JSON gives them.
func ParseSettings(options map[string]any) (s Settings, err error) {
	const largest = 1 << 20
	fields := s.fields()
	for name, value := range options {
		switch field := fields[name].(type) {
		case *int:
			n, ok := value.(int)
			if number, isNumber := value.(float64); isNumber {
				n, ok = int(number), number == math.Trunc(number) && math.Abs(number) <= largest
			}
			if !ok || n < 0 || n > largest {
				return s, invalid("option %q is %#v, want an int from 0 to %d", name, value, largest)
			}
			*field = n
		case *Choice:
			on, ok := value.(bool)
			if !ok {
				return s, invalid("option %q is %#v, want a bool", name, value)
			}
			*field = No
			if on {
				*field = Yes
			}
		default:
			return s, invalid("unknown option %q; there are %s", name, strings.Join(slices.Sorted(maps.Keys(fields)), ", "))
		}
	}
	return s, nil
}

// Options is the reverse of ParseSettings.
func (s Settings) Options() map[string]any {
	options := map[string]any{}
	for name, field := range s.fields() {
		if n, ok := field.(*int); ok && *n != 0 {
			options[name] = *n
		} else if c, ok := field.(*Choice); ok && *c != Unchosen {
			options[name] = *c == Yes
		}
	}
	return options
}

// Pinned returns s with every number that g chose, so that it selects g on any profile.
func (s Settings) Pinned(g *Geometry) Settings {
	s.Lanes, s.Decode, s.Prefill, s.Groups = g.Lanes, g.Decode, g.Prefill, g.Fill.Groups
	return s
}

func (s Settings) checkDevice(p *profile.Profile) error {
	switch {
	case s.Addresses == Yes && !p.Addresses:
		return fmt.Errorf("%w: the device has no buffer addresses", engine.ErrUnsupported)
	case s.Texels == Yes && !p.Texels:
		return fmt.Errorf("%w: the device offers no texels", engine.ErrUnsupported)
	}
	return nil
}
