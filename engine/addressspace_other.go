//go:build !linux

package engine

// hasAddressSpace is asked only on Linux, where schedulers and shells limit it.
func hasAddressSpace(int) bool { return true }
