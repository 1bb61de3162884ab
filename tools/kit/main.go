// Command kit checks and times a GPU with the programs that lie beside it, and
// writes a report. `make gpu-kit` packs them, and README.md is their manual.
//
// Every use of the device is a process of its own, so a driver that crashes or
// hangs costs only one part.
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
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/vkattn/vkattn/internal/tuning"
)

// release is set by the linker.
var release = "devel"

// A kit is one run of some parts.
type kit struct {
	home   string // holds the programs, and takes temporary files
	out    string
	python string
	small  bool
	limit  time.Duration

	env     []string // what Vulkan programs need, beyond the user's environment
	log     io.Writer
	results results
}

func main() {
	k := &kit{}
	flag.StringVar(&k.out, "out", "gpu-report", "write the report to this `folder`")
	flag.StringVar(&k.python, "python", "python3", "the `interpreter` that has PyTorch")
	flag.BoolVar(&k.small, "small", false, "use small sizes, which a CPU driver can run")
	flag.DurationVar(&k.limit, "limit", 8*time.Minute, "the time for all chosen parts together")
	device := flag.String("device", os.Getenv("VKATTN_DEVICE"), "the device, by `index or name`")
	timed := flag.String("time-model", "", "only write the model to this GGUF `file`, time it, and print JSON lines")
	written := flag.String("write-model", "", "only write the model to this GGUF `file`, which needs no device")
	weights := mixQ4
	flag.Var(&weights, "weights", "the `type` for --time-model and --write-model: bf16, Q8_0 or Q4_K_M")
	flag.Usage = func() {
		fmt.Fprintf(os.Stderr, "Usage: run [flags] [parts]\n\nThe parts are %s; by default, all.\n\n", partNames())
		flag.PrintDefaults()
	}
	flag.Parse()
	parts, err := chooseParts(flag.Args())
	if err == nil && k.limit <= 0 {
		err = fmt.Errorf("--limit is %v, want more than 0", k.limit)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "kit:", err)
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	switch {
	case *written != "":
		err = writeModel(ctx, *written, newLlama(weights, k.small))
	case *timed != "":
		err = timeModel(ctx, *timed, weights, k.small, os.Stdout)
	default:
		err = k.start(ctx, *device, parts)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "kit:", err)
		os.Exit(1)
	}
}

func partNames() string {
	var names []string
	for _, p := range allParts() {
		names = append(names, p.name)
	}
	return strings.Join(names, ", ")
}

// chooseParts returns the named parts in their usual order, or all if there is no name.
func chooseParts(names []string) ([]part, error) {
	parts := allParts()
	for _, name := range names {
		if !slices.ContainsFunc(parts, func(p part) bool { return p.name == name }) {
			return nil, fmt.Errorf("no part is named %q; there are %s, and flags come before them", name, partNames())
		}
	}
	return slices.DeleteFunc(parts, func(p part) bool { return len(names) > 0 && !slices.Contains(names, p.name) }), nil
}

func (k *kit) start(ctx context.Context, device string, parts []part) (err error) {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	k.home = filepath.Dir(self)
	err = os.MkdirAll(k.out, 0o777)
	if err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(k.out, "log.txt"))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, log.Close()) }()
	k.log = io.MultiWriter(log, os.Stderr)
	k.env = []string{"VKATTN_DEVICE=" + device, tuning.Variable + "=" + cmp.Or(os.Getenv(tuning.Variable), k.out)}

	err = k.run(ctx, parts)
	fmt.Print(k.results.summary())
	fmt.Printf("The report is %s\n", filepath.Join(k.out, "report.md"))
	return err
}

// run finds the device and runs the parts on it. It saves the report after each.
func (k *kit) run(ctx context.Context, parts []part) error {
	end := time.Now().Add(k.limit)
	k.results = results{Release: release, Began: time.Now().UTC(), Small: k.small}
	if !k.runPart(ctx, part{name: "driver", run: (*kit).findDriver}, min(k.limit, time.Minute)) {
		return errors.Join(errors.New(k.results.Parts[0].Error), k.results.save(k.out))
	}

	shares := 0
	for _, p := range parts {
		shares += p.share
	}
	var troubled []string
	for _, p := range parts {
		limit := time.Until(end) / time.Duration(shares) * time.Duration(p.share)
		shares -= p.share
		if !k.runPart(ctx, p, limit) {
			troubled = append(troubled, p.name)
		}
		err := k.results.save(k.out)
		if err != nil {
			return err
		}
	}
	if len(troubled) > 0 {
		return fmt.Errorf("these parts did not pass: %s", strings.Join(troubled, ", "))
	}
	return nil
}

// runPart adds the part's outcome to the results, and reports whether nothing went wrong.
func (k *kit) runPart(ctx context.Context, p part, limit time.Duration) bool {
	fmt.Fprintf(k.log, "\n== %s, for at most %.0f s ==\n", p.name, limit.Seconds())
	limited, cancel := context.WithTimeout(ctx, limit-min(gracePeriod, limit/2))
	defer cancel()
	began := time.Now()
	text, err := p.run(k, limited)

	o := outcome{Name: p.name, Seconds: time.Since(began).Seconds(), text: text}
	switch {
	case err == nil:
		o.Status = passed
	case errors.Is(err, errNotInstalled):
		o.Status = skipped
	case ctx.Err() != nil:
		o.Status = interrupted
	case limited.Err() != nil:
		o.Status = timedOut
	default:
		o.Status = failed
	}
	if err != nil {
		o.Error = err.Error()
	}
	k.results.Parts = append(k.results.Parts, o)
	return o.Status == passed || o.Status == skipped
}
