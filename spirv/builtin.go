package spirv

import (
	"embed"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

//go:embed modules
var embedded embed.FS

// builtins maps each module's name to a function that parses it once.
var builtins = sync.OnceValue(func() map[string]func() (*Module, error) {
	table := map[string]func() (*Module, error){}
	entries, _ := embedded.ReadDir("modules") // the compiler has checked that it exists
	for _, entry := range entries {
		name, isModule := strings.CutSuffix(entry.Name(), ".spv")
		if !isModule {
			continue
		}
		table[name] = sync.OnceValues(func() (*Module, error) {
			code, err := embedded.ReadFile("modules/" + entry.Name())
			if err != nil {
				return nil, err
			}
			return parse(name, code)
		})
	}
	return table
})

// Builtin returns one of the library's kernels, compiled with the variant
// macros defined, in any order: Builtin("decode", "SUBGROUP", "ADDRESS"). The
// same kernel and variants always give the same pointer. Goroutines may call it at once.
//
// It is for the library's other packages, and for inspection: which kernels
// there are, and what they bind, changes between releases.
func Builtin(name string, variants ...string) (*Module, error) {
	if len(variants) > 0 {
		name += "." + strings.Join(slices.Sorted(slices.Values(variants)), ".")
	}
	load, ok := builtins()[name]
	if !ok {
		return nil, fmt.Errorf("%w: the built-in kernel %q is not one of %v", ErrInvalid, name, slices.Sorted(maps.Keys(builtins())))
	}
	return load()
}
