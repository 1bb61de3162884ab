package job

import (
	"cmp"
	"fmt"
	"iter"
)

// A span is one sequence's part in a step. Its indices count within the sequence.
type span struct {
	sequence            int
	firstQuery, queries int
	firstKey, keys      int // the keys that it stores
}

// A step is one Forward call.
type step struct {
	spans         []span
	queries, keys int
}

func (s *step) add(part span) {
	s.spans, s.queries, s.keys = append(s.spans, part), s.queries+part.queries, s.keys+part.keys
}

// A pacing cuts a job into steps in which no tensor exceeds a number of bytes.
type pacing struct {
	job                   *Job
	mostKeys, mostQueries int // of a step
	chunk                 int // the most queries of a span
}

// pace keeps steps within stepBytes where it can, and within bindingBytes always.
func (j *Job) pace(stepBytes, bindingBytes int) (pacing, error) {
	keyBytes := max(j.k.tokenBytes(), j.v.tokenBytes())
	mask, bias := j.scoreArgs()
	scoreBytes := max(j.queryBytes(mask), j.queryBytes(bias))
	queryBytes := max(keyBytes, j.q.tokenBytes(), 4*j.q.heads*j.v.dim, scoreBytes)
	p := pacing{job: j, mostKeys: max(stepBytes/keyBytes, 1), mostQueries: max(stepBytes/queryBytes, 1)}
	p.chunk = min(cmp.Or(j.Chunk, p.mostQueries), p.mostQueries)

	// A step's queries take the last positions of their sequence. A causal run
	// gets each query there by storing its keys late; another has no such means.
	if a := j.Attention; !j.causal() && (j.rotates() || a.Window > 0 || a.Slopes != nil) {
		for i := range j.Sequences() {
			queries, _ := j.lengths(i)
			if p.chunk = max(p.chunk, queries); scoreBytes > 0 && queries > bindingBytes/scoreBytes {
				return p, fmt.Errorf("the mask or bias of sequence %d takes %d bytes, and the device binds at most %d; "+
					"a run that is not causal and has RoPE, ALiBi or a window takes each sequence in one step", i, queries*scoreBytes, bindingBytes)
			}
		}
	}
	return p, nil
}

// stored returns how many keys of a sequence the cache holds once its first queries have attended.
func (j *Job) stored(sequence, attended int) int {
	queries, keys := j.lengths(sequence)
	if j.causal() {
		return max(keys-queries+attended, 0)
	}
	return keys
}

// steps yields first the steps that only store keys, then those with queries. A
// step is valid until the next.
func (p pacing) steps() iter.Seq[*step] {
	return func(yield func(*step) bool) {
		var s step
		// A sequence is in a step once at most, and storing is apart from attending.
		for part := range p.spans() {
			if len(s.spans) > 0 && !p.joins(&s, part) {
				if !yield(&s) {
					return
				}
				s = step{spans: s.spans[:0]}
			}
			s.add(part)
		}
		if len(s.spans) > 0 {
			yield(&s)
		}
	}
}

func (p pacing) joins(s *step, part span) bool {
	return part.sequence > s.spans[len(s.spans)-1].sequence && (s.queries == 0) == (part.queries == 0) &&
		s.keys+part.keys <= p.mostKeys && s.queries+part.queries <= p.mostQueries
}

// spans yields the keys before each sequence's first query, then a chunk of
// every unfinished sequence in turn.
func (p pacing) spans() iter.Seq[span] {
	return func(yield func(span) bool) {
		j := p.job
		var unfinished []int
		for i := range j.Sequences() {
			for first, history := 0, j.stored(i, 0); first < history; first += p.mostKeys {
				if !yield(span{sequence: i, firstKey: first, keys: min(p.mostKeys, history-first)}) {
					return
				}
			}
			unfinished = append(unfinished, i)
		}
		for first := 0; len(unfinished) > 0; first += p.chunk {
			round := unfinished
			unfinished = unfinished[:0]
			for _, i := range round {
				queries, _ := j.lengths(i)
				if first >= queries {
					continue
				}
				last := min(first+p.chunk, queries)
				if !yield(span{i, first, last - first, j.stored(i, first), j.stored(i, last) - j.stored(i, first)}) {
					return
				}
				unfinished = append(unfinished, i)
			}
		}
	}
}
