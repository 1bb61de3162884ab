package model

import (
	"context"
	"fmt"
	"math/bits"

	"github.com/vkattn/vkattn/internal/ops"
	"github.com/vkattn/vkattn/model/internal/draft"
	"github.com/vkattn/vkattn/model/internal/network"
	"github.com/vkattn/vkattn/paged"
)

// A Draft is a source of guesses at a request's next tokens, which one step checks
// together. Right guesses save steps. No guess changes the tokens, near ties apart.
type Draft uint8

// The sources of guesses.
const (
	NoDraft    Draft = iota
	NGramDraft       // what followed the last tokens where they occurred before, as in the prompt
	ModelDraft       // [GeneratorConfig.DraftModel]
)

const (
	// draftTokens bounds a step with drafts. Beyond it, a device is no longer waiting for
	// the weights, and a wrong guess costs as much as a right one saves.
	draftTokens = 64
	// vocabularyPadding is how far two models of one tokenizer may differ in their vocabularies.
	vocabularyPadding = 1024
)

// newDraftModel gives a smaller model a cache like the generator's, for as many tokens.
func newDraftModel(small, large *network.Network, like paged.Config, stepTokens int) (*draft.Model, error) {
	if err := small.Err(); err != nil {
		return nil, err
	}
	switch {
	case large.StateSizes() != nil:
		return nil, errRecurrentDraft(large.Family)
	case small.StateSizes() != nil:
		return nil, errRecurrentDraft(small.Family)
	case max(small.Vocabulary-large.Vocabulary, large.Vocabulary-small.Vocabulary) > vocabularyPadding:
		return nil, invalid("the draft model has a vocabulary of %d and the model one of %d; they must share a tokenizer", small.Vocabulary, large.Vocabulary)
	case small.Answers() != large.Answers():
		return nil, invalid("the draft model is %s and the model %s; both or neither must have an encoder", small.Family, large.Family)
	}
	cache, err := paged.New(small.Device, draftPool(small, like))
	if err != nil {
		return nil, fmt.Errorf("the draft model's cache: %w", err)
	}
	return draft.NewModel(small, cache, stepTokens, draftTokens/2, large.Vocabulary)
}

// draftPool describes a draft model's cache, which has as many blocks as the larger model's.
func draftPool(small *network.Network, like paged.Config) paged.Config {
	pool := paged.Config{Type: like.Type, BlockSize: like.BlockSize, Blocks: like.Blocks}
	shapePool(&pool, small)
	return pool
}

func (g *Generator) checkDraft(r *Request) error {
	switch {
	case r.Draft > ModelDraft:
		return invalid("Draft is %d, want NoDraft, NGramDraft or ModelDraft", r.Draft)
	case r.Draft == ModelDraft && g.draftModel == nil:
		return invalid("ModelDraft needs a DraftModel in the GeneratorConfig")
	}
	return nil
}

// A speculation is the state of one job's drafts.
type speculation struct {
	pace   draft.Pace
	ngrams *draft.NGrams // with NGramDraft; they have the prompt and the tokens since
	line   draft.Line    // with ModelDraft
	tree   draft.Tree    // for the step that is being filled
}

// draftSize returns how many nodes the job's next tree may have: a power of two, or else 0.
func (g *Generator) draftSize(j *job) int {
	// Hooks and constraints must see each token before the logits of the next.
	if j.Draft == NoDraft || j.search != nil || j.Hook != nil || j.constraint != nil || j.ngrams != nil && !j.ngrams.Repeats() {
		return 0
	}
	size := min(j.pace.Size(j.lines.length()), min(g.stepTokens, draftTokens)/len(g.running), j.narrator.left)
	if size < 2 {
		return 0
	}
	return 1 << (bits.Len(uint(size)) - 1)
}

// propose gives a tree to each job that should have one. No step is in flight.
func (g *Generator) propose(ctx context.Context) {
	var wants []draft.Want
	var wanting []*job
	for _, j := range g.running {
		size := g.draftSize(j)
		switch {
		case size == 0 || j.lines.computed() != j.lines.length()-1:
		case j.ngrams != nil:
			j.tree = j.ngrams.Propose(size)
		default:
			want := draft.Want{Line: &j.line, Prompt: j.Prompt, Text: j.lines.ids[0], Samplers: make([]ops.Sampler, size-1)}
			for depth := range want.Samplers {
				want.Samplers[depth] = j.sampler(len(j.generated())+depth, nil)
			}
			wants, wanting = append(wants, want), append(wanting, j)
		}
	}
	if len(wants) == 0 {
		return
	}
	err := g.draftModel.Propose(ctx, wants)
	for i, j := range wanting {
		if err != nil {
			g.finish(j, fmt.Errorf("the draft model: %w", causeOf(ctx, err)))
			continue
		}
		j.tree = wants[i].Tree()
		if j.tree.Guesses() == 0 {
			j.pace.Note(j.lines.length(), 0, false)
		}
	}
}

// dropDrafts takes the jobs' trees away, and reports whether any had one.
func (g *Generator) dropDrafts() (dropped bool) {
	for _, j := range g.running {
		dropped = dropped || j.tree.Guesses() > 0
		j.tree = draft.Tree{}
	}
	return dropped
}
