package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"slices"

	"github.com/vkattn/vkattn/engine"
)

// An invocation is what every command gets: its streams, its operand and the shared flags.
type invocation struct {
	stdout, stderr io.Writer // for results; for progress and warnings
	flags          *flag.FlagSet
	operand        string

	device, as     string
	validate, json bool

	opened    *engine.Device
	warned    []string
	readStdin bool
}

// openDevice returns the device that the flags choose. It is closed when the command ends.
func (inv *invocation) openDevice() (dev *engine.Device, err error) {
	if inv.opened == nil {
		inv.opened, err = engine.Open(engine.Options{Device: inv.device, As: inv.as, Validate: inv.validate})
	}
	return inv.opened, err
}

// closeDevice frees all that is on the device, and returns any validation messages.
func (inv *invocation) closeDevice() error {
	if inv.opened == nil {
		return nil
	}
	return inv.opened.Close()
}

// given reports whether any of the named flags is on the command line.
func (inv *invocation) given(names ...string) (found bool) {
	inv.flags.Visit(func(f *flag.Flag) { found = found || slices.Contains(names, f.Name) })
	return found
}

func (inv *invocation) warnf(format string, args ...any) {
	fmt.Fprintf(inv.stderr, "warning: "+format+"\n", args...)
}

// warnOnce passes on a warning of the library, unless it is nil or a repeat.
func (inv *invocation) warnOnce(warning error) {
	if warning != nil && !slices.Contains(inv.warned, message(warning)) {
		inv.warned = append(inv.warned, message(warning))
		inv.warnf("%s", message(warning))
	}
}

// print writes a result: value under --json, and otherwise what text writes,
// with tab-separated columns aligned.
func (inv *invocation) print(value any, text func(w io.Writer)) error {
	if inv.json {
		encoder := json.NewEncoder(inv.stdout)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(value)
	}
	table := newTable(inv.stdout)
	text(table)
	return table.Flush()
}
