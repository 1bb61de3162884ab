package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/bench"
	"github.com/vkattn/vkattn/internal/harness/trial"
)

// A checkResult is the outcome of one case on one kernel path.
type checkResult struct {
	Path      string     `json:"path"`
	Case      string     `json:"case"`
	MaxError  errorRatio `json:"max_error"`
	Tolerance float64    `json:"tolerance"`
	Passed    bool       `json:"passed"`
	Error     string     `json:"error,omitempty"`
}

// errorMeasure tells the reader of a report what its errors mean.
const errorMeasure = "An error is the largest difference from the reference, over the largest |V| that the row sees. " +
	"The rounding of a 16-bit output is discounted, so its error can be 0."

type checkReport struct {
	build
	Device       deviceReport   `json:"device"`
	Validated    bool           `json:"validated"`
	Checks       []checkResult  `json:"checks"`
	ErrorMeasure string         `json:"error_measure"`
	Bench        []bench.Result `json:"bench"`
	Warnings     []string       `json:"warnings"`
	Seconds      float64        `json:"seconds"`
	Passed       bool           `json:"passed"`
}

// A checker is the list of what to check.
type checker struct {
	path   string // part of the names of the paths to run
	cases  []checkCase
	shapes []bench.Shape
}

func setupCheck(flags *flag.FlagSet) action {
	c := &checker{cases: checkCases(), shapes: bench.Table()[:4]}
	flags.StringVar(&c.path, "path", "", "check only the kernel paths whose name holds `TEXT`; vkattn devices lists them")
	return c.run
}

// run goes on after a failure, since the pattern of failures is what finds a fault.
func (c *checker) run(ctx context.Context, inv *invocation) error {
	start := time.Now()
	dev, err := inv.openDevice()
	if err != nil {
		return err
	}
	r := &checkReport{build: thisBuild(), Device: newDeviceReport(dev.Info(), true), Validated: inv.validate, ErrorMeasure: errorMeasure}
	paths := slices.DeleteFunc(attention.Paths(dev.Info()), func(p attention.Path) bool { return !strings.Contains(p.Name, c.path) })
	if len(paths) == 0 {
		return usagef("no kernel path has %q in its name; there are %q", c.path, r.Device.Paths)
	}

	failed := 0
	check := func(path, name string, run func() (worst, tolerance float64, err error)) {
		if ctx.Err() != nil || dev.Err() != nil {
			return
		}
		fmt.Fprintf(inv.stderr, "%s: %s\n", path, name) // first, in case the driver crashes
		worst, tolerance, err := run()
		result := checkResult{Path: path, Case: name, MaxError: errorRatio(worst), Tolerance: tolerance}
		if err = cmp.Or(err, dev.Validation()); err != nil {
			result.Error = message(err)
		}
		if result.Passed = err == nil && worst <= tolerance; !result.Passed {
			failed++
		}
		r.Checks = append(r.Checks, result)
	}
	for _, path := range paths {
		for _, one := range c.cases {
			check(path.Name, one.name, func() (float64, float64, error) { return one.run(ctx, dev, path, inv.warnOnce) })
		}
	}
	for _, t := range []engine.DType{engine.E4M3, engine.E5M2, engine.F16} {
		check("scaling", fmt.Sprintf("casts to and from %v", t), func() (float64, float64, error) { return 0, 0, checkCasts(ctx, dev, t) })
	}
	for _, shape := range c.shapes {
		check("benchmark", shape.Name, func() (float64, float64, error) {
			result, err := bench.Measure(ctx, dev, shape, trial.Case{}, 200*time.Millisecond)
			if err == nil {
				r.Bench = append(r.Bench, result)
			}
			return result.MaxError, result.Tolerance, err
		})
	}
	if err := ctx.Err(); err != nil {
		return err
	}

	r.Warnings, r.Seconds, r.Passed = inv.warned, time.Since(start).Seconds(), failed == 0
	if err := inv.print(r, r.write); err != nil || r.Passed {
		return err
	}
	return fmt.Errorf("%d of %d checks failed; please paste the report into a bug report", failed, len(r.Checks))
}

func (r *checkReport) write(w io.Writer) {
	fmt.Fprintf(w, "%v\n\n", r.build)
	r.Device.write(w)
	fmt.Fprintln(w, "\nresult\tmax error\ttolerance\tpath\tcase")
	for _, c := range r.Checks {
		fmt.Fprintf(w, "%s\t%.1e\t%g\t%s\t%s\n", outcome(c.Passed), c.MaxError, c.Tolerance, c.Path, c.Case)
	}
	fmt.Fprintf(w, "\n%s\n", r.ErrorMeasure)
	for _, c := range r.Checks {
		if c.Error != "" {
			fmt.Fprintf(w, "\n%s: %s: %s\n", c.Path, c.Case, c.Error)
		}
	}
	for _, warning := range r.Warnings {
		fmt.Fprintf(w, "\nwarning: %s\n", warning)
	}
	if len(r.Bench) > 0 {
		fmt.Fprintln(w)
		writeResults(w, r.Bench)
	}
	validation := "without"
	if r.Validated {
		validation = "with"
	}
	fmt.Fprintf(w, "\n%s: %s in %.0f s, %s validation\n", outcome(r.Passed), counted(len(r.Checks), "check"), r.Seconds, validation)
}
