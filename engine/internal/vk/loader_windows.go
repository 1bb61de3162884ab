package vk

import "golang.org/x/sys/windows"

// loadSymbol looks beside the program and in the system's folder, never in the working directory.
func loadSymbol(library, symbol string) (uintptr, error) {
	lib, err := windows.LoadLibraryEx(library, 0, windows.LOAD_LIBRARY_SEARCH_DEFAULT_DIRS)
	if err != nil {
		return 0, err
	}
	return windows.GetProcAddress(lib, symbol)
}
