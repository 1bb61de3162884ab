package kernel

import (
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/touch"
)

var declareTouch = touch.Declare.(func(string, engine.Range) engine.Arg)

// Touches declares that, of the range bound to a writable block, the dispatch reads or writes only
// r and the ranges of its other Touches for that block. Dispatches that write different words of
// overlapping bindings then need no barrier, and may run together. An empty r declares no byte,
// and the zero Range is ignored. Nothing checks that the shader keeps to what is declared.
//
// Copies and readonly blocks are still ordered with the whole binding, because synchronization
// validation would report them. To free those too, bind narrower ranges.
func Touches(block string, r engine.Range) engine.Arg { return declareTouch(block, r) }
