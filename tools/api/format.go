package main

import (
	"fmt"
	"go/constant"
	"go/format"
	"go/types"
	"maps"
	"slices"
	"strings"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/txtar"
)

const heading = "The exported names of the last release. `make release-baseline` writes this file.\n\n"

// A stub is one package as Go source, with nothing but what its importers can reach.
type stub struct {
	pkg          *types.Package
	imports      map[string]bool
	declarations map[string]string // by name
}

// stubs are a module's public packages, and the internal ones whose types those mention.
type stubs struct {
	module string
	byPath map[string]*stub
}

// formatDeclarations returns an archive with a file for each package, named by its import path.
func formatDeclarations(module *apidiff.Module) ([]byte, error) {
	all := stubs{module.Path, map[string]*stub{}}
	for _, pkg := range module.Packages {
		all.of(pkg)
		for _, name := range pkg.Scope().Names() {
			object := pkg.Scope().Lookup(name)
			if object.Exported() {
				all.declare(object)
			}
		}
	}
	archive := &txtar.Archive{Comment: []byte(heading)}
	for _, path := range slices.Sorted(maps.Keys(all.byPath)) {
		source, err := all.byPath[path].source()
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		archive.Files = append(archive.Files, txtar.File{Name: path, Data: source})
	}
	return txtar.Format(archive), nil
}

func (s *stub) source() ([]byte, error) {
	lines := []string{"package " + s.pkg.Name()}
	for _, path := range slices.Sorted(maps.Keys(s.imports)) {
		lines = append(lines, fmt.Sprintf("import %q", path))
	}
	for _, name := range slices.Sorted(maps.Keys(s.declarations)) {
		lines = append(lines, s.declarations[name])
	}
	return format.Source([]byte(strings.Join(lines, "\n")))
}

// qualify is a types.Qualifier that notes the imports.
func (s *stub) qualify(other *types.Package) string {
	if other == s.pkg {
		return ""
	}
	s.imports[other.Path()] = true
	return other.Name()
}

func (all stubs) of(pkg *types.Package) *stub {
	if all.byPath[pkg.Path()] == nil {
		all.byPath[pkg.Path()] = &stub{pkg, map[string]bool{}, map[string]string{}}
	}
	return all.byPath[pkg.Path()]
}

// declare adds an object of the module, and every type that its declaration mentions.
func (all stubs) declare(object types.Object) {
	if object.Pkg() == nil || !within(all.module, object.Pkg().Path()) {
		return
	}
	s := all.of(object.Pkg())
	name := object.Name()
	if _, seen := s.declarations[name]; seen {
		return
	}
	s.declarations[name] = "" // a type may mention itself

	var text string
	switch object := object.(type) {
	case *types.Const:
		text = fmt.Sprintf("const %s %s = %s", name, all.spell(s, object.Type()), literal(object.Val()))
	case *types.Var:
		text = fmt.Sprintf("var %s %s", name, all.spell(s, object.Type()))
	case *types.Func:
		text = "func " + name + strings.TrimPrefix(all.spell(s, object.Type()), "func")
	case *types.TypeName:
		text = all.typeDeclaration(s, object)
	}
	s.declarations[name] = text
}

func within(module, path string) bool { return strings.HasPrefix(path+"/", module+"/") }

// literal writes a constant exactly. Go gives a float as a whole number, a ratio or in hexadecimal.
func literal(value constant.Value) string {
	if value.Kind() == constant.Float {
		return "1.0 * " + value.ExactString()
	}
	return value.ExactString()
}

func (all stubs) typeDeclaration(s *stub, name *types.TypeName) string {
	head := "type " + all.spell(s, name.Type())
	if alias, ok := name.Type().(*types.Alias); ok {
		return head + " = " + all.spell(s, alias.Rhs())
	}
	named := name.Type().(*types.Named)
	var methods []string
	for method := range named.Methods() {
		if method.Exported() {
			receiver := all.spell(s, method.Signature().Recv().Type())
			signature := strings.TrimPrefix(all.spell(s, method.Type()), "func")
			methods = append(methods, fmt.Sprintf("\nfunc (%s) %s%s", receiver, method.Name(), signature))
		}
	}
	slices.Sort(methods)
	return head + " " + all.spell(s, visible(named.Underlying())) + strings.Join(methods, "")
}

// visible drops a struct's private fields. A blank field stands for them if they make it incomparable.
func visible(t types.Type) types.Type {
	whole, ok := t.(*types.Struct)
	if !ok {
		return t
	}
	fields := slices.DeleteFunc(slices.Collect(whole.Fields()), func(f *types.Var) bool { return !f.Exported() && !f.Embedded() })
	if types.Comparable(types.NewStruct(fields, nil)) && !types.Comparable(whole) {
		fields = append(fields, types.NewField(0, nil, "_", types.NewSlice(types.Typ[types.Int]), false))
	}
	return types.NewStruct(fields, nil)
}

// spell returns a type as s would write it, which is nothing for an untyped constant's.
func (all stubs) spell(s *stub, t types.Type) string {
	if basic, ok := t.(*types.Basic); ok && basic.Info()&types.IsUntyped != 0 {
		return ""
	}
	all.declareMentioned(t)
	return types.TypeString(t, s.qualify)
}

func (all stubs) declareMentioned(t types.Type) {
	switch t := t.(type) {
	case interface {
		Obj() *types.TypeName
		TypeArgs() *types.TypeList
	}: // a defined type or an alias
		all.declare(t.Obj())
		for argument := range t.TypeArgs().Types() {
			all.declareMentioned(argument)
		}
	case *types.Map:
		all.declareMentioned(t.Key())
		all.declareMentioned(t.Elem())
	case interface{ Elem() types.Type }:
		all.declareMentioned(t.Elem())
	case *types.Signature:
		for _, v := range slices.AppendSeq(slices.Collect(t.Params().Variables()), t.Results().Variables()) {
			all.declareMentioned(v.Type())
		}
	case *types.Struct:
		for field := range t.Fields() {
			all.declareMentioned(field.Type())
		}
	case *types.Interface:
		for method := range t.ExplicitMethods() {
			all.declareMentioned(method.Type())
		}
		for embedded := range t.EmbeddedTypes() {
			all.declareMentioned(embedded)
		}
	}
}
