package replay

import (
	"fmt"
	"math"
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/tools/viewer/internal/scene"
)

// OutputRows is the size of a ring in which no step overwrites the rows on screen.
const OutputRows = 2 * (maxStepTokens + scene.TraceLength)

// tolerance leaves room for kernels that multiply in f16. A wrong block is off by far more.
const tolerance = 0.02

// outputs is a ring of rows in the host's buffer. Attention writes them, the frame shows them
// and the CPU checks them, all in place.
type outputs struct {
	tensor *engine.Tensor
	mapped []float32
	next   int
	recent []scene.TraceRow
	worst  float64
}

// reserve returns the rows for a step.
func (o *outputs) reserve(rows int) (*engine.Tensor, error) {
	if o.next+rows > OutputRows {
		o.next = 0
	}
	return o.tensor.Slice(o.next, o.next+rows)
}

// accept takes the next row of a finished step, and compares it with expected, if there is one.
func (o *outputs) accept(colour int, expected []float32) error {
	for i, want := range expected {
		o.worst = max(o.worst, math.Abs(float64(o.mapped[o.next*RowFloats+i]-want)))
	}
	if math.IsNaN(o.worst) || o.worst > tolerance {
		return fmt.Errorf("attention differs from PyTorch's by %.2g, and the limit is %g", o.worst, tolerance)
	}
	o.recent = append(o.recent, scene.TraceRow{Row: o.next, Colour: colour})
	o.recent = o.recent[max(0, len(o.recent)-scene.TraceLength):]
	o.next++
	return nil
}

func (o *outputs) trace() *scene.Trace {
	return &scene.Trace{Outputs: o.tensor, Rows: slices.Clone(o.recent), Error: o.worst}
}
