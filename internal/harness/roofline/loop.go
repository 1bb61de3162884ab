//go:build linux

// Package roofline counts the vector instructions that a kernel's main loop spends on
// each byte from memory, in RADV's code for a Radeon, and sets them beside what that
// card can issue for each byte of its bandwidth. Nothing runs: see `make roofline`.
package roofline

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A loop is what one pass of a loop costs a lane. Both sides of a branch count.
type loop struct {
	slots       int // of the vector unit
	loadedBytes int
}

var (
	label  = regexp.MustCompile(`^(BB\d+):`)
	branch = regexp.MustCompile(`^s_c?branch\w* (BB\d+)`)
	// RDNA 2 names a load by its words, and RDNA 3 by its bits.
	load = regexp.MustCompile(`^(?:buffer|global)_load_(?:dword(?:x(\d))?|b(\d+))\b`)
	// RDNA runs these at a quarter of the rate, or slower.
	slow = regexp.MustCompile(`^v_(exp|log|rcp|rsq|sqrt|sin|cos|mul_lo_u32|mul_hi|mad_u64|mad_i64)`)
)

// mainLoop finds the innermost loop that loads most, in the text that RADV_DEBUG=shaders prints for one kernel.
func mainLoop(listing string) (loop, error) {
	if kernels := strings.Count(listing, "disasm:"); kernels != 1 {
		return loop{}, fmt.Errorf("the driver printed the code of %d kernels, want 1", kernels)
	}
	_, listing, _ = strings.Cut(listing, "disasm:")
	var lines []string
	starts, ends := map[string]int{}, map[int]int{} // a loop runs from a label to the last branch back to it
	for line := range strings.Lines(listing) {
		line = strings.TrimSpace(line)
		if m := label.FindStringSubmatch(line); m != nil {
			starts[m[1]] = len(lines)
		}
		if m := branch.FindStringSubmatch(line); m != nil {
			if start, backward := starts[m[1]]; backward {
				ends[start] = len(lines)
			}
		}
		lines = append(lines, line)
	}

	var loops []loop
	for start, end := range ends {
		innermost := true
		for other := range ends {
			innermost = innermost && (other <= start || other > end)
		}
		if l := count(lines[start:end]); innermost && l.loadedBytes > 0 {
			loops = append(loops, l)
		}
	}
	if len(loops) == 0 {
		return loop{}, errors.New("no innermost loop loads anything")
	}
	return slices.MaxFunc(loops, func(a, b loop) int {
		return slices.Compare([]int{a.loadedBytes, a.slots}, []int{b.loadedBytes, b.slots})
	}), nil
}

func count(instructions []string) (l loop) {
	for _, instruction := range instructions {
		m := load.FindStringSubmatch(instruction)
		switch {
		case m != nil:
			words, _ := strconv.Atoi(m[1]) // an absent one is 0
			bits, _ := strconv.Atoi(m[2])
			l.loadedBytes += max(4*words, bits/8, 4)
		case slow.MatchString(instruction):
			l.slots += 4
		case strings.HasPrefix(instruction, "v_dual_"): // the budget leaves dual issue out
			l.slots += 2
		case strings.HasPrefix(instruction, "v_"):
			l.slots++
		}
	}
	return l
}
