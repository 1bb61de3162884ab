package model

import "github.com/vkattn/vkattn/model/internal/network"

// lines are the token lists of a job, one for each beam, and their sequences in the cache.
//
// A job that has lost its blocks computes its beams again as the tree that they are:
// all advance together, and lines share one sequence until their tokens differ. So it
// never needs more blocks than it did when it first came that far.
type lines struct {
	ids [][]int32 // of one length, and all different
	// leaders[i] is the first line that agrees with line i so far. Only a leader has a sequence.
	leaders []int
	seqs    []*network.Sequence
}

func (l *lines) length() int   { return len(l.ids[0]) }
func (l *lines) computed() int { return l.seqs[0].Len() }

func (l *lines) sequences() (n int) {
	for _, seq := range l.seqs {
		if seq != nil {
			n++
		}
	}
	return n
}

// common returns how many first tokens all lines have in common.
func (l *lines) common() int {
	n := l.length()
	for _, line := range l.ids[1:] {
		n = firstDifference(line, l.ids[0], 0, n)
	}
	return n
}

// goal returns the length at which a line leaves its leader, or else that of the lines.
func (l *lines) goal() int {
	n := l.length()
	for i, leader := range l.leaders {
		if leader != i {
			n = firstDifference(l.ids[i], l.ids[leader], l.computed(), n)
		}
	}
	return n
}

// firstDifference searches [from, to), and returns to if there is none.
func firstDifference(a, b []int32, from, to int) int {
	for from < to && a[from] == b[from] {
		from++
	}
	return from
}

// begin lets all lines share a sequence that holds less than they have in common.
func (l *lines) begin(seq *network.Sequence) {
	l.leaders, l.seqs = make([]int, len(l.ids)), make([]*network.Sequence, len(l.ids))
	l.seqs[0] = seq
}

// branch forks a sequence for each group of lines whose next token is not their leader's.
func (l *lines) branch() error {
	type group struct {
		leader int
		next   int32
	}
	at, newLeaders := l.computed(), map[group]int{}
	for i, leader := range l.leaders {
		g := group{leader, l.ids[i][at]}
		if g.next == l.ids[leader][at] {
			continue
		}
		if _, forked := newLeaders[g]; !forked {
			fork, err := l.seqs[leader].Fork()
			if err != nil {
				return err
			}
			newLeaders[g], l.seqs[i] = i, fork
		}
		l.leaders[i] = newLeaders[g]
	}
	return nil
}

// replace makes next the lines. Each is the old line from[i], all computed, with one more token.
func (l *lines) replace(runner *network.Runner, next [][]int32, from []int) error {
	for len(l.seqs) < len(next) {
		fork, err := l.seqs[0].Fork()
		if err != nil {
			return err
		}
		l.leaders, l.seqs = append(l.leaders, len(l.seqs)), append(l.seqs, fork)
	}
	l.ids = next
	return runner.Reorder(l.seqs, from)
}

// release gives up the blocks, and keeps the tokens.
func (l *lines) release() {
	for _, seq := range l.seqs {
		seq.Free()
	}
	l.leaders, l.seqs = nil, nil
}
