package main

import (
	"errors"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/txtar"
)

// An archiveImporter takes the module's packages from an archive, and the others from Go.
type archiveImporter struct {
	sources  map[string][]byte
	checked  map[string]*types.Package
	files    *token.FileSet
	standard types.Importer
}

// parseDeclarations is the reverse of formatDeclarations.
func parseDeclarations(modulePath string, text []byte) (*apidiff.Module, error) {
	files := txtar.Parse(text).Files
	from := archiveImporter{map[string][]byte{}, map[string]*types.Package{}, token.NewFileSet(), importer.Default()}
	for _, file := range files {
		from.sources[file.Name] = file.Data
	}
	module := &apidiff.Module{Path: modulePath}
	for _, file := range files {
		pkg, err := from.Import(file.Name)
		if err != nil {
			return nil, err
		}
		if !isInternal(file.Name) {
			module.Packages = append(module.Packages, pkg)
		}
	}
	if len(module.Packages) == 0 {
		return nil, errors.New("it declares no package")
	}
	return module, nil
}

func (a archiveImporter) Import(path string) (*types.Package, error) {
	source, archived := a.sources[path]
	if !archived {
		return a.standard.Import(path)
	}
	if a.checked[path] != nil {
		return a.checked[path], nil
	}
	file, err := parser.ParseFile(a.files, path, source, 0)
	if err != nil {
		return nil, err
	}
	config := types.Config{Importer: a, IgnoreFuncBodies: true}
	a.checked[path], err = config.Check(path, a.files, []*ast.File{file}, nil)
	return a.checked[path], err
}
