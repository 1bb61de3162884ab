// Package atomicfile writes files that appear whole or not at all.
package atomicfile

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

const (
	bufferBytes = 256 << 10
	maxLinks    = 40
)

var (
	errFolder       = errors.New("it is a folder")
	errNoName       = errors.New("the file name is empty")
	errTooManyLinks = errors.New("too many levels of symbolic links")
)

// Write gives path the bytes that fill writes. They go to a temporary file
// that replaces path once it is on disk, so a failure leaves any earlier file
// as it was and nothing else behind. The writer is buffered.
//
// A killed process leaves its temporary file, which the next Write to the same
// folder removes. That takes a listing of the folder, and file locks that all
// of its writers see.
//
// A replaced file keeps its permissions. A symbolic link stays a link, and its
// target is replaced. Devices, pipes and open descriptors such as /dev/stdout
// cannot be replaced and are written in place.
func Write(path string, fill func(io.Writer) error) error {
	if err := write(path, fill); err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return nil
}

// WriteBytes is Write for data that is already in memory.
func WriteBytes(path string, data []byte) error {
	return Write(path, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// WriteVia is Write for a plain file in a folder where no other name may ever
// appear. The temporary file lies in scratch, a folder on the same file system.
func WriteVia(scratch, path string, fill func(io.Writer) error) error {
	err := replace(scratch+string(filepath.Separator), path, nil, fill)
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return nil
}

func write(path string, fill func(io.Writer) error) error {
	if path == "" {
		return errNoName
	}
	old, err := os.Stat(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return cause(err)
	}
	if old != nil && old.IsDir() {
		return errFolder
	}
	target, err := followLinks(path)
	if err != nil {
		return err
	}
	if old != nil && (!old.Mode().IsRegular() || namesDescriptor(target)) {
		return writeInPlace(path, old, fill)
	}
	folder, _ := filepath.Split(target)
	return replace(folder, target, old, fill)
}

// followLinks finds the name that path leads to, which need not exist yet. It
// joins names without cleaning them, because ".." after a linked folder is
// only known to the file system.
func followLinks(path string) (string, error) {
	for range maxLinks {
		info, err := os.Lstat(path)
		if isLink := err == nil && info.Mode()&fs.ModeSymlink != 0; !isLink || namesDescriptor(path) {
			return path, nil
		}
		next, err := os.Readlink(path)
		if err != nil {
			return "", cause(err)
		}
		if !filepath.IsAbs(next) {
			folder, _ := filepath.Split(path)
			next = folder + next
		}
		path = next
	}
	return "", errTooManyLinks
}

// namesDescriptor reports whether path stands for a file that is already open.
// Renaming over that file would cut off whoever holds it.
func namesDescriptor(path string) bool {
	return strings.HasPrefix(path, "/dev/fd/") || strings.HasPrefix(path, "/proc/")
}

func writeInPlace(path string, info fs.FileInfo, fill func(io.Writer) error) error {
	// Opening standard output again would give it a second file position, and
	// fails when it is a socket.
	if stdout, err := os.Stdout.Stat(); err == nil && os.SameFile(info, stdout) {
		return buffered(os.Stdout, fill)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return cause(err)
	}
	return errors.Join(buffered(file, fill), cause(file.Close()))
}

// replace fills a draft in folder, and renames it to path.
func replace(folder, path string, old fs.FileInfo, fill func(io.Writer) error) error {
	discardAbandoned(folder) // first, since this file may need their space
	draft := claimDraft(folder)
	defer draft.discard() // also when fill panics

	permissions := fs.FileMode(0o666) // less the umask, as for any new file
	if old != nil {
		permissions = old.Mode().Perm()
	}
	file, err := os.OpenFile(draft.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, permissions)
	if err != nil {
		return fmt.Errorf("creating a file in %s: %w", filepath.Clean(folder), cause(err))
	}
	defer func() { _ = file.Close() }()
	if old != nil {
		// This undoes the umask. Some file systems have no permissions to set.
		_ = file.Chmod(permissions)
	}
	if err := buffered(file, fill); err != nil {
		return err
	}
	if err := errors.Join(cause(file.Sync()), cause(file.Close())); err != nil {
		return err
	}
	return cause(os.Rename(draft.path, path))
}

func buffered(file *os.File, fill func(io.Writer) error) error {
	w := bufio.NewWriterSize(unnamedWriter{file}, bufferBytes)
	if err := fill(w); err != nil {
		return err
	}
	return w.Flush()
}

// unnamedWriter keeps the temporary file's name out of error messages.
type unnamedWriter struct{ file *os.File }

func (w unnamedWriter) Write(data []byte) (int, error) {
	n, err := w.file.Write(data)
	return n, cause(err)
}

// cause strips the operation and the path from an error of package os.
func cause(err error) error {
	if inner := errors.Unwrap(err); inner != nil {
		return inner
	}
	return err
}
