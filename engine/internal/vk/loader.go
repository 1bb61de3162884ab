package vk

import (
	"fmt"
	"strings"
)

// LoaderNames lists the files that may hold the Vulkan loader on an operating system, best first.
func LoaderNames(goos string) []string {
	switch goos {
	case "windows":
		return []string{"vulkan-1.dll"}
	case "darwin":
		return []string{
			"libvulkan.dylib", "libvulkan.1.dylib", "libMoltenVK.dylib", "/usr/local/lib/libvulkan.dylib",
			"/opt/homebrew/lib/libvulkan.dylib", "/opt/homebrew/lib/libMoltenVK.dylib",
		}
	default:
		return []string{"libvulkan.so.1", "libvulkan.so"}
	}
}

// Load returns vkGetInstanceProcAddr from the first of the libraries that has it.
// The library stays loaded, since drivers leave threads and exit handlers behind.
func Load(names []string) (uintptr, error) {
	var causes []string
	for _, name := range names {
		fn, err := loadSymbol(name, "vkGetInstanceProcAddr")
		if err == nil {
			return fn, nil
		}
		causes = append(causes, err.Error())
	}
	return 0, fmt.Errorf("tried %s (%s)", strings.Join(names, ", "), strings.Join(causes, "; "))
}
