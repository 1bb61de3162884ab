package model

import (
	"math"
	"syscall"
)

// hostMemory returns the bytes of the host's memory and swap.
func hostMemory() int64 {
	var info syscall.Sysinfo_t
	if syscall.Sysinfo(&info) != nil {
		return math.MaxInt64
	}
	return int64(info.Totalram+info.Totalswap) * int64(info.Unit)
}
