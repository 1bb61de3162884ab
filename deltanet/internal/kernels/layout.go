package kernels

import (
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/abi"
	"github.com/vkattn/vkattn/internal/kernel"
)

// mostRows keeps a lane under 16,384 loop passes.
const mostRows = 512

// An Entry is a deltanet.Entry.
type Entry struct {
	Tokens                  int
	From, To                int
	Snapshot, SnapshotAfter int
}

// A Layout cuts a batch's packed tokens into bands of rows that one dispatch can take, and
// so its entries into stretches. It depends only on the token counts.
type Layout struct {
	bands  []band
	places []place // of the stretches, band after band
}

type band struct {
	firstRow, rows int
	// Its stretches of one token come first.
	firstStretch, steps, chunked int
	longest                      int
}

// A place is where a stretch lies in its band and in its entry.
type place struct{ entry, row, before, tokens int }

// tokenWork is the work of the rule for one token.
func (s Shape) tokenWork() int64 { return 3 * int64(s.matrices()) }

// stateWork is the work of reading and writing a state.
func (s Shape) stateWork() int64 { return 2 * 4 * int64(s.StateSize()) * kernel.WorkPerByte }

// Lay returns the layout for entries of these token counts.
func (s Shape) Lay(dev *engine.Device, counts []int) *Layout {
	widestRow := 4 * int64(s.FusedWidth())
	return s.lay(counts, int(max(1, min(mostRows, kernel.BindingBytes(dev)/widestRow))), dev.WorkLimit())
}

func (s Shape) lay(counts []int, rows int, workLimit int64) *Layout {
	l := &Layout{}
	var open band
	var work int64
	closeBand := func() {
		slices.SortStableFunc(l.places[open.firstStretch:], func(a, b place) int { return min(a.tokens, 2) - min(b.tokens, 2) })
		l.bands = append(l.bands, open)
		open, work = band{firstRow: open.firstRow + open.rows, firstStretch: len(l.places)}, 0
	}
	for entry, count := range counts {
		for before := 0; before < count; {
			affordable := (workLimit - work - s.stateWork()) / s.tokenWork()
			if open.rows == rows || open.rows > 0 && affordable < 1 {
				closeBand()
				continue
			}
			tokens := int(min(int64(count-before), int64(rows-open.rows), max(affordable, 1)))
			l.places = append(l.places, place{entry, open.rows, before, tokens})
			if tokens == 1 {
				open.steps++
			} else {
				open.chunked++
			}
			open.rows, open.longest = open.rows+tokens, max(open.longest, tokens)
			before, work = before+tokens, work+s.stateWork()+int64(tokens)*s.tokenWork()
		}
	}
	if open.rows > 0 {
		closeBand()
	}
	return l
}

// Size returns the bytes that Fill writes. It is never 0, so that a source is always asked, and can refuse.
func (l *Layout) Size() int { return 4 * abi.Words[abi.Stretch]() * max(len(l.places), 1) }

// Fill writes the stretches of entries, which have the layout's token counts.
func (l *Layout) Fill(dst []byte, entries []Entry) {
	stretches := kernel.As[abi.Stretch](dst)
	for i, p := range l.places {
		e := entries[p.entry]
		s := abi.Stretch{Row: int32(p.row), Tokens: int32(p.tokens), From: int32(e.From), To: int32(e.To)}
		if p.before > 0 {
			s.From = s.To
		}
		if after := e.SnapshotAfter - p.before; after > 0 && after <= p.tokens {
			s.Snapshot, s.SnapshotAfter = int32(e.Snapshot), int32(after)
		}
		stretches[i] = s
	}
}
