// Package paths chooses how the tuned kernels run on a device: by the user's
// options, by what tuning found, or by the profile. It gives up a path that fails
// its self-check, and shrinks one that spills.
package paths

import (
	"fmt"

	"github.com/vkattn/vkattn/attention/internal/geometry"
	"github.com/vkattn/vkattn/internal/profile"
)

// A Named path is one that a user may select.
type Named struct {
	Name    string
	Options map[string]any
}

// List returns the paths that a profile allows, the default first.
func List(p *profile.Profile) []Named {
	shuffles, matrices := p.Shuffles(p.Lanes), p.Matrices.Present()
	list := []Named{{name(p.Lanes, shuffles, p.Matrices.Preferred), nil}}
	for _, lanes := range []int{16, 32, 64} {
		switch shuffles := p.Shuffles(lanes); {
		case lanes == p.Lanes:
		case shuffles > 0:
			list = append(list, Named{name(lanes, shuffles, false), map[string]any{"lanes": lanes, "matrices": false}})
		case lanes == 64:
			list = append(list, Named{name(lanes, 0, false), map[string]any{"lanes": lanes, "matrices": false}})
		}
	}
	if matrices {
		list = append(list, Named{"cooperative matrices for every type", map[string]any{"matrices": true, "half_precision": true}})
	}
	if p.Matrices.Preferred && !p.Matrices.Emulated {
		list = append(list,
			Named{"cooperative matrices through shared memory", map[string]any{"half_precision": true, "fragments": false}},
			Named{"decode on cooperative matrices", map[string]any{"decode_matrices": true}})
	}
	if p.Texels {
		list = append(list, Named{"storage buffers in place of texels", map[string]any{"texels": false}})
	}
	if p.Addresses {
		list = append(list, Named{"device addresses", map[string]any{"addresses": true}})
	}
	return append(list, Named{"portable", geometry.Portable().Options()})
}

func name(lanes, shuffles int, matrices bool) string {
	if lanes == 0 {
		lanes = geometry.Portable().Lanes
	}
	name := fmt.Sprintf("%d-lane subgroups", lanes)
	if shuffles == 0 {
		name = fmt.Sprintf("%d lanes through shared memory", lanes)
	}
	if matrices {
		name += " with cooperative matrices"
	}
	return name
}

func nameOf(g *geometry.Geometry) string { return name(g.Lanes, g.Shuffles, g.HasMatrices()) }
