package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"

	"github.com/vkattn/vkattn/engine"
)

// llamaArguments returns the tool of llama.cpp that times a workload, and its flags. llama-bench
// runs with and without flash attention, since either may be the faster.
func llamaArguments(w workload) string {
	const common = "-r 1 -fa 0,1 -o jsonl"
	switch {
	case w.Batch > 1:
		return fmt.Sprintf("batched-bench -npl %d -npp %d -ntg %d -c %d --output-format jsonl", w.Batch, w.Prompt, w.Steps, w.Batch*(w.Prompt+w.Steps+256))
	case w.Steps == 0:
		return fmt.Sprintf("bench -p %d -n 0 %s", w.Prompt, common)
	}
	return fmt.Sprintf("bench -p 0 -n %d -d %d %s", w.Steps, w.Prompt, common)
}

// llamaRate returns llama.cpp's best tokens a second on a Vulkan device, or on the CPU for nil.
func (c comparison) llamaRate(ctx context.Context, device *engine.Info, path string, w workload) (best float64, err error) {
	args := append(strings.Fields(llamaArguments(w)), "-m", path, "-t", fmt.Sprint(runtime.NumCPU()))
	env := os.Environ()
	if device == nil {
		args = append(args, "-dev", "none")
	} else {
		env = append(env, fmt.Sprint("GGML_VK_VISIBLE_DEVICES=", device.Index))
	}
	if device != nil && device.Kind == engine.CPU { // emulated matrices would make its prefill four times as slow
		env = append(env, "GGML_VK_DISABLE_COOPMAT=1", "GGML_VK_DISABLE_COOPMAT2=1")
	}
	var stderr bytes.Buffer
	peer := exec.CommandContext(ctx, c.llama, args...)
	peer.Env, peer.Stderr = env, &stderr
	output, err := peer.Output()
	if err != nil {
		return 0, fmt.Errorf("%v: %w\n%s", peer, err, bytes.TrimSpace(stderr.Bytes()))
	}
	for line := range bytes.Lines(output) {
		var result struct {
			Rates       []float64 `json:"samples_ts"`
			BatchedRate float64   `json:"speed_tg"`
		}
		if json.Unmarshal(line, &result) == nil {
			best = slices.Max(append(result.Rates, result.BatchedRate, best))
		}
	}
	if best == 0 {
		return 0, fmt.Errorf("%v printed %q, want JSON with a rate", peer, output)
	}
	return best, nil
}
