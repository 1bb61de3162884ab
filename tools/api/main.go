// Command api fails when an exported name of the last release is gone or has
// changed, as apidiff judges it. It is a module of its own, so that the library
// does not depend on what it imports.
//
// The release is kept in release.txt as Go declarations, which any later Go can
// read. Run it in this folder; -renew rewrites that file from the working tree.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"
)

func main() {
	root := flag.String("module", "../..", "the module's `FOLDER`")
	baseline := flag.String("baseline", "release.txt", "the `FILE` with the release's declarations")
	renewing := flag.Bool("renew", false, "rewrite the baseline from the module")
	flag.Parse()

	action := check
	if *renewing {
		action = renew
	}
	if err := action(*root, *baseline); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// check lists the ways in which the module at root breaks the baseline.
func check(root, baseline string) error {
	current, err := load(root)
	if err != nil {
		return err
	}
	text, err := os.ReadFile(baseline)
	if err != nil {
		return err
	}
	released, err := parseDeclarations(current.Path, text)
	if err != nil {
		return fmt.Errorf("%s: %w", baseline, err)
	}
	var breaks []string
	for _, change := range apidiff.ModuleChanges(released, current).Changes {
		if !change.Compatible {
			breaks = append(breaks, change.Message)
		}
	}
	if len(breaks) > 0 {
		return fmt.Errorf("these changes break programs built on the last release:\n  %s", strings.Join(breaks, "\n  "))
	}
	fmt.Printf("The %d public packages of the last release are kept.\n", len(released.Packages))
	return nil
}

// renew writes a baseline only if it reads back as the very same API.
func renew(root, baseline string) error {
	current, err := load(root)
	if err != nil {
		return err
	}
	text, err := formatDeclarations(current)
	if err != nil {
		return err
	}
	written, err := parseDeclarations(current.Path, text)
	if err != nil {
		return err
	}
	report := apidiff.ModuleChanges(written, current)
	if len(report.Changes) > 0 {
		return fmt.Errorf("the declarations do not match the module:\n%s", report)
	}
	return os.WriteFile(baseline, text, 0o644)
}

// load returns the packages of a module that another module can import.
func load(root string) (*apidiff.Module, error) {
	config := &packages.Config{Dir: root, Mode: packages.NeedName | packages.NeedModule | packages.NeedTypes | packages.NeedSyntax}
	all, err := packages.Load(config, "./...")
	if err != nil {
		return nil, err
	}
	if packages.PrintErrors(all) > 0 || len(all) == 0 {
		return nil, errors.New("the module does not build")
	}
	module := &apidiff.Module{Path: all[0].Module.Path}
	for _, p := range all {
		if p.Name != "main" && !isInternal(p.PkgPath) {
			module.Packages = append(module.Packages, p.Types)
		}
	}
	return module, nil
}

func isInternal(path string) bool { return slices.Contains(strings.Split(path, "/"), "internal") }
