package attention

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
)

// A choice is a bool option, which may be left out.
type choice uint8

const (
	unchosen choice = iota
	yes
	no
)

func chosen(on bool) choice {
	if on {
		return yes
	}
	return no
}

// or returns the choice, or usual if none was made.
func (c choice) or(usual bool) bool { return c == yes || c == unchosen && usual }

// settings are the Options of the tuned implementation. Zero leaves a choice to it.
type settings struct {
	lanes                           int
	decode, prefill                 tiling
	decodeGroups, prefillGroups     int
	shuffles, fastUnpack            choice
	matrices, halfPrecision         choice
	addresses, texels, sharedPrefix choice
}

func (s *settings) fields() map[string]any {
	return map[string]any{
		"lanes":       &s.lanes,
		"decode_team": &s.decode.Team, "decode_rows": &s.decode.Rows, "decode_step": &s.decode.Step, "decode_groups": &s.decodeGroups,
		"prefill_team": &s.prefill.Team, "prefill_rows": &s.prefill.Rows, "prefill_step": &s.prefill.Step, "prefill_groups": &s.prefillGroups,
		"shuffles": &s.shuffles, "fast_unpack": &s.fastUnpack,
		"matrices": &s.matrices, "half_precision": &s.halfPrecision,
		"addresses": &s.addresses, "texels": &s.texels, "shared_prefix": &s.sharedPrefix,
	}
}

func parseSettings(options Options) (s settings, err error) {
	const largest = 1 << 20
	fields := s.fields()
	for name, value := range options {
		switch field := fields[name].(type) {
		case *int:
			n, ok := value.(int)
			if number, isNumber := value.(float64); isNumber { // as JSON gives it
				n, ok = int(number), number == math.Trunc(number) && math.Abs(number) <= largest
			}
			if !ok || n < 0 || n > largest {
				return s, invalid("option %q is %#v, want an int from 0 to %d", name, value, largest)
			}
			*field = n
		case *choice:
			on, ok := value.(bool)
			if !ok {
				return s, invalid("option %q is %#v, want a bool", name, value)
			}
			*field = chosen(on)
		default:
			return s, invalid("unknown option %q; there are %s", name, strings.Join(slices.Sorted(maps.Keys(fields)), ", "))
		}
	}
	return s, nil
}

// options is the reverse of parseSettings.
func (s settings) options() Options {
	options := Options{}
	for name, field := range s.fields() {
		if n, ok := field.(*int); ok && *n != 0 {
			options[name] = *n
		} else if c, ok := field.(*choice); ok && *c != unchosen {
			options[name] = *c == yes
		}
	}
	return options
}

// A Path is one way to run the tuned kernels. It is plain data.
type Path struct {
	Name string
	// Options select the path in Instantiate.
	Options Options
}

const addressPath = "device addresses"

// portable is the path that needs nothing optional of a device.
var portable = settings{lanes: 32, shuffles: no, fastUnpack: no, texels: no}

// Paths lists the kernel paths that a device can run. The first is what it gets
// by default, unless that fails its self-check or the device was tuned.
func Paths(info engine.Info) []Path {
	f := info.Features
	lanes := kernel.SubgroupSize(info, 0)
	_, hasMatrices := kernel.BestMatrixTile(f, lanes)
	paths := []Path{{pathName(lanes, 32, hasMatrices && kernel.PrefersMatrices(info)), nil}}
	for _, width := range []int{16, 32, 64} {
		if other := kernel.SubgroupSize(info, width); other == width && other != lanes {
			paths = append(paths, Path{pathName(width, width, false), Options{"lanes": width, "matrices": false}})
		} else if other != width && width == 64 {
			paths = append(paths, Path{pathName(0, width, false), Options{"lanes": width}})
		}
	}
	if hasMatrices {
		paths = append(paths, Path{"cooperative matrices for every type", Options{"matrices": true, "half_precision": true}})
	}
	if f.Texels {
		paths = append(paths, Path{"storage buffers in place of texels", Options{"texels": false}})
	}
	if f.Addresses {
		paths = append(paths, Path{addressPath, Options{"addresses": true}})
	}
	return append(paths, Path{"portable", portable.options()})
}

func pathName(lanes, width int, matrices bool) string {
	switch {
	case lanes == 0:
		return fmt.Sprintf("%d lanes through shared memory", width)
	case matrices:
		return fmt.Sprintf("%d-lane subgroups with cooperative matrices", lanes)
	default:
		return fmt.Sprintf("%d-lane subgroups", lanes)
	}
}
