package kernel

import (
	"crypto/sha256"
	"fmt"
	"reflect"

	"github.com/vkattn/vkattn/spirv"
)

// Described is a Spec of any type, or a Module with no constants.
type Described interface{ Module() Module }

// Module makes a Module describe itself.
func (m Module) Module() Module { return m }

// SharedBytes returns the shared memory that a spec's pipeline declares, as its
// SPIR-V says. It needs no device.
func SharedBytes(spec Described) (int, error) {
	module, constants, err := Specialize(spec)
	if err != nil {
		return 0, err
	}
	byID := map[uint32]uint32{}
	for _, c := range module.Constants() {
		switch value := reflect.ValueOf(constants[c.Name]); {
		case value.CanInt():
			byID[c.ID] = uint32(value.Int())
		case value.CanUint():
			byID[c.ID] = uint32(value.Uint())
		case c.Kind == spirv.Bool && value.IsValid() && value.Bool():
			byID[c.ID] = 1
		case value.IsValid():
			byID[c.ID] = 0
		}
	}
	return module.SharedBytes(func(id uint32) (uint32, bool) {
		bits, given := byID[id]
		return bits, given
	}), nil
}

// Fingerprint returns a short text that changes with the code and the constants of any of the specs.
func Fingerprint(specs ...Described) (string, error) {
	hash := sha256.New()
	for _, spec := range specs {
		module, constants, err := Specialize(spec)
		if err != nil {
			return "", err
		}
		fmt.Fprintln(hash, module.Name(), constants)
		hash.Write(Bytes(module.Code()))
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:10]), nil
}
