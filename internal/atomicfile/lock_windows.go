package atomicfile

import (
	"os"
	"syscall"
)

// TryLock opens or creates a file and locks it until it is closed. It fails if another holds the lock.
func TryLock(path string, create bool) (*os.File, error) {
	name, err := syscall.UTF16PtrFromString(path)
	if err != nil {
		return nil, err
	}
	mode := uint32(syscall.OPEN_EXISTING)
	if create {
		mode = syscall.CREATE_NEW
	}
	const unshared = 0
	handle, err := syscall.CreateFile(name, syscall.GENERIC_WRITE, unshared, nil, mode, syscall.FILE_ATTRIBUTE_NORMAL, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(handle), path), nil
}
