// Package stops cuts a text that arrives in parts before the first of some strings.
package stops

import "strings"

// A Filter passes on text as soon as it cannot be the start of a stop string. Where
// several occur, the one that is complete first wins, and of those the longest. So the
// result does not depend on how the text is cut into parts.
type Filter struct {
	stops []string
	held  string
}

// New returns a filter for some strings, of which none is empty.
func New(stops []string) *Filter { return &Filter{stops: stops} }

// Add takes the next part, and returns the text that is now safe. Once it
// reports a stop, the text has ended.
func (f *Filter) Add(part string) (safe string, stopped bool) {
	text := f.held + part
	start, end := len(text), len(text)+1
	for _, stop := range f.stops {
		at := strings.Index(text, stop)
		if at >= 0 && (at+len(stop) < end || at+len(stop) == end && at < start) {
			start, end = at, at+len(stop)
		}
	}
	if end <= len(text) {
		f.held = ""
		return text[:start], true
	}
	for _, stop := range f.stops {
		start = min(start, beginning(text, stop))
	}
	f.held = text[start:]
	return text[:start], false
}

// Held returns the text that might have become a stop string. It is safe if no more comes.
func (f *Filter) Held() string { return f.held }

// beginning returns where the longest end of text starts that stop begins with.
func beginning(text, stop string) int {
	at := max(len(text)-len(stop), 0)
	for !strings.HasPrefix(stop, text[at:]) {
		at++
	}
	return at
}
