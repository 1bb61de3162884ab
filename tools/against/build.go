package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/vkattn/vkattn/internal/tuning"
)

// A build is the vkattn command of some version.
type build struct{ name, program string }

// buildBoth builds a commit and the working tree into folder, and leaves the repository as it is.
func buildBoth(ctx context.Context, ref, folder string) ([2]build, error) {
	builds := [2]build{{ref, filepath.Join(folder, "commit.exe")}, {"the working tree", filepath.Join(folder, "tree.exe")}}
	archive := filepath.Join(folder, "commit.tar")
	for _, line := range [][]string{
		{"git", "archive", "--prefix", "source/", "--output", archive, "--end-of-options", ref},
		{"tar", "-xf", archive, "-C", folder},
		{"go", "-C", filepath.Join(folder, "source"), "build", "-buildvcs=false", "-o", builds[0].program, "./tools/vkattn"},
		{"go", "build", "-buildvcs=false", "-o", builds[1].program, "./tools/vkattn"},
	} {
		output, err := exec.CommandContext(ctx, line[0], line[1:]...).CombinedOutput()
		if err != nil {
			return builds, fmt.Errorf("%s: %w\n%s", strings.Join(line, " "), err, output)
		}
	}
	return builds, nil
}

// call runs a command with its default kernels, decodes its JSON into result, and returns its messages.
func (b build) call(ctx context.Context, result any, args ...string) (string, error) {
	var messages bytes.Buffer
	command := exec.CommandContext(ctx, b.program, append(args, "--json")...)
	// A folder of its own has no winners of tuning, and remembers self-checks as a user's does.
	command.Env = append(os.Environ(), tuning.Variable+"="+b.program+".tuning")
	command.Stderr = &messages
	output, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%w\n%s", err, &messages)
	}
	return messages.String(), json.Unmarshal(output, result)
}

type shapeResult struct {
	Name  string  `json:"name"`
	MinMS float64 `json:"min_ms"`
}

func (b build) bench(ctx context.Context, shapes string, budget time.Duration) ([]shapeResult, error) {
	var results []shapeResult
	_, err := b.call(ctx, &results, "bench", "--shapes", shapes, "--time", budget.String())
	return results, err
}

func (b build) timeShape(ctx context.Context, name string, budget time.Duration) (ms float64, err error) {
	results, err := b.bench(ctx, name, budget)
	if err != nil {
		return 0, err
	}
	if len(results) != 1 {
		return 0, fmt.Errorf("%d results, want 1", len(results))
	}
	return results[0].MinMS, nil
}

// A prompt repeats a pattern of this many ids. A model goes on repeating it, and so does not end early.
const pattern = 4

// timeModel returns the time from the prompt to the last token, without loading.
func (b build) timeModel(ctx context.Context, model string, promptTokens, newTokens int) (ms float64, err error) {
	ids := make([]string, promptTokens)
	for i := range ids {
		ids[i] = strconv.Itoa(33 + i%pattern)
	}
	var completions []json.RawMessage
	messages, err := b.call(ctx, &completions, "generate", "--model", model,
		"--prompt-ids", strings.Join(ids, ","), "--max-tokens", strconv.Itoa(newTokens))
	if err != nil {
		return 0, err
	}
	return generationMS(messages, newTokens)
}

// generate's JSON has no times, so they come from its summary.
var summary = regexp.MustCompile(`(?m)^(\d+) tokens? in (\d+\.\d+) s.* (\d+\.\d+) tokens/s`)

func generationMS(messages string, newTokens int) (float64, error) {
	match := summary.FindStringSubmatch(messages)
	if match == nil {
		return 0, fmt.Errorf("generate gave no time in %q", messages)
	}
	if match[1] != strconv.Itoa(newTokens) {
		return 0, fmt.Errorf("the model ended after %s tokens; lower --new-tokens", match[1])
	}
	seconds, _ := strconv.ParseFloat(match[2], 64) // the pattern admits only numbers
	rate, _ := strconv.ParseFloat(match[3], 64)
	// The time has two decimals and the rate one. Take the one with more digits.
	if 10*rate > 100*seconds {
		seconds = float64(newTokens) / rate
	}
	return 1000 * seconds, nil
}
