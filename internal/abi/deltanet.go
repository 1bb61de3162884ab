package abi

// A Stretch is consecutive tokens of one sequence, on their way through a recurrent layer.
type Stretch struct {
	Row, Tokens int32 // Row counts from the first that the dispatch binds
	// From and To are the slots of the state before and after them. They may be the same, and From is -1 for zeros.
	From, To int32
	// Snapshot is the slot for the state after the first SnapshotAfter tokens, unless that is 0.
	Snapshot, SnapshotAfter int32
}

func deltaNetDeclarations() []string { return []string{structure[Stretch]()} }
