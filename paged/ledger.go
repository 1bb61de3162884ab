package paged

import (
	"slices"

	"github.com/vkattn/vkattn/internal/blocks"
	"github.com/vkattn/vkattn/internal/watch"
)

// A ledger says what has become of the work of an open batch. From it, Commit
// decides which tokens the prefix cache may offer. The cache's lock guards it.
type ledger struct {
	layers []layerProgress
	drafts []draft
	keeps  []keep // for each entry, once any has a path
	moved  bool   // a Keep has moved tokens
	undone bool   // and a layer was written again after that

	inOrder []int // 0, 1, 2 and so on: the path of an entry without a Keep
}

type progress uint8

const (
	unasked progress = iota // vkattn's kernels were not given the task; the application's may do it
	awaited                 // it was recorded or submitted, and has not run
	done                    // it has run, or is sure to before any later work
)

func (p *progress) enter(e watch.Event) {
	switch {
	case e == watch.Queued || e == watch.Encoded:
		*p = done
	case e == watch.Abandoned || *p == unasked:
		*p = awaited
	}
}

type layerProgress struct{ copy, write progress }

// A draft is how attention arranged the new tokens of every entry.
type draft struct {
	trees []blocks.Tree // nil if all are plain
	// masked means that the application's mask or bias may have made a tree of a plain entry.
	masked bool
}

// A keep is an entry's accepted path.
type keep struct {
	path     []int // nil without one
	progress progress
	runs     int // a second run would move what the first put there
}

func (l *ledger) reset() {
	clear(l.layers)
	clear(l.drafts)
	clear(l.keeps)
	l.drafts, l.keeps, l.moved, l.undone = l.drafts[:0], l.keeps[:0], false, false
}

func (l *ledger) enter(n *notice, e watch.Event) {
	switch n.task {
	case copying:
		l.layers[n.index].copy.enter(e)
	case writing:
		l.layers[n.index].copy.enter(e)
		l.layers[n.index].write.enter(e)
		l.undone = l.undone || l.moved && e != watch.Asked
	case attending:
		if e == watch.Begun && !slices.ContainsFunc(l.drafts, n.draft.same) {
			l.drafts = append(l.drafts, n.draft)
		}
	case keeping:
		if e == watch.Asked { // it may be a stale one, of an earlier step
			return
		}
		k := &l.keeps[n.index]
		k.progress.enter(e)
		l.moved = l.moved || k.progress == done
		if e == watch.Begun {
			k.runs++
		}
	}
}

func (d draft) same(other draft) bool {
	return d.masked == other.masked && len(d.trees) == len(other.trees) && (len(d.trees) == 0 || &d.trees[0] == &other.trees[0])
}

func (l *ledger) keep(entries, entry int, path []int) {
	if len(l.keeps) == 0 {
		l.keeps = slices.Grow(l.keeps, entries)[:entries]
	}
	l.keeps[entry].path = append([]int{}, path...)
}

func (l *ledger) kept(entry int) bool { return len(l.keeps) > 0 && l.keeps[entry].path != nil }

// chained returns how many of the tokens that an entry keeps, out of added, lie in
// their places and were computed as one chain.
func (l *ledger) chained(entry, added int) int {
	for len(l.inOrder) < added {
		l.inOrder = append(l.inOrder, len(l.inOrder))
	}
	path := l.inOrder[:added]
	if l.kept(entry) {
		k := &l.keeps[entry]
		path = k.path
		if k.progress != done || k.runs != 1 || l.undone {
			path = path[:blocks.Tree(nil).Chained(path)] // those that needed no move
		}
	}
	for _, d := range l.drafts {
		var tree blocks.Tree
		if entry < len(d.trees) && len(d.trees[entry]) == added {
			tree = d.trees[entry]
		}
		if tree != nil || !d.masked {
			path = path[:tree.Chained(path)]
		}
	}
	return len(path)
}

// withholdUnsound keeps from the prefix cache every token whose keys and values are
// known not to be those of its ids. The caller holds the cache's lock.
func (b *Batch) withholdUnsound() {
	for _, layer := range b.cache.storing {
		if b.ledger.layers[layer].write != done {
			b.withholdUnwritten(layer)
		}
	}
	b.withholdStateless()
	if len(b.ledger.drafts)+len(b.ledger.keeps) == 0 {
		return
	}
	for i := range b.step.Len() {
		_, seen, added := b.step.Entry(i)
		b.step.Withhold(i, seen+b.ledger.chained(i, added))
	}
}

// withholdUnwritten serves a layer whose new tokens were not stored through the batch.
func (b *Batch) withholdUnwritten(layer int) {
	c, state := b.cache, b.ledger.layers[layer]
	group, outside := c.groupOf[layer], &c.outside[layer]
	changed := outside.memory.MayHaveChanged(b.opened)
	if state.write == awaited || !changed {
		for i := range b.step.Len() {
			list, seen, added := b.step.Entry(i)
			position := outside.firstUnwritten(list, group, seen, seen+added)
			if position < seen+added && b.ledger.kept(i) { // the path may move that token forward
				position = seen
			}
			b.step.Withhold(i, position)
		}
	}
	if state.copy == awaited || state.copy == unasked && !changed {
		for _, shared := range b.step.Copies(group) {
			list, seen, _ := b.step.Entry(shared.Entry)
			if position := outside.firstUnwritten(list, group, seen-shared.Tokens, seen); position < seen {
				b.step.Withhold(shared.Entry, position)
			}
		}
	}
}
