package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/bench"
)

// largeBytes is the size of a layer from which decode should be bound by memory alone.
const largeBytes = 256 << 20

// A target is a speed that every shape to which it applies should reach.
type target struct {
	claim  string
	least  float64
	ratios []ratio
}

// A ratio is a rival's time over vkattn's, or 0 if the rival has none.
type ratio struct {
	shape string
	value float64
}

func targets(shapes []timedShape) []target {
	floor := target{claim: "Decode over 256 MiB or more reaches 0.85 of the read floor's bandwidth", least: 0.85}
	fp8 := target{claim: "FP8 decode of that size is 1.6 times as fast as f16", least: 1.6}
	decode := target{claim: "Decode is no slower than ggml's Vulkan backend", least: 1}
	prefill := target{claim: "Prefill is no slower than ggml's Vulkan backend", least: 1}
	for _, s := range shapes {
		add := func(t *target, rivalMS float64) { t.ratios = append(t.ratios, ratio{s.Name, rivalMS / s.MS}) }
		decodes := !slices.ContainsFunc(s.Groups, func(g bench.Group) bool { return g.QLen > 1 })
		if decodes && s.Bytes >= largeBytes {
			add(&floor, s.FloorMS)
			if s.Type == engine.E4M3 {
				add(&fp8, timeInF16(shapes, s.Shape))
			}
		}
		switch {
		case len(s.Groups) > 1: // ggml has no ragged batches
		case decodes:
			add(&decode, s.GgmlMS)
		default:
			add(&prefill, s.GgmlMS)
		}
	}
	return []target{floor, fp8, decode, prefill}
}

func timeInF16(shapes []timedShape, like bench.Shape) float64 {
	for _, s := range shapes {
		if s.Type == engine.F16 && s.Heads() == like.Heads() && s.Lengths() == like.Lengths() {
			return s.MS
		}
	}
	return 0
}

func (t target) verdict() string {
	measured := 0
	for _, r := range t.ratios {
		if r.value == 0 {
			continue
		}
		if r.value < t.least {
			return "**missed**"
		}
		measured++
	}
	switch {
	case measured == 0:
		return "not measured"
	case measured < len(t.ratios):
		return "incomplete"
	default:
		return "met by the shapes measured"
	}
}

// figures lists the ratios, the worst first.
func (t target) figures() string {
	var list []string
	for _, r := range slices.SortedStableFunc(slices.Values(t.ratios), func(a, b ratio) int { return cmp.Compare(a.value, b.value) }) {
		figure := "–"
		if r.value > 0 {
			figure = fmt.Sprintf("%.3f", r.value)
		}
		list = append(list, r.shape+" "+figure)
	}
	return cmp.Or(strings.Join(list, ", "), "–")
}
