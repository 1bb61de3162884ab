package network

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"maps"
	"math/bits"
	"slices"

	"github.com/vkattn/vkattn/internal/family"
	"github.com/vkattn/vkattn/internal/kernel"
)

// An identity is made of every byte of the weights, since a fine-tune may change any one
// tensor, and of the settings that change what they compute. The bytes pass through two
// CRCs as they are loaded: processors do those at the speed of memory, where SHA-256
// would take seconds. It tells accidents apart, not forgeries.
//
// Saved sequences hold identities, so a model's must never change.

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// tensorSums has a checksum for each tensor that was loaded.
type tensorSums map[string]uint64

// checksum ties data to its row, so that the sum over rows depends on their places.
func checksum(row int, data []byte) uint64 {
	const goldenRatio = 0x9e3779b97f4a7c15
	sum := uint64(crc32.Checksum(data, castagnoli))<<32 | uint64(crc32.ChecksumIEEE(data))
	high, low := bits.Mul64(sum^uint64(row+1)*goldenRatio, goldenRatio)
	return high ^ low
}

// addRows takes each row of a matrix once, in any order.
func (s tensorSums) addRows(module string, first, rowBytes int, data []byte) {
	for row := range slices.Chunk(data, rowBytes) {
		s[module] += checksum(first, row)
		first++
	}
}

func (s tensorSums) setFloats(name string, values []float32) {
	s[name] = checksum(0, kernel.Bytes(values))
}

// identity returns 128 bits in hexadecimal.
func (s tensorSums) identity(d *family.Diagram) string {
	text := fmt.Appendf(nil, "%s %g\n", d.Family, d.Epsilon)
	if d.LogitCap != 0 {
		text = fmt.Appendf(text, "cap %g\n", d.LogitCap)
	}
	if d.Encoder != nil {
		text = appendSettings(text, d.Encoder)
	}
	text = appendSettings(text, &d.Decoder)
	for _, name := range slices.Sorted(maps.Keys(s)) {
		text = binary.LittleEndian.AppendUint64(append(text, name...), s[name])
	}
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:16])
}

// appendSettings names each field, so that a new one changes no identity unless it is added here.
func appendSettings(text []byte, stack *family.Stack) []byte {
	for _, layer := range stack.Layers {
		switch l := layer.(type) {
		case family.SelfAttention:
			text = fmt.Appendf(text, "attention %d %d %d %d %g %d\n", l.Heads.Query, l.Heads.KV, l.Heads.Dim, l.Window, l.Scale, l.Relative.MaxDistance)
			if r := l.RoPE; r != nil {
				text = fmt.Appendf(text, "rope %g %g %d %g\n", r.Freqs, r.LongFreqs, r.ShortContext, float32(r.Amplitude))
			}
		case family.DeltaNet:
			text = fmt.Appendf(text, "delta net %d %d %d %d %t\n", l.KeyHeads, l.ValueHeads, l.KeyDim, l.ValueDim, l.Converted)
		case family.FeedForward:
			text = fmt.Appendf(text, "feed-forward %d\n", l.Activation)
			if l.Alongside != nil {
				text = fmt.Appendf(text, "alongside %d\n", l.Alongside.Experts.Chosen)
			}
			if e := l.Experts; e != nil {
				text = fmt.Appendf(text, "experts %d %d %t %g %g\n", e.Count, e.Chosen, e.Normalize, e.Steepness, e.Limit)
			}
		}
	}
	return text
}
