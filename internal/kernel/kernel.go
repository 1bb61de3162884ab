// Package kernel turns a Go struct of specialization constants into a pipeline
// of a built-in kernel, and finds that pipeline again without allocating.
package kernel

import (
	"reflect"
	"sync"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/spirv"
)

// A Spec identifies one pipeline. A field tagged `glsl:"NAME"` sets that
// specialization constant; untagged struct fields are searched for more.
type Spec interface {
	comparable
	Module() Module
}

// A Module names a built-in kernel and how it must be run.
type Module struct {
	Name string
	// Lanes, when above zero, selects the SUBGROUP variant at that subgroup size.
	Lanes int
	// OnlySubgroups marks a kernel that has no other form, and so no such variant.
	OnlySubgroups bool
	// Addresses or Texels select the ADDRESS or the TEXEL variant.
	Addresses, Texels bool
	// Variant, if set, is a further macro of the kernel's own.
	Variant string
}

// memo is also its own key in the device's shared values.
type memo[S Spec] struct {
	mu        sync.RWMutex
	pipelines map[S]*engine.Pipeline
}

// Pipeline returns the pipeline for spec, compiling it on first use. Goroutines
// may call it at once.
func Pipeline[S Spec](dev *engine.Device, spec S) (*engine.Pipeline, error) {
	m := dev.Shared((*memo[S])(nil), func() any {
		return &memo[S]{pipelines: map[S]*engine.Pipeline{}}
	}).(*memo[S])
	m.mu.RLock()
	pipeline := m.pipelines[spec]
	m.mu.RUnlock()
	if pipeline != nil {
		return pipeline, nil
	}
	pipeline, err := compile(dev, spec)
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.pipelines[spec] = pipeline
	return pipeline, nil
}

// Edits change kernels, by name, before a device compiles them. Tests plant faults so.
type Edits map[string]func(*spirv.Module) (*spirv.Module, error)

// EditsOf returns a device's edits. Add to them only before it compiles anything.
func EditsOf(dev *engine.Device) Edits {
	return dev.Shared((*Edits)(nil), func() any { return Edits{} }).(Edits)
}

func compile(dev *engine.Device, spec Described) (*engine.Pipeline, error) {
	module, constants, err := Specialize(spec)
	if edit := EditsOf(dev)[spec.Module().Name]; edit != nil && err == nil {
		module, err = edit(module)
	}
	if err != nil {
		return nil, err
	}
	return dev.Pipeline(module, engine.PipelineOptions{Constants: constants, SubgroupSize: spec.Module().Lanes})
}

// Specialize returns the variant that a spec selects, and its constants by name.
func Specialize(spec Described) (*spirv.Module, map[string]any, error) {
	m, constants := spec.Module(), map[string]any{}
	collect(constants, reflect.ValueOf(spec))
	var variants []string
	if m.Lanes > 0 {
		constants["LANES"] = m.Lanes
	}
	if m.Lanes > 0 && !m.OnlySubgroups {
		variants = append(variants, "SUBGROUP")
	}
	if m.Addresses {
		variants = append(variants, "ADDRESS")
	}
	if m.Variant != "" {
		variants = append(variants, m.Variant)
	}
	if m.Texels {
		variants = append(variants, "TEXEL")
	}
	module, err := spirv.Builtin(m.Name, variants...)
	return module, constants, err
}

func collect(constants map[string]any, spec reflect.Value) {
	for field, value := range spec.Fields() {
		name, tagged := field.Tag.Lookup("glsl")
		switch {
		case !tagged && value.Kind() == reflect.Struct:
			collect(constants, value)
		case !tagged:
		case value.CanInt():
			constants[name] = int(value.Int())
		case value.CanUint():
			constants[name] = uint32(value.Uint())
		default:
			constants[name] = value.Bool()
		}
	}
}
