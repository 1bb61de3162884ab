// Command vkattn runs, checks and times paged attention on a Vulkan device.
// docs/command.md is its reference.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"
)

// A command is one verb of the program.
type command struct {
	name    string
	operand string // the name of its one operand, or empty if it takes none
	summary string
	// setup declares the command's own flags, and returns what runs once they are parsed.
	setup func(flags *flag.FlagSet) action
}

// An action does a command's work. An error from usagef exits with 2, any other with 1.
type action func(ctx context.Context, inv *invocation) error

func commands() []command {
	return []command{
		{"devices", "", "List the Vulkan devices and their kernel paths", setupDevices},
		{"run", "FILE", "Run attention on the tensors of a safetensors file", setupRun},
		{"bench", "", "Time one shape, or the standard table", setupBench},
		{"check", "", "Check every kernel path against the reference, and print a report", setupCheck},
		{"tune", "", "Find the fastest kernels on this device, and save them", setupTune},
		{"generate", "", "Generate text with a model", setupGenerate},
		{"chat", "", "Hold a conversation with a model", setupChat},
		{"perplexity", "", "Measure what a cache type costs in quality and saves in memory", setupPerplexity},
		{"version", "", "Print the version", setupVersion},
	}
}

// The exit codes.
const (
	exitOK = iota
	exitFailed
	exitUsage
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C ends the program at once
	os.Exit(execute(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// execute runs a command line, without the program's name, and returns the exit code.
func execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	if len(args) == 0 {
		printOverview(stderr)
		return exitUsage
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	out := &output{to: stdout, stop: cancel}

	name, args := args[0], args[1:]
	switch name {
	case "help", "-h", "-help", "--help":
		if len(args) == 0 {
			printOverview(out)
			return report(ctx, stderr, "help", out.err)
		}
		name, args = args[0], []string{"--help"}
	case "-version", "--version":
		name = "version"
	}
	table := commands()
	i := slices.IndexFunc(table, func(c command) bool { return c.name == name })
	if i < 0 {
		fmt.Fprintf(stderr, "vkattn: %q is not a command, and the command comes first.\nRun 'vkattn help' for the list.\n", name)
		return exitUsage
	}

	err := table[i].run(ctx, args, out, stderr)
	return report(ctx, stderr, name, cmp.Or(out.err, err))
}

// report prints how the named command failed, if it did, and returns the exit code.
func report(ctx context.Context, stderr io.Writer, name string, err error) int {
	switch {
	case err == nil:
		return exitOK
	case errors.As(err, new(usageError)):
		fmt.Fprintf(stderr, "vkattn %s: %s\nRun 'vkattn %[1]s --help' for its usage.\n", name, message(err))
		return exitUsage
	case ctx.Err() != nil && !errors.Is(err, errOutput):
		fmt.Fprintf(stderr, "vkattn %s: interrupted\n", name)
	default:
		fmt.Fprintf(stderr, "vkattn %s: %s\n", name, message(err))
	}
	return exitFailed
}

// message is err without the library's prefix, which the line already starts with.
func message(err error) string { return strings.ReplaceAll(err.Error(), "vkattn: ", "") }

func (c command) run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	inv := &invocation{stdout: stdout, stderr: stderr, flags: flag.NewFlagSet(c.name, flag.ContinueOnError)}
	inv.flags.StringVar(&inv.device, "device", "", "the device, by `INDEX|NAME`; part of a name is enough (default: $VKATTN_DEVICE, then the best)")
	cardFlag(inv.flags, &inv.as)
	inv.flags.BoolVar(&inv.validate, "validate", false, "run under Khronos validation; any message is a failure")
	inv.flags.BoolVar(&inv.json, "json", false, "print the result as one JSON value")
	act := c.setup(inv.flags)

	operands, err := parseFlags(inv.flags, args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		c.printHelp(stdout, inv.flags)
		return nil
	case err != nil:
		return err
	case c.operand == "" && len(operands) > 0:
		return usagef("unexpected argument %q", operands[0])
	case c.operand != "" && len(operands) != 1:
		return usagef("want one %s, got %d arguments %q", c.operand, len(operands), operands)
	case c.operand != "":
		inv.operand = operands[0]
	}
	return errors.Join(act(ctx, inv), inv.closeDevice())
}

func printOverview(w io.Writer) {
	fmt.Fprint(w, "vkattn runs paged attention on a Vulkan device.\n\nUsage: vkattn COMMAND [flags]\n\n")
	table := newTable(w)
	for _, c := range commands() {
		fmt.Fprintf(table, "  %s %s\t%s\n", c.name, c.operand, c.summary)
	}
	_ = table.Flush() // nowhere is left to report it
	fmt.Fprint(w, "\nRun 'vkattn COMMAND --help' for a command's flags.\n")
}

func (c command) printHelp(w io.Writer, flags *flag.FlagSet) {
	fmt.Fprintf(w, "%s.\n\nUsage: vkattn %s [flags]\n\n", c.summary, strings.TrimSpace(c.name+" "+c.operand))
	table := newTable(w)
	flags.VisitAll(func(f *flag.Flag) {
		value, usage := flag.UnquoteUsage(f)
		if !slices.Contains([]string{"", "0", "false", "[]"}, f.DefValue) {
			usage += " (default: " + f.DefValue + ")"
		}
		fmt.Fprintf(table, "  %s %s\t%s\n", spell(f.Name), value, usage)
	})
	_ = table.Flush() // nowhere is left to report it
}

// newTable aligns tab-separated columns. Flush it.
func newTable(w io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(w, 0, 0, 2, ' ', 0) }
