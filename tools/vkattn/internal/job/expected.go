package job

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/vkattn/vkattn/engine"
)

// expectation is the result that a file holds.
type expectation struct {
	values []float32
	dtype  engine.DType
	// layout is q's, unless the shape shows the other order: transformers'
	// attention takes heads first and returns tokens first.
	layout layout
	// padding marks the rows, by token and head, of which a mask hides every key.
	// Libraries give them 0, NaN or the mean of V, so the file's values do not count.
	padding []bool
	zeros   []float32 // what a padding row must be
}

// HasExpected reports whether the file holds a result to compare with.
func (j *Job) HasExpected() bool { return j.expected.values != nil }

// expectedRow returns what the output of a token and head should be.
func (j *Job) expectedRow(token, head int) []float32 {
	e := &j.expected
	if e.padding != nil && e.padding[token*j.q.heads+head] {
		return e.zeros
	}
	return e.values[e.layout.fileRow(token, head)*j.v.dim:][:j.v.dim]
}

func (j *Job) readExpected(file tensors) (err error) {
	t, e := file.optional("expected"), &j.expected
	if t == nil {
		return nil
	}
	own := append(j.q.rowShape(), j.v.dim)
	tokensFirst := j.q.layout
	tokensFirst.headsFirst = false
	joinedHeads := tokensFirst.rowShape()
	joinedHeads[len(joinedHeads)-1] *= j.v.dim
	shape := t.Shape()
	if j.Order == unbatched {
		shape = broadcast(shape)
	}
	switch {
	case slices.Equal(shape, own):
		e.layout = j.q.layout
	case slices.Equal(shape, append(j.q.swapped().rowShape(), j.v.dim)):
		e.layout = j.q.swapped()
	case slices.Equal(shape, joinedHeads):
		e.layout = tokensFirst
	default:
		return fmt.Errorf("expected is %v, want the shape of the output, %v", t, own)
	}
	e.dtype = cmp.Or(inputType(t.Type()), engine.F32)
	e.values, err = t.Floats()
	if err == nil && j.hasMask && len(j.scores) > 0 {
		j.findPadding()
	}
	return err
}

func (j *Job) findPadding() {
	padding, differing := make([]bool, j.q.count*j.q.heads), 0
	for r := range j.rows() {
		begin, end := j.reach(r)
		hidden := begin < end
		for key := begin; key < end && hidden; key++ {
			hidden = j.hides(r, key)
		}
		padding[j.token(r)*j.q.heads+r.Head] = hidden
		if hidden && slices.ContainsFunc(j.expectedRow(j.token(r), r.Head), func(x float32) bool { return x != 0 }) {
			differing++
		}
	}
	// A mask that hides everything is a mistake, and must not pass for a match.
	if differing == 0 || !slices.Contains(padding, false) {
		return
	}
	j.expected.padding, j.expected.zeros = padding, make([]float32, j.v.dim)
	j.warnf("the mask hides every key from %d of %d rows in which expected is not 0; they count as padding, and must be 0", differing, len(padding))
}
