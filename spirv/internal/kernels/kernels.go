// Package kernels keeps a folder of compiled modules in step with a folder of GLSL kernels.
package kernels

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/vkattn/vkattn/spirv"
	"github.com/vkattn/vkattn/spirv/internal/glslc"
)

// maxVariants bounds a kernel's macros, each of which doubles its modules.
const maxVariants = 5

var variantsLine = regexp.MustCompile(`(?m)^// Variants:(.*)$`)

// Tree is the pair of folders. Several processes may build in one tree at once.
type Tree struct{ Sources, Modules string }

// In returns the tree of the repository at root.
func In(root string) Tree {
	return Tree{filepath.Join(root, "glsl"), filepath.Join(root, "spirv", "modules")}
}

// files returns the path of each kernel within Sources, by name.
func (t Tree) files() (map[string]string, error) {
	files := map[string]string{}
	err := fs.WalkDir(os.DirFS(t.Sources), ".", func(file string, _ fs.DirEntry, err error) error {
		name, isKernel := strings.CutSuffix(path.Base(file), ".comp")
		if err != nil || !isKernel || strings.HasPrefix(name, ".") {
			return err
		}
		if other, taken := files[name]; taken {
			return fmt.Errorf("the kernels %s and %s have the same name", other, file)
		}
		files[name] = file
		return nil
	})
	return files, err
}

// Names lists the kernels of every folder, sorted.
func (t Tree) Names() ([]string, error) {
	files, err := t.files()
	return slices.Sorted(maps.Keys(files)), err
}

// kernel is a snapshot of one kernel's sources.
type kernel struct {
	name     string
	unit     *glslc.Unit
	variants [][]string // every subset of the macros, each sorted; A|B are never together
}

func (t Tree) load(name string) (*kernel, error) {
	files, err := t.files()
	if err != nil {
		return nil, err
	}
	source, err := os.ReadFile(filepath.Join(t.Sources, cmp.Or(files[name], name+".comp")))
	if err != nil {
		return nil, err
	}
	if !glslc.IsIdentifier(name) {
		return nil, fmt.Errorf("the kernel name %q is not an identifier", name)
	}
	var macros []string
	for _, match := range variantsLine.FindAllSubmatch(glslc.Normalize(source), -1) {
		macros = append(macros, strings.Fields(string(match[1]))...)
	}
	slices.Sort(macros)
	macros = slices.Compact(macros)
	if len(macros) > maxVariants {
		return nil, fmt.Errorf("%s.comp has %d variant macros, over the limit of %d", name, len(macros), maxVariants)
	}
	k := &kernel{name: name, variants: [][]string{nil}}
	for _, choice := range macros {
		without := k.variants
		for macro := range strings.SplitSeq(choice, "|") {
			if !glslc.IsIdentifier(macro) {
				return nil, fmt.Errorf("%s.comp: the variant %q is not an identifier", name, macro)
			}
			for _, subset := range without {
				k.variants = append(k.variants, slices.Sorted(slices.Values(append(slices.Clone(subset), macro))))
			}
		}
	}
	k.unit, err = glslc.Gather(name, source, os.DirFS(t.Sources))
	return k, err
}

func (k *kernel) sumFile() string { return k.name + ".sum" }

func (k *kernel) moduleFile(macros []string) string {
	return strings.Join(slices.Concat([]string{k.name}, macros, []string{"spv"}), ".")
}

// sum returns the content of the sum file, for modules in the order of the variants.
func (k *kernel) sum(modules [][]byte) []byte {
	text := fmt.Appendf(nil, "%s  sources\n", k.unit.Hash())
	for i, macros := range k.variants {
		text = fmt.Appendf(text, "%x  %s\n", sha256.Sum256(modules[i]), k.moduleFile(macros))
	}
	return text
}

// Check returns an error when a module of the kernel is missing, stale or altered.
func (t Tree) Check(name string) error {
	k, err := t.load(name)
	if err != nil {
		return err
	}
	return t.check(k)
}

func (t Tree) check(k *kernel) error {
	recorded, err := os.ReadFile(filepath.Join(t.Modules, k.sumFile()))
	if err != nil {
		return err
	}
	modules := make([][]byte, len(k.variants))
	for i, macros := range k.variants {
		if modules[i], err = os.ReadFile(filepath.Join(t.Modules, k.moduleFile(macros))); err != nil {
			return err
		}
	}
	if !bytes.Equal(glslc.Normalize(recorded), k.sum(modules)) {
		return fmt.Errorf("the modules of %s were not built from its present sources", k.name)
	}
	return nil
}

// Build compiles every variant of the kernel, unless it is fresh and force is
// false, and reports whether it did. When a variant fails, no file changes.
func (t Tree) Build(ctx context.Context, name string, force bool) (built bool, err error) {
	k, err := t.load(name)
	if err != nil {
		return false, err
	}
	if !force && t.check(k) == nil {
		return false, nil
	}
	modules := make([][]byte, len(k.variants))
	for i, macros := range k.variants {
		if modules[i], err = k.compile(ctx, macros); err != nil {
			return false, fmt.Errorf("%s: %w", k.moduleFile(macros), err)
		}
	}
	for i, macros := range k.variants {
		if err := t.write(k.moduleFile(macros), modules[i]); err != nil {
			return false, err
		}
	}
	return true, t.write(k.sumFile(), k.sum(modules))
}

func (k *kernel) compile(ctx context.Context, macros []string) ([]byte, error) {
	defines := map[string]string{}
	for _, macro := range macros {
		defines[macro] = "1"
	}
	code, err := k.unit.Compile(ctx, defines)
	if err != nil {
		return nil, err
	}
	if code, err = glslc.Optimize(ctx, code); err != nil {
		return nil, err
	}
	_, err = spirv.Parse(code)
	return code, err
}

// write replaces a file in one step. Embedding skips the temporary file, whose name starts with a dot.
func (t Tree) write(name string, content []byte) error {
	temporary := filepath.Join(t.Modules, fmt.Sprintf(".%s.%d", name, os.Getpid()))
	if err := os.WriteFile(temporary, content, 0o644); err != nil {
		return err
	}
	return os.Rename(temporary, filepath.Join(t.Modules, name))
}

// Orphans lists the modules and sum files that no kernel accounts for. The
// files of a kernel that cannot be read are not orphans.
func (t Tree) Orphans() ([]string, error) {
	entries, err := os.ReadDir(t.Modules)
	if err != nil {
		return nil, err
	}
	var orphans []string
	for _, entry := range entries {
		file := entry.Name()
		if extension := filepath.Ext(file); extension != ".spv" && extension != ".sum" {
			continue
		}
		k, err := t.load(Owner(file))
		if errors.Is(err, fs.ErrNotExist) || err == nil && !k.owns(file) {
			orphans = append(orphans, file)
		}
	}
	return orphans, nil
}

// Owner returns the name of the kernel that a module or sum file is named after.
func Owner(file string) string {
	name, _, _ := strings.Cut(file, ".")
	return name
}

func (k *kernel) owns(file string) bool {
	return file == k.sumFile() || slices.ContainsFunc(k.variants, func(macros []string) bool { return file == k.moduleFile(macros) })
}
