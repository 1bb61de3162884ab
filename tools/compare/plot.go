package main

import (
	"fmt"
	"html"
	"io"
	"math"
	"strings"
)

// The plot's frame, in pixels.
const (
	plotWidth           = 820
	plotLeft, plotRight = 150, 730
	plotTop, rowHeight  = 86, 24
)

// A series is one contestant's mark. Its shape tells it apart without colour.
type series struct {
	name, mark string
	ms         func(row) float64
}

func allSeries() []series {
	return []series{
		{"larger floor", `<path d="M0-8V8" stroke="#57606a" stroke-width="2"/>`, func(r row) float64 { return max(r.FloorMS, r.ArithmeticMS) }},
		{"ggml CPU", `<path d="M0-6 6 5H-6Z" fill="#009e73"/>`, func(r row) float64 { return r.NativeMS }},
		{"ggml Vulkan", `<path d="M-5-5H5V5H-5Z" fill="#e69f00"/>`, func(r row) float64 { return r.VulkanMS }},
		{"vkattn", `<circle r="5.5" fill="#0072b2"/>`, func(r row) float64 { return r.MS }},
	}
}

// decades returns the powers of ten that enclose every time.
func (r *report) decades() (low, high float64) {
	low, high = math.Inf(1), math.Inf(-1)
	for _, one := range r.Rows {
		for _, s := range allSeries() {
			if ms := s.ms(one); ms > 0 {
				low, high = min(low, math.Floor(math.Log10(ms))), max(high, math.Floor(math.Log10(ms))+1)
			}
		}
	}
	return low, high
}

// writePlot draws an SVG with a line for each shape, and the times as marks on a logarithmic axis.
func (r *report) writePlot(w io.Writer) error {
	var svg strings.Builder
	text := func(x, y float64, anchor, content string) {
		fmt.Fprintf(&svg, `<text x="%.1f" y="%.1f" dy=".35em" text-anchor="%s">%s</text>`+"\n", x, y, anchor, html.EscapeString(content))
	}
	rule := func(x1, y1, x2, y2 float64) {
		fmt.Fprintf(&svg, `<path d="M%.1f %.1f %.1f %.1f" stroke="#d8dee4"/>`+"\n", x1, y1, x2, y2)
	}
	mark := func(x, y float64, s series) {
		fmt.Fprintf(&svg, `<g transform="translate(%.1f %.1f)">%s</g>`+"\n", x, y, s.mark)
	}
	low, high := r.decades()
	at := func(decade float64) float64 { return plotLeft + (decade-low)/(high-low)*(plotRight-plotLeft) }
	bottom := float64(plotTop + rowHeight*len(r.Rows))

	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %.0f" font-family="sans-serif" font-size="13" fill="#1f2328">`+"\n", plotWidth, bottom+36)
	svg.WriteString(`<rect width="100%" height="100%" fill="#fff"/>` + "\n")
	text(plotWidth/2, 20, "middle", "Least time of one layer's attention on "+r.Driver+" (left is faster)")
	for i, s := range allSeries() {
		x := float64(plotRight - 140*(i+1))
		mark(x, 52, s)
		text(x+12, 52, "start", s.name)
	}
	text(plotWidth-12, plotTop-30, "end", "speed-up over")
	text(plotWidth-12, plotTop-14, "end", "ggml Vulkan")
	for decade := low; decade <= high; decade++ {
		rule(at(decade), plotTop, at(decade), bottom)
		text(at(decade), bottom+16, "middle", fmt.Sprintf("%g ms", math.Pow10(int(decade))))
	}
	for i, one := range r.Rows {
		y := plotTop + rowHeight*(float64(i)+0.5)
		rule(plotLeft, y, plotRight, y)
		text(plotLeft-12, y, "end", one.Name)
		text(plotWidth-12, y, "end", figure(one.Ratios.Vulkan, "×"))
		for _, s := range allSeries() {
			if ms := s.ms(one); ms > 0 {
				mark(at(math.Log10(ms)), y, s)
			}
		}
	}
	_, err := io.WriteString(w, svg.String()+"</svg>\n")
	return err
}
