// Package draft guesses the next tokens of a text, so that one step of the model can check
// several. The guesses come from n-grams of the text or from a smaller model.
//
// The model chooses a token at every node of a draft, as it would have without one, and a
// node is accepted if it is the very token that was chosen at its parent. So drafts change
// neither greedy tokens nor the distribution of sampled ones, nor what a seed gives.
package draft

import "slices"

// A Tree is a text's last token, as node 0, and the guesses that follow it. A node comes after its parent.
type Tree struct {
	Tokens  []int32
	Parents []int // -1 for node 0
}

// chain returns the tree of one guess at several tokens.
func chain(last int32, guess []int32) Tree {
	t := Tree{Tokens: []int32{last}, Parents: []int{-1}}
	t.branch(guess)
	return t
}

// branch adds a guess at node 0. Its first token is not that of an earlier one.
func (t *Tree) branch(guess []int32) {
	parent := 0
	for _, token := range guess {
		t.Tokens, t.Parents = append(t.Tokens, token), append(t.Parents, parent)
		parent = len(t.Tokens) - 1
	}
}

// Guesses returns how many tokens were guessed. The zero Tree has none.
func (t Tree) Guesses() int { return max(len(t.Tokens)-1, 0) }

// Branches reports whether the tree is more than a chain.
func (t Tree) Branches() bool {
	for node, parent := range t.Parents {
		if parent != node-1 {
			return true
		}
	}
	return false
}

// Child returns the node that guesses a token after another node, or -1.
func (t Tree) Child(node int, token int32) int {
	for child, parent := range t.Parents {
		if parent == node && t.Tokens[child] == token {
			return child
		}
	}
	return -1
}

// Guessed returns the guesses that lead to a node, its own included.
func (t Tree) Guessed(node int) (tokens []int32) {
	for ; node > 0; node = t.Parents[node] {
		tokens = append(tokens, t.Tokens[node])
	}
	slices.Reverse(tokens)
	return tokens
}

// IsLeaf reports whether no guess follows a node.
func (t Tree) IsLeaf(node int) bool { return !slices.Contains(t.Parents, node) }
