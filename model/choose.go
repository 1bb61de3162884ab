package model

import (
	"fmt"
	"maps"
	"slices"

	"github.com/vkattn/vkattn/internal/ops"
	"github.com/vkattn/vkattn/model/internal/network"
)

// biasesOf lists a request's biases for the device.
func biasesOf(biases map[int32]float32) (list []ops.Bias) {
	const bans = -1e30 // a penalty could turn a lower bias into an infinity
	for _, id := range slices.Sorted(maps.Keys(biases)) {
		bias := ops.Bias{Token: id, Value: biases[id]}
		if bias.Value < bans {
			bias.Value = ops.Banned
		}
		list = append(list, bias)
	}
	return list
}

// point returns the random number of a new token, by its index among them. So
// the draws do not depend on how steps, batches and drafts come about.
func (j *job) point(index int) float64 {
	for len(j.points) <= index {
		j.points = append(j.points, j.random.Float64())
	}
	return j.points[index]
}

// needsTokens reports whether the job's sampler depends on its tokens, and not only on their number.
func (j *job) needsTokens() bool {
	return j.RepetitionPenalty != 1 || j.PresencePenalty != 0 || j.FrequencyPenalty != 0 || j.constraint != nil
}

// sampler returns the one for the new token of an index, which follows the job's tokens and some guesses.
func (j *job) sampler(index int, guessed []int32) ops.Sampler {
	s := ops.Sampler{
		Biases: j.biases, Repetition: j.RepetitionPenalty, Presence: j.PresencePenalty, Frequency: j.FrequencyPenalty,
		Given: j.lines.ids[0][:j.start], Generated: j.generated(), Drafted: guessed,
		Temperature: j.Temperature, TopK: j.TopK, TopP: j.TopP, MinP: j.MinP,
	}
	if s.Temperature > 0 {
		s.Point = j.point(index)
	}
	return s
}

// describe gives the runner a sampler for each of the share's rows.
func (s *share) describe(runner *network.Runner) {
	for row := range s.rows {
		var sampler ops.Sampler // a row that gives no token is still searched for damage
		switch j := s.job; {
		case j.ended || s.err != nil || j.search != nil:
		case j.targets != nil:
			sampler = ops.Sampler{Reports: true, Scores: true, Target: j.targets[s.position-s.rows+row]}
		default:
			guessed := s.tree.Guessed(row)
			sampler = j.sampler(s.position-j.start+len(guessed), guessed)
			sampler.Reports, sampler.Alternatives = j.reports(), j.Alternatives
			if j.constraint != nil {
				sampler.Masked = true
				sampler.Mask, s.err = j.constraint.Allowed()
			}
		}
		runner.Sample(&sampler)
	}
}

// read takes the share's rows of a finished step, and reports whether its job is over.
func (s *share) read(runner *network.Runner, step *network.Step) (done bool, err error) {
	j := s.job
	switch {
	case s.err != nil:
		return true, s.err
	case j.targets != nil || j.search != nil:
		for row := range s.rows {
			if step.Token(s.firstRow+row) < 0 {
				return true, errDamaged
			}
		}
	}
	switch {
	case j.targets != nil:
		for row := range s.rows {
			logProb, _ := step.Report(s.firstRow+row, 0)
			j.scores = append(j.scores, float64(logProb))
			if j.see != nil && err == nil {
				err = guarded(func() error { return j.see(step.Logits(s.firstRow + row)) })
			}
		}
		return err != nil || len(j.scores) == len(j.targets), err
	case j.search != nil && s.rows == 0:
		return false, j.lines.branch()
	case j.search != nil:
		return j.advanceBeams(runner, step, s.firstRow)
	case s.rows == 0:
		return false, nil
	case s.tree.Guesses() == 0:
		return j.take(step, s.firstRow)
	}

	// Each token leads to the node that guessed it, whose row has the next.
	var path []int
	for node := 0; node >= 0 && !done; node = s.tree.Child(node, step.Token(s.firstRow+node)) {
		path = append(path, node)
		done, err = j.take(step, s.firstRow+node)
	}
	runner.Keep(s.firstSequence, path)
	s.accepted = len(path) - 1
	j.pace.Note(j.lines.length(), s.accepted, s.tree.IsLeaf(path[s.accepted]))
	return done, err
}

// take adds the token of a row to a single line, and reports whether the job is over.
func (j *job) take(step *network.Step, row int) (done bool, err error) {
	e := Event{Token: step.Token(row)}
	switch e.Token {
	case ops.Damaged:
		return true, errDamaged
	case ops.NoToken:
		return true, fmt.Errorf("%w: the request's Hook, LogitBias and constraint together ban them all", ErrNoToken)
	}
	if j.reports() {
		logProb, likeliest := step.Report(row, j.Alternatives)
		e.LogProb = float64(logProb)
		for _, odds := range likeliest {
			e.Alternatives = append(e.Alternatives, Alternative{odds.Token, float64(odds.LogProb)})
		}
	}

	j.lines.ids[0] = append(j.lines.ids[0], e.Token)
	if j.ngrams != nil {
		j.ngrams.Append(e.Token)
	}
	complete := false
	if j.constraint != nil {
		complete, err = j.constraint.Accept(e.Token)
		if err != nil {
			return true, err
		}
	}
	return j.tell(e, complete), nil
}

func (j *job) advanceBeams(runner *network.Runner, step *network.Step, first int) (done bool, err error) {
	logProbs := make([][]float32, len(j.lines.ids))
	for i, line := range j.lines.ids {
		logProbs[i] = step.Logits(first + i)
		logSoftmax(logProbs[i])
		penalize(logProbs[i], line, float32(j.RepetitionPenalty))
	}
	next, from := j.search.extend(j.lines.ids, logProbs)
	if next != nil {
		return false, j.lines.replace(runner, next, from)
	}
	for _, id := range j.search.best() {
		if j.tell(Event{Token: id}, false) {
			break
		}
	}
	return true, nil
}

// tell finishes an event for the stream, and reports whether it is the last.
func (j *job) tell(e Event, complete bool) bool {
	j.narrator.tell(&e, complete)
	j.fresh = append(j.fresh, e)
	return e.Finish != ""
}
