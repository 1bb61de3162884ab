// Package scene is what the viewer shows at one moment. All of it is plain data.
package scene

import (
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/paged"
)

// The viewer's cache is small, and so are its blocks, so that each can be seen.
const (
	Blocks      = 168
	BlockSize   = 8
	MaxRequests = 6 // each has a colour
)

// A Scene is a snapshot of the requests and their cache.
type Scene struct {
	Source   string // where the text comes from
	Notice   string // why the last key did nothing, or what became of a request
	Requests []Request

	Blocks []paged.Block
	Stats  paged.Stats
	Keys   *engine.Tensor // one layer's, in the HND layout
	Trace  *Trace         // nil if there is none

	Generated int // tokens so far, prompts aside
}

// A Request is one sequence and its text.
type Request struct {
	ID     int // counts from 1
	Colour int // below MaxRequests
	Parent int // the ID that it was forked from, or 0
	Phase  Phase

	Prompt, Output string
	Tokens, Reused int // in the cache; and of those, found there by Match
	Blocks         []int32
}

// A Phase is how far a request has come.
type Phase string

// The phases, in order.
const (
	Waiting Phase = "waiting"
	Prefill Phase = "prefill"
	Decode  Phase = "decode"
	Done    Phase = "done"
)

// A Trace is the latest rows of attention output.
type Trace struct {
	Outputs *engine.Tensor // f32 [rows, heads*dim]
	Rows    []TraceRow     // oldest first
	Error   float64        // the largest difference from PyTorch so far
}

// TraceLength is the most rows in a Trace.
const TraceLength = 24

// A TraceRow is a row of Trace.Outputs, and the colour of its request.
type TraceRow struct{ Row, Colour int }

// NoRoom is the notice for when every colour is taken.
const NoRoom = "No room for another request: drop one first."

// FreeColour returns the first colour that is not taken, or false if all are.
func FreeColour(taken []int) (int, bool) {
	for colour := range MaxRequests {
		if !slices.Contains(taken, colour) {
			return colour, true
		}
	}
	return 0, false
}

// Running counts the requests that have not finished.
func (s *Scene) Running() int {
	n := 0
	for _, r := range s.Requests {
		if r.Phase != Done {
			n++
		}
	}
	return n
}

// Prefilling reports whether a prompt is being read.
func (s *Scene) Prefilling() bool {
	return slices.ContainsFunc(s.Requests, func(r Request) bool { return r.Phase == Prefill })
}
