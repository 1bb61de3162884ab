package main

import (
	"fmt"
	"io"
	"iter"
	"strings"
	"time"

	"github.com/vkattn/vkattn/model"
)

// A completion is one prompt's result.
type completion struct {
	PromptIDs    []int32            `json:"prompt_ids"`
	OutputIDs    []int32            `json:"output_ids"`
	Text         string             `json:"text"`
	FinishReason model.FinishReason `json:"finish_reason"`
	LogProbs     []rankedOdds       `json:"logprobs,omitempty"`
}

type odds struct {
	ID      int32   `json:"id"`
	LogProb float64 `json:"logprob"`
}

// rankedOdds are those of a new token, and of the likeliest in its place.
type rankedOdds struct {
	odds
	Top []odds `json:"top"`
}

// read takes in a request's events, and writes their text to live as it comes: or their ids, if they have no text.
func (c *completion) read(events iter.Seq2[model.Event, error], hasText, logProbs bool, live io.Writer) error {
	var text strings.Builder
	for e, err := range events {
		if err != nil {
			fmt.Fprintln(live)
			return err
		}
		c.OutputIDs, c.FinishReason = append(c.OutputIDs, e.Token), e.Finish
		text.WriteString(e.Text)
		if logProbs {
			c.LogProbs = append(c.LogProbs, oddsOf(e))
		}
		switch {
		case hasText:
			_, err = fmt.Fprint(live, e.Text)
		case len(c.OutputIDs) > 1:
			_, err = fmt.Fprintf(live, ",%d", e.Token)
		default:
			_, err = fmt.Fprint(live, e.Token)
		}
		if err != nil {
			return err
		}
	}
	c.Text = text.String()
	_, err := fmt.Fprintln(live)
	return err
}

func oddsOf(e model.Event) rankedOdds {
	ranked := rankedOdds{odds{e.Token, e.LogProb}, make([]odds, len(e.Alternatives))}
	for i, a := range e.Alternatives {
		ranked.Top[i] = odds{a.Token, a.LogProb}
	}
	return ranked
}

func printGenerationStats(w io.Writer, s model.Stats, cacheType string, took time.Duration) {
	fmt.Fprintf(w, "%d tokens in %.2f s, with prompts and warm-up: %.1f tokens/s\n", s.Generated, took.Seconds(), float64(s.Generated)/took.Seconds())
	fmt.Fprintf(w, "%s cache: at most %d of %d blocks in use, in a pool of %s\n", cacheType, s.PeakBlocks, s.Cache.Total, mebibytes(s.Cache.TotalBytes))
	if s.Drafted > 0 {
		fmt.Fprintf(w, "drafts: %d of %d guesses were right\n", s.Accepted, s.Drafted)
	}
}
