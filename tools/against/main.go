// Command against times the working tree beside another commit. It builds
// vkattn from both, has the two builds take turns on the standard table and on
// a model, and prints the ratios of their least times. Run it from the root of
// the repository, with `make against REF=COMMIT`.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"os"
	"os/signal"
	"text/tabwriter"
	"time"
)

// A contest says what to time, and how often.
type contest struct {
	shapes, model           string // either may be empty
	promptTokens, newTokens int
	rounds                  int
	budget                  time.Duration // of one shape in one round
}

// A row is one piece of work.
type row struct {
	name    string
	measure func(context.Context, build) (ms float64, err error)
	leastMS [2]float64 // of the commit, and of the working tree
}

func main() {
	var c contest
	ref := flag.String("ref", "HEAD", "the `commit` to compare with")
	flag.StringVar(&c.shapes, "shapes", "*", "`names` of the standard table, with commas between them; * matches anything, and '' nothing")
	flag.StringVar(&c.model, "model", "HuggingFaceTB/SmolLM2-135M-Instruct", "a Hugging Face `id or folder`; '' times no model")
	flag.IntVar(&c.promptTokens, "prompt-tokens", 256, "the length of the model's prefill")
	flag.IntVar(&c.newTokens, "new-tokens", 64, "the steps of the model's decode")
	flag.IntVar(&c.rounds, "rounds", 3, "how many turns each build gets on a row")
	flag.DurationVar(&c.budget, "time", 500*time.Millisecond, "how long a shape repeats in a turn")
	flag.Parse()
	if flag.NArg() > 0 || min(c.rounds, c.promptTokens, c.newTokens) < 1 || c.shapes+c.model == "" {
		fmt.Fprintln(os.Stderr, "against: it takes flags only, counts of 1 or more, and some shape or a model")
		os.Exit(2)
	}
	if err := c.run(*ref); err != nil {
		fmt.Fprintln(os.Stderr, "against:", err)
		os.Exit(1)
	}
}

func (c contest) run(ref string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	folder, err := os.MkdirTemp("", "vkattn-against-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(folder)) }()

	fmt.Fprintf(os.Stderr, "building %s and the working tree\n", ref)
	builds, err := buildBoth(ctx, ref, folder)
	if err != nil {
		return err
	}
	rows, err := c.rows(ctx, builds[0])
	if err != nil {
		return err
	}
	for i := range rows {
		fmt.Fprintf(os.Stderr, "[%d/%d] %s\n", i+1, len(rows), rows[i].name)
		if err := rows[i].takeTurns(ctx, builds, c.rounds); err != nil {
			return err
		}
	}
	return writeRatios(os.Stdout, ref, rows)
}

// rows takes the table from the commit's build, since a later table only has more shapes.
func (c contest) rows(ctx context.Context, old build) ([]row, error) {
	var rows []row
	if c.shapes != "" {
		shapes, err := old.bench(ctx, c.shapes, 0)
		if err != nil {
			return nil, err
		}
		for _, shape := range shapes {
			rows = append(rows, row{name: shape.Name, measure: func(ctx context.Context, b build) (float64, error) {
				return b.timeShape(ctx, shape.Name, c.budget)
			}})
		}
	}
	if c.model != "" {
		rows = append(rows,
			c.modelRow(fmt.Sprintf("model prefill of %d", c.promptTokens), c.promptTokens, 1),
			c.modelRow(fmt.Sprintf("model decode of %d", c.newTokens), 2*pattern, c.newTokens))
	}
	return rows, nil
}

// modelRow gives each build an untimed run first, since a model's time includes
// compiling whichever kernels the driver has not cached.
func (c contest) modelRow(name string, promptTokens, newTokens int) row {
	warm := map[build]bool{}
	return row{name: name, measure: func(ctx context.Context, b build) (float64, error) {
		if !warm[b] {
			warm[b] = true
			if _, err := b.timeModel(ctx, c.model, promptTokens, newTokens); err != nil {
				return 0, err
			}
		}
		return b.timeModel(ctx, c.model, promptTokens, newTokens)
	}}
}

// takeTurns alternates the builds, and which goes first, so that a noisy spell slows both.
func (r *row) takeTurns(ctx context.Context, builds [2]build, rounds int) error {
	r.leastMS = [2]float64{math.Inf(1), math.Inf(1)}
	for round := range rounds {
		for turn := range 2 {
			i := (round + turn) % 2
			ms, err := r.measure(ctx, builds[i])
			if err != nil {
				return fmt.Errorf("%s, by %s: %w", r.name, builds[i].name, err)
			}
			r.leastMS[i] = min(r.leastMS[i], ms)
		}
	}
	return nil
}

func writeRatios(w io.Writer, ref string, rows []row) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "least ms\t%s\tworking tree\tratio (above 1 is slower)\n", ref)
	logs := 0.0
	for _, r := range rows {
		ratio := r.leastMS[1] / r.leastMS[0]
		logs += math.Log(ratio)
		fmt.Fprintf(table, "%s\t%.3f\t%.3f\t%.3f\n", r.name, r.leastMS[0], r.leastMS[1], ratio)
	}
	fmt.Fprintf(table, "geometric mean\t\t\t%.3f\n", math.Exp(logs/float64(len(rows))))
	return table.Flush()
}
