package trial

import (
	"syscall"
	"time"
	"unsafe"
)

var (
	kernel32       = syscall.NewLazyDLL("kernel32.dll")
	queryCounter   = kernel32.NewProc("QueryPerformanceCounter")
	queryFrequency = kernel32.NewProc("QueryPerformanceFrequency")
)

// now reads the performance counter. Go's own clock ticks about once a
// millisecond on Windows, which is longer than many runs on a GPU.
func now() time.Duration {
	var ticks, perSecond int64
	// Neither call can fail.
	_, _, _ = queryCounter.Call(uintptr(unsafe.Pointer(&ticks)))
	_, _, _ = queryFrequency.Call(uintptr(unsafe.Pointer(&perSecond)))
	return time.Duration(float64(ticks) / float64(perSecond) * float64(time.Second))
}
