package blocks

// A Tree is how a step's attention arranged one sequence's new tokens. The nil
// Tree is a plain chain.
type Tree []Node

// A Node is one token of a tree.
type Node struct {
	Parent int // among the new tokens, or -1
	Offset int // its position, less the sequence's length before the step
}

// Chained returns how many leading tokens of path were computed as a plain sequence
// would have them: each after the one before it, and at its place in the path.
func (t Tree) Chained(path []int) int {
	parent := -1
	for i, token := range path {
		node := Node{Parent: token - 1, Offset: token}
		if t != nil {
			node = t[token]
		}
		if node != (Node{Parent: parent, Offset: i}) {
			return i
		}
		parent = token
	}
	return len(path)
}
