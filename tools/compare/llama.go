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

// llamaCommands returns the tools of llama.cpp that time a workload, with their flags. llama-bench
// runs with and without flash attention, since either may be the faster.
func llamaCommands(w workload, onCPUDriver bool) []string {
	const common = "-r 1 -o jsonl"
	decode := fmt.Sprintf("bench -p 0 -n %d -d %d %s", w.Steps, w.Prompt, common)
	switch {
	case w.Batch > 1:
		return []string{fmt.Sprintf("batched-bench -npl %d -npp %d -ntg %d -c %d --output-format jsonl", w.Batch, w.Prompt, w.Steps, w.Batch*(w.Prompt+w.Steps+256))}
	case w.Steps == 0:
		return []string{fmt.Sprintf("bench -p %d -n 0 %s -fa 0,1", w.Prompt, common)}
	case w.Prompt > 1 && onCPUDriver:
		// The driver would take minutes over the prompt. Native code goes first, and leaves it the cache.
		return []string{decode + " -fa 0 -dev none,Vulkan0", decode + " -fa 1 -dev none,Vulkan0"}
	}
	return []string{decode + " -fa 0,1"}
}

// llamaRate returns llama.cpp's best tokens a second on a Vulkan device, or on the CPU for nil.
func (c comparison) llamaRate(ctx context.Context, device *engine.Info, path string, w workload) (best float64, err error) {
	for _, command := range llamaCommands(w, device != nil && device.Kind == engine.CPU) {
		rate, err := c.runLlama(ctx, device, append(strings.Fields(command), "-m", path, "-t", fmt.Sprint(runtime.NumCPU())))
		if err != nil {
			return 0, err
		}
		best = max(best, rate)
	}
	return best, nil
}

func (c comparison) runLlama(ctx context.Context, device *engine.Info, args []string) (best float64, err error) {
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
			Devices     string    `json:"devices"`
			Rates       []float64 `json:"samples_ts"`
			BatchedRate float64   `json:"speed_tg"`
		}
		if json.Unmarshal(line, &result) == nil && (device == nil || result.Devices != "none") {
			best = slices.Max(append(result.Rates, result.BatchedRate, best))
		}
	}
	if best == 0 {
		return 0, fmt.Errorf("%v printed %q, want JSON with a rate", peer, output)
	}
	return best, nil
}
