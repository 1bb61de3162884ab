package kernel

import (
	"math/bits"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/profile"
)

// WorkPerByte is what moving one byte counts for in an engine.Grid's Work.
const WorkPerByte = profile.WorkPerByte

// CeilDiv returns a/b rounded up, for a >= 0 and b > 0.
func CeilDiv[T int | int64](a, b T) T { return (a + b - 1) / b }

// RoundUp returns the least multiple of unit that is at least n.
func RoundUp[T int | int64](n, unit T) T { return CeilDiv(n, unit) * unit }

// CeilPow2 returns the least power of two that is at least n.
func CeilPow2(n int) int { return 1 << bits.Len(uint(max(n, 1)-1)) }

// BindingBytes is the most that a kernel binds at once. It leaves room for
// alignment at both ends, and keeps offsets within 31 bits.
func BindingBytes(dev *engine.Device) int64 {
	limits := dev.Info().Limits
	return min(limits.BindingBytes, 1<<31) - int64(max(limits.BindingAlignment, 16)) - 16
}

// Optional binds r, or a placeholder if r is empty.
func Optional(block string, r engine.Range) engine.Arg {
	if r.Size() == 0 {
		return engine.Unused(block)
	}
	return engine.Bind(block, r)
}

// A View is memory as a kernel binds it: its first element is Skip elements
// into Range. The zero View is absent.
type View struct {
	Range engine.Range
	Skip  uint32
}

// ViewOf aligns r, whose elements are elementBytes wide.
func ViewOf(r engine.Range, elementBytes int) View {
	if r.Size() == 0 {
		return View{}
	}
	wider, skip := r.Aligned()
	return View{wider, uint32(skip / int64(elementBytes))}
}

// RowsView is the View of count rows of r, each rowBytes long, from row first.
func RowsView(r engine.Range, first, count, rowBytes, elementBytes int) View {
	if r.Size() == 0 {
		return View{}
	}
	return ViewOf(r.Sub(int64(first)*int64(rowBytes), int64(count)*int64(rowBytes)), elementBytes)
}

// EvenShare cuts total into the fewest equal parts of at most limit, and returns their size.
func EvenShare(total, limit int) int { return CeilDiv(total, CeilDiv(total, limit)) }
