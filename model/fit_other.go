//go:build !linux

package model

import "math"

// hostMemory is asked only on Linux, which ends a process that uses more than there is.
func hostMemory() int64 { return math.MaxInt64 }
