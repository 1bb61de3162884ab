//go:build unix

package atomicfile

import (
	"errors"
	"os"
	"syscall"
)

// TryLock opens or creates a file and locks it until it is closed. It fails if another holds the lock.
func TryLock(path string, create bool) (*os.File, error) {
	flags := os.O_RDWR | syscall.O_NOFOLLOW // NFS locks only what is open for writing
	if create {
		flags |= os.O_CREATE | os.O_EXCL
	}
	file, err := os.OpenFile(path, flags, 0o666)
	if err != nil {
		return nil, err
	}
	err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
