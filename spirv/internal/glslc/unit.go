// Package glslc runs the shader tools: glslc, spirv-opt and spirv-val.
package glslc

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var (
	includeLine  = regexp.MustCompile(`(?m)^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]`)
	identifier   = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	unsafeInName = regexp.MustCompile(`^[^\w]|[^\w.-]`)
)

// IsIdentifier reports whether name can name a macro.
func IsIdentifier(name string) bool { return identifier.MatchString(name) }

// Unit is a shader with every file that it may include. Compiling and hashing
// both read this one snapshot, so they cannot disagree. It is immutable.
type Unit struct {
	main  string
	files map[string][]byte // by slash-separated path
}

// Gather follows the includes of source through the file systems. It follows
// those under a false #if too, and leaves missing ones for glslc to report.
func Gather(name string, source []byte, includes ...fs.FS) (*Unit, error) {
	main := unsafeInName.ReplaceAllString(strings.TrimSuffix(filepath.Base(name), ".comp"), "_") + ".comp"
	u := &Unit{main: main, files: map[string][]byte{}}
	return u, u.add(main, source, includes)
}

func (u *Unit) add(file string, text []byte, includes []fs.FS) error {
	text = Normalize(text)
	u.files[file] = text
	for _, match := range includeLine.FindAllSubmatch(text, -1) {
		name := string(match[1])
		// glslc looks beside the including file, then at the root.
		for _, candidate := range []string{path.Join(path.Dir(file), name), path.Clean(name)} {
			if err := u.include(candidate, includes); err != nil {
				return err
			}
		}
	}
	return nil
}

func (u *Unit) include(file string, includes []fs.FS) error {
	if _, seen := u.files[file]; seen || !fs.ValidPath(file) || !filepath.IsLocal(file) {
		return nil
	}
	for _, fsys := range includes {
		text, err := fs.ReadFile(fsys, file)
		if err == nil {
			return u.add(file, text, includes)
		}
		if !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("reading an include: %w", err)
		}
	}
	return nil
}

// Normalize removes what Windows editors and checkouts add: a byte order mark and CRLF.
func Normalize(text []byte) []byte {
	return bytes.ReplaceAll(bytes.TrimPrefix(text, []byte("\ufeff")), []byte("\r\n"), []byte("\n"))
}

// Hash covers the files and the tools' flags. It leaves out the tools'
// versions, so that a committed module is fresh on every machine.
func (u *Unit) Hash() string {
	text := fmt.Appendf(nil, "%s\n%s\n", compileFlags, optimizeFlags)
	for _, file := range slices.Sorted(maps.Keys(u.files)) {
		text = fmt.Appendf(text, "%s %d\n%s", file, len(u.files[file]), u.files[file])
	}
	return fmt.Sprintf("%x", sha256.Sum256(text))
}
