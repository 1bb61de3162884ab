package kvstore

// NoSlot in a list of slots makes kernels skip that row.
const NoSlot = -1

// A Table is the blocks of one sequence: Blocks[i] holds the positions from
// (First+i) * BlockSize.
type Table struct {
	First     int
	Blocks    []int32
	BlockSize int
}

// FillSlots writes the slots of len(slots) positions from position on, which the table holds.
func (t Table) FillSlots(slots []int32, position int) {
	block, token := position/t.BlockSize-t.First, position%t.BlockSize
	for i := range slots {
		slots[i] = t.Blocks[block]*int32(t.BlockSize) + int32(token)
		token++
		if token == t.BlockSize {
			block, token = block+1, 0
		}
	}
}

// PadSlots fills a list with NoSlot.
func PadSlots(slots []int32) {
	for i := range slots {
		slots[i] = NoSlot
	}
}
