package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/vkattn/vkattn/internal/harness/bench"
	"github.com/vkattn/vkattn/internal/harness/trial"
)

// results are all that a run has found so far.
type results struct {
	Release string       `json:"release"`
	Began   time.Time    `json:"began"`
	Small   bool         `json:"small"`
	Device  device       `json:"device"`
	Parts   []outcome    `json:"parts"`
	Shapes  []timedShape `json:"shapes"`
	SDPA    []sdpaTime   `json:"sdpa"`
	Model   []modelTime  `json:"model"`
}

// How a part ended.
const (
	passed      = "passed"
	skipped     = "skipped"
	failed      = "failed"
	timedOut    = "timed out"
	interrupted = "interrupted"
)

type outcome struct {
	Name    string  `json:"name"`
	Status  string  `json:"status"`
	Seconds float64 `json:"seconds"`
	Error   string  `json:"error,omitempty"`
	text    string
}

// A timedShape is what the kit reads of a row of tools/compare. GgmlMS is 0 if ggml did not run it.
type timedShape struct {
	bench.Shape
	trial.Rotation
	Bytes        int64   `json:"bytes"`
	MS           float64 `json:"min_ms"`
	FloorMS      float64 `json:"floor_ms"`
	ArithmeticMS float64 `json:"arithmetic_ms"`
	GgmlMS       float64 `json:"ggml_vulkan_ms"`
}

// An sdpaTime is a line of sdpa.py's output.
type sdpaTime struct {
	Name string  `json:"name"`
	MS   float64 `json:"min_ms"`
	Peer string  `json:"peer"`
}

func (r *results) save(folder string) error {
	text := r.summary()
	for _, o := range r.Parts {
		text += fmt.Sprintf("## %s: %s\n\n", o.Name, o.Status)
		for _, block := range []string{o.text, verbatim(o.Error)} {
			if block != "" {
				text += block + "\n"
			}
		}
	}
	return errors.Join(os.WriteFile(filepath.Join(folder, "report.md"), []byte(text), 0o666), writeJSON(filepath.Join(folder, "results.json"), r))
}

// summary is the head of the report: the parts and the targets.
func (r *results) summary() string {
	var text strings.Builder
	fmt.Fprintf(&text, "# vkattn %s: GPU report\n\n%s\n\n", r.Release, strings.TrimSpace(r.Began.Format("2006-01-02 15:04 UTC. ")+r.Device.Name))
	text.WriteString("|Part|Outcome|Seconds|\n|---|---|--:|\n")
	for _, o := range r.Parts {
		fmt.Fprintf(&text, "|%s|%s|%.0f|\n", o.Name, o.Status, o.Seconds)
	}

	text.WriteString("\n## Targets\n\n")
	judged := !r.Small && !r.Device.isCPU()
	if !judged {
		text.WriteString("The targets hold for a GPU at full sizes, so this run judges none.\n\n")
	}
	text.WriteString("|Target|Verdict|Measured|\n|---|---|---|\n")
	for _, t := range targets(r.Shapes) {
		verdict := "not judged"
		if judged {
			verdict = t.verdict()
		}
		fmt.Fprintf(&text, "|%s|%s|%s|\n", t.claim, verdict, t.figures())
	}
	return text.String() + "\n"
}

func (r *results) sdpaTable() string {
	if len(r.SDPA) == 0 {
		return ""
	}
	var text strings.Builder
	fmt.Fprintf(&text, "%s, with f16 queries and a dense cache. Least times in ms.\n\n", r.SDPA[0].Peer)
	text.WriteString("|Shape|SDPA|vkattn|Speed-up|\n|---|--:|--:|--:|\n")
	for _, peer := range r.SDPA {
		ours := "–|–"
		i := slices.IndexFunc(r.Shapes, func(s timedShape) bool { return s.Name == peer.Name })
		if i >= 0 {
			ours = fmt.Sprintf("%.4f|%.2f×", r.Shapes[i].MS, peer.MS/r.Shapes[i].MS)
		}
		fmt.Fprintf(&text, "|%s|%.4f|%s|\n", peer.Name, peer.MS, ours)
	}
	return text.String()
}

func (r *results) modelTable() string {
	if len(r.Model) == 0 {
		return ""
	}
	var text strings.Builder
	for i, m := range r.Model {
		if i == 0 || m.Model != r.Model[i-1].Model {
			fmt.Fprintf(&text, "%s.\n\n", m.Model)
		}
	}
	text.WriteString("|Weights|Batch|Prompt tokens|Prefill tokens/s|Decode tokens/s|ms a decode step|GB/s of weights in decode|\n|---|--:|--:|--:|--:|--:|--:|\n")
	for _, m := range r.Model {
		fmt.Fprintf(&text, "|%s|%d|%d|%.1f|%.1f|%.2f|%.1f|\n", m.Weights, m.Batch, m.Prompt, m.PrefillRate, m.DecodeRate, m.StepMS, m.GBPerSecond)
	}
	return text.String()
}

// verbatim returns text as a Markdown code block, which nothing in the text can end.
func verbatim(text string) string {
	text = strings.TrimSpace(text)
	if text == "" {
		return ""
	}
	return "    " + strings.ReplaceAll(text, "\n", "\n    ") + "\n"
}
