package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/vkattn/vkattn/internal/atomicfile"
	"github.com/vkattn/vkattn/internal/harness/bench"
	"github.com/vkattn/vkattn/internal/harness/trial"
)

// A row holds a shape's least times. Zero means that the contestant cannot run it, or failed.
type row struct {
	bench.Shape
	trial.Rotation
	Bytes        int64   `json:"bytes"` // of keys and values in a layer
	MaxError     float64 `json:"max_error"`
	MS           float64 `json:"min_ms"`
	VulkanMS     float64 `json:"ggml_vulkan_ms,omitempty"`
	NativeMS     float64 `json:"ggml_cpu_ms,omitempty"`
	FloorMS      float64 `json:"floor_ms"`
	ArithmeticMS float64 `json:"arithmetic_ms"`
	Ratios       ratios  `json:"ratios"`
}

type ratios struct {
	Vulkan float64 `json:"speedup_over_ggml_vulkan,omitempty"`
	Native float64 `json:"speedup_over_ggml_cpu,omitempty"`
	Floor  float64 `json:"time_over_larger_floor"`
}

type report struct {
	Device  string `json:"device"`
	Driver  string `json:"driver"`
	Threads int    `json:"cpu_threads"`
	Rounds  int    `json:"rounds"`
	Rows    []row  `json:"shapes"`
	Mean    ratios `json:"geometric_mean"`
}

func (r *report) add(one row) {
	one.Ratios = ratios{one.VulkanMS / one.MS, one.NativeMS / one.MS, one.MS / max(one.FloorMS, one.ArithmeticMS)}
	r.Rows = append(r.Rows, one)
	r.Mean = ratios{
		r.mean(func(r ratios) float64 { return r.Vulkan }),
		r.mean(func(r ratios) float64 { return r.Native }),
		r.mean(func(r ratios) float64 { return r.Floor }),
	}
}

// mean returns the geometric mean over the rows that have the ratio, or 0 if none does.
func (r *report) mean(pick func(ratios) float64) float64 {
	sum, count := 0.0, 0.0
	for _, one := range r.Rows {
		if ratio := pick(one.Ratios); ratio > 0 {
			sum, count = sum+math.Log(ratio), count+1
		}
	}
	if count == 0 {
		return 0
	}
	return math.Exp(sum / count)
}

func (r *report) save(stem string) error {
	if err := os.MkdirAll(filepath.Dir(stem), 0o777); err != nil {
		return err
	}
	return cmp.Or(
		atomicfile.Write(stem+".md", r.writeMarkdown),
		atomicfile.Write(stem+".json", r.writeJSON),
		atomicfile.Write(stem+".svg", r.writePlot))
}

func (r *report) writeJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(r)
}

// figure gives three significant digits with no exponent, and a dash for zero.
func figure(x float64, unit string) string {
	if x == 0 {
		return "–"
	}
	return strconv.FormatFloat(x, 'f', max(2-int(math.Floor(math.Log10(x))), 0), 64) + unit
}

func (r *report) writeMarkdown(w io.Writer) error {
	var text strings.Builder
	line := func(cells ...string) { fmt.Fprintf(&text, "|%s|\n", strings.Join(cells, "|")) }
	fmt.Fprintf(&text, "%s, %s, with %d CPU threads. Least times in ms; alternating rounds: %d.\n\n", r.Device, r.Driver, r.Threads, r.Rounds)
	line("Shape", "Heads, size", "Batch x queries x keys", "vkattn", "ggml Vulkan", "Speed-up", "ggml CPU", "Speed-up",
		"Read floor", "Arithmetic floor", "Over the larger floor")
	text.WriteString("|---|---|---|" + strings.Repeat("--:|", 8) + "\n")
	for _, one := range r.Rows {
		line(one.Name, one.Heads(), one.Lengths(), figure(one.MS, ""),
			figure(one.VulkanMS, ""), figure(one.Ratios.Vulkan, "×"), figure(one.NativeMS, ""), figure(one.Ratios.Native, "×"),
			figure(one.FloorMS, ""), figure(one.ArithmeticMS, ""), figure(one.Ratios.Floor, "×"))
	}
	line("**Geometric mean**", "", "", "", "", figure(r.Mean.Vulkan, "×"), "", figure(r.Mean.Native, "×"), "", "", figure(r.Mean.Floor, "×"))
	_, err := io.WriteString(w, text.String())
	return err
}
