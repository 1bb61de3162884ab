package attention

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
)

// settings are the Options of the tuned implementation. Zero leaves a choice to it.
type settings struct {
	lanes                       int
	decode, prefill             tiling
	decodeGroups, prefillGroups int
	sharedMemory, exactUnpack   bool
	matrices, noMatrices        bool
	addresses, noAddresses      bool
	noRelay, noSharedPrefix     bool
}

func (s *settings) fields() map[string]any {
	return map[string]any{
		"lanes":       &s.lanes,
		"decode_team": &s.decode.Team, "decode_rows": &s.decode.Rows, "decode_step": &s.decode.Step, "decode_groups": &s.decodeGroups,
		"prefill_team": &s.prefill.Team, "prefill_rows": &s.prefill.Rows, "prefill_step": &s.prefill.Step, "prefill_groups": &s.prefillGroups,
		"shared_memory": &s.sharedMemory, "exact_unpack": &s.exactUnpack,
		"matrices": &s.matrices, "no_matrices": &s.noMatrices,
		"addresses": &s.addresses, "no_addresses": &s.noAddresses,
		"no_relay": &s.noRelay, "no_shared_prefix": &s.noSharedPrefix,
	}
}

func parseSettings(options Options) (s settings, err error) {
	const largest = 1 << 20
	fields := s.fields()
	for name, value := range options {
		var ok bool
		switch field := fields[name].(type) {
		case *int:
			if *field, ok = value.(int); !ok || *field < 0 || *field > largest {
				return s, invalid("option %q is %v, want an int from 0 to %d", name, value, largest)
			}
		case *bool:
			if *field, ok = value.(bool); !ok {
				return s, invalid("option %q is %v, want a bool", name, value)
			}
		default:
			return s, invalid("unknown option %q; there are %s", name, strings.Join(slices.Sorted(maps.Keys(fields)), ", "))
		}
	}
	if s.matrices && s.noMatrices || s.addresses && s.noAddresses {
		return s, invalid(`options "matrices" and "addresses" each exclude their "no_" form`)
	}
	return s, nil
}

// options is the reverse of parseSettings.
func (s settings) options() Options {
	options := Options{}
	for name, field := range s.fields() {
		if n, ok := field.(*int); ok && *n != 0 {
			options[name] = *n
		} else if on, ok := field.(*bool); ok && *on {
			options[name] = true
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
func portable() Options { return Options{"lanes": 32, "shared_memory": true, "exact_unpack": true} }

// Paths lists the kernel paths that a device can run. The first is what it gets
// by default, unless that fails its self-check or the device was tuned.
func Paths(info engine.Info) []Path {
	f := info.Features
	lanes := kernel.SubgroupSize(f, 0)
	_, hasMatrices := kernel.BestMatrixTile(f, lanes)
	paths := []Path{{pathName(lanes, 32, hasMatrices && info.Kind != engine.CPU), nil}}
	for _, width := range []int{32, 64} {
		if other := kernel.SubgroupSize(f, width); other == width && other != lanes {
			paths = append(paths, Path{pathName(width, width, false), Options{"lanes": width, "no_matrices": true}})
		} else if other != width && width == 64 {
			paths = append(paths, Path{pathName(0, width, false), Options{"lanes": width}})
		}
	}
	if hasMatrices {
		paths = append(paths, Path{"cooperative matrices for every type", Options{"matrices": true}})
	}
	if f.Addresses {
		paths = append(paths, Path{addressPath, Options{"addresses": true}})
	}
	return append(paths, Path{"portable", portable()})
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
