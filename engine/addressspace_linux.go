package engine

import "syscall"

// hasAddressSpace reports whether the process could map that many more bytes.
func hasAddressSpace(bytes int) bool {
	reserved, err := syscall.Mmap(-1, 0, bytes, syscall.PROT_NONE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	return err == nil && syscall.Munmap(reserved) == nil
}
