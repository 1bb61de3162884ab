package draft

const (
	// gram is how many last tokens must have occurred before. Fewer guess wrong too often.
	gram = 3
	// Of the latest mostPlaces where they did, the one wins that has most
	// tokens before it in common with the text's end, up to longestMatch.
	mostPlaces, longestMatch = 16, 32
)

// NGrams guess that a text goes on as it did where its end occurred before. The zero value is an empty text.
type NGrams struct {
	text []int32
	// A place is the length of a start of the text. latest has the last place that ends with
	// a gram, and earlier[place-1] the one before a place that ends as it does, or 0.
	latest  map[[gram]int32]int32
	earlier []int32
}

// Append extends the text.
func (n *NGrams) Append(tokens ...int32) {
	if n.latest == nil {
		n.latest = make(map[[gram]int32]int32, len(tokens))
	}
	for _, token := range tokens {
		n.text, n.earlier = append(n.text, token), append(n.earlier, 0)
		if place := len(n.text); place >= gram {
			end := [gram]int32(n.text[place-gram:])
			n.earlier[place-1], n.latest[end] = n.latest[end], int32(place)
		}
	}
}

// Repeats reports whether the text's end has occurred before.
func (n *NGrams) Repeats() bool { return n.before(len(n.text)) > 0 }

func (n *NGrams) before(place int) int {
	if place == 0 {
		return 0
	}
	return int(n.earlier[place-1])
}

// Propose returns a tree of size nodes, or the zero Tree unless the text Repeats. If the text
// went on in another way at a place that matches nearly as well, that gets a short branch.
func (n *NGrams) Propose(size int) Tree {
	best, bestMatch := n.bestPlace(-1)
	if best == 0 {
		return Tree{}
	}
	rival, rivalMatch := n.bestPlace(n.text[best])
	short := 0
	if 2*rivalMatch > bestMatch {
		short = size / 4
	}
	t := chain(n.text[len(n.text)-1], n.following(best, size-1-short))
	t.branch(n.following(rival, short))
	return t
}

// bestPlace looks among the places that are not followed by a certain token. It returns 0, 0 for none.
func (n *NGrams) bestPlace(not int32) (best, bestMatch int) {
	end := len(n.text)
	place := n.before(end)
	for tried := 0; place > 0 && tried < mostPlaces; tried++ {
		match := gram
		for match < min(place, longestMatch) && n.text[place-1-match] == n.text[end-1-match] {
			match++
		}
		if match > bestMatch && n.text[place] != not {
			best, bestMatch = place, match
		}
		place = n.before(place)
	}
	return best, bestMatch
}

// following returns the tokens from a place on. Where the text ends, they repeat.
func (n *NGrams) following(place, count int) []int32 {
	rest, tokens := n.text[place:], make([]int32, count)
	for i := range tokens {
		tokens[i] = rest[i%len(rest)]
	}
	return tokens
}
