package abi

// An Entry is what the host knows of a sequence in an application's own pools. Its
// length on the device is still to be added to Keys and Highest.
type Entry struct {
	Keys, Fresh, Queries int32  // its keys, the new ones among them, and its queries
	Highest              int32  // the highest position by which anything turns
	FreshRow, FreshRows  uint32 // of its new tokens in their tensor, padding included
	_, _                 int32
}

// A Span is where a sequence's keys are, as the device has found it. That of a
// refused sequence is zero.
type Span struct {
	Row        uint32 // of the block table
	Begin, End int32  // its keys, less the padding
	_          int32
}

// A Launch is the run of a list's items that one dispatch reads.
type Launch struct{ First, Items uint32 }

// A Turn says by which position a row turns: Offset, plus any length that the device has for Sequence.
type Turn struct {
	Sequence uint32
	Offset   int32
}

const (
	// Absent stands for the skip of an optional tensor that is not given.
	Absent = -1
	// SplitGrain is the number of keys on whose multiples splits start.
	SplitGrain = 32
	// LotAtoms is the most atoms that are dealt together.
	LotAtoms = 512
)

func poolDeclarations() []string {
	return []string{
		constant("int", "ABSENT", Absent) + constant("int", "SPLIT_GRAIN", SplitGrain) + constant("uint", "LOT_ATOMS", LotAtoms),
		record[Entry](), record[Span]() + writer[Span](), writer[Item](), structure[Launch](), structure[Turn](),
	}
}
