package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"
)

// release is set by the linker in the archives of `make dist`.
var release string

// A build says which program this is.
type build struct {
	Version string `json:"version"`
	Go      string `json:"go"`
	System  string `json:"system"`
}

func thisBuild() build {
	b := build{Version: "(devel)", Go: runtime.Version(), System: runtime.GOOS + "/" + runtime.GOARCH}
	if release != "" {
		b.Version = release
	} else if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		b.Version = info.Main.Version
	}
	return b
}

func (b build) String() string { return fmt.Sprintf("vkattn %s, %s, %s", b.Version, b.Go, b.System) }

func setupVersion(*flag.FlagSet) action {
	return func(_ context.Context, inv *invocation) error {
		b := thisBuild()
		return inv.print(b, func(w io.Writer) { fmt.Fprintln(w, b) })
	}
}
