package draft

// Trees have a power of two of nodes, so that steps keep their few shapes and fill their tiles.
const (
	smallest = 4
	// Largest is the most nodes of a tree.
	Largest = 16
	// After failures at the smallest size, drafts rest for so many tokens.
	shortestRest, longestRest = 4, 64
)

// A Pace sizes the drafts of one text by how the earlier ones fared. The zero value is ready.
type Pace struct {
	doublings int // of the smallest size
	rest      int // the last one, or 0 after a success
	resume    int // the length of text from which there are drafts again
}

// Size returns the nodes of the next tree for a text of that length, or 0 for none.
func (p *Pace) Size(length int) int {
	if length < p.resume {
		return 0
	}
	return smallest << p.doublings
}

// Note takes the outcome of a draft, after which the text has that length. Whole
// means that the accepted guesses ran to the end of their branch.
func (p *Pace) Note(length, accepted int, whole bool) {
	size := smallest << p.doublings
	switch {
	case whole:
		p.rest = 0
		if size < Largest {
			p.doublings++
		}
	case accepted >= size/2:
		p.rest = 0
	case p.doublings > 0:
		p.doublings--
	default:
		p.rest = min(max(2*p.rest, shortestRest), longestRest)
		p.resume = length + p.rest
	}
}
