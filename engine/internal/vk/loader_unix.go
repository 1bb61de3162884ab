//go:build !windows

package vk

import "github.com/ebitengine/purego"

func loadSymbol(library, symbol string) (uintptr, error) {
	lib, err := purego.Dlopen(library, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return 0, err
	}
	return purego.Dlsym(lib, symbol)
}
