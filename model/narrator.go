package model

import (
	"slices"

	"github.com/vkattn/vkattn/model/internal/stops"
	"github.com/vkattn/vkattn/model/tokenizer"
)

// A narrator gives the events of one request their text, and says which is the last.
type narrator struct {
	endTokens, stopTokens []int32
	left                  int          // tokens that may still come
	exhausted             FinishReason // for when none is left
	decoder               *tokenizer.Stream
	filter                *stops.Filter // both are nil where no text is needed
}

// newNarrator serves a request whose line has start tokens. Without text, it decodes only to find stop strings.
func (g *Generator) newNarrator(r *Request, start int, text bool) *narrator {
	room := g.network.Context - start + 1 // the last token is never fed back
	n := &narrator{left: room, exhausted: FinishContext}
	if r.MaxTokens > 0 && r.MaxTokens <= room {
		n.left, n.exhausted = r.MaxTokens, FinishLength
	}
	n.endTokens, n.stopTokens = g.lastTokens(r)
	if g.words == nil || !text && len(r.Stop) == 0 {
		return n
	}
	continued := r.Prompt
	if r.Chat || g.network.Answers() {
		continued = nil
	}
	n.decoder, n.filter = g.words.NewStream(continued, tokenizer.WithoutSpecial), stops.New(r.Stop)
	return n
}

// lastTokens returns the tokens that finish a request with FinishEnd, and with FinishStop.
func (g *Generator) lastTokens(r *Request) (ends, stopTokens []int32) {
	ends, stopTokens = slices.Clip(g.network.EndTokens), slices.Clip(r.StopTokens)
	if g.words == nil {
		return ends, stopTokens
	}
	id, ok := g.words.EndToken()
	if r.Chat && ok && int(id) < g.network.Vocabulary && !slices.Contains(ends, id) {
		ends = append(ends, id)
	}
	for _, stop := range r.Stop { // a special token has no text in which its name could be found
		id, ok := g.words.ID(stop)
		if ok && g.words.Decode([]int32{id}, tokenizer.WithoutSpecial) == "" && g.words.Decode([]int32{id}, tokenizer.WithSpecial) == stop {
			stopTokens = append(stopTokens, id)
		}
	}
	return ends, stopTokens
}

// tell sets the Text and the Finish of the next token's event. Complete means that
// the request's constraint allows nothing after it.
func (n *narrator) tell(e *Event, complete bool) {
	n.left--
	switch {
	case slices.Contains(n.stopTokens, e.Token):
		e.Finish = FinishStop
	case complete || slices.Contains(n.endTokens, e.Token):
		e.Finish = FinishEnd
	case n.left == 0:
		e.Finish = n.exhausted
	}
	if n.decoder == nil {
		return
	}

	var text string
	if e.Finish != FinishStop {
		text = n.decoder.Add(e.Token)
	}
	if e.Finish != "" {
		text += n.decoder.Flush()
	}
	safe, stopped := n.filter.Add(text)
	if stopped {
		e.Finish = FinishStop
	} else if e.Finish != "" {
		safe += n.filter.Held()
	}
	e.Text = safe
}
