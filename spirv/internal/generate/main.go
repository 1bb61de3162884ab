// Command generate compiles the stale kernels of glsl/ into spirv/modules/,
// and removes the modules that have no source. It needs glslc and SPIRV-Tools.
//
//	go run ./spirv/internal/generate [-force] [KERNEL...]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"

	"github.com/vkattn/vkattn/spirv/internal/kernels"
)

func main() {
	root := flag.String("root", ".", "the repository's root `folder`")
	force := flag.Bool("force", false, "rebuild fresh kernels too")
	flag.Parse()
	if err := generate(context.Background(), kernels.In(*root), flag.Args(), *force, log.New(os.Stdout, "", 0)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// generate builds the named kernels, or all when none is named. A broken kernel does not stop the others.
func generate(ctx context.Context, tree kernels.Tree, only []string, force bool, progress *log.Logger) error {
	names := only
	if len(only) == 0 {
		var err error
		if names, err = tree.Names(); err != nil {
			return err
		}
	}
	var failures []error
	for _, name := range names {
		built, err := tree.Build(ctx, name, force)
		if err != nil {
			failures = append(failures, err)
		} else if built {
			progress.Println("built", name)
		}
	}
	orphans, err := tree.Orphans()
	failures = append(failures, err)
	for _, file := range orphans {
		if len(only) == 0 || slices.Contains(only, kernels.Owner(file)) {
			progress.Println("removing", file)
			failures = append(failures, os.Remove(filepath.Join(tree.Modules, file)))
		}
	}
	return errors.Join(failures...)
}
