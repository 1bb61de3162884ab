package kernels

import (
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
)

// Columns are neighbouring columns of a matrix of floats, which has a row for each token.
type Columns struct {
	Matrix        engine.Range
	Stride, First int
}

func (c Columns) view(b band) kernel.View {
	v := kernel.RowsView(c.Matrix, b.firstRow, b.rows, 4*c.Stride, 4)
	v.Skip += uint32(c.First)
	return v
}

// A Call is the memory of one layer's work.
type Call struct {
	QKV, Gates, Betas, Decays, Out Columns      // Betas and Decays have one stride
	Convolved                      engine.Range // has room for BandBytes
	Filters, Rates, Biases, Gains  engine.Range // Gains may be empty
	States, Stretches              engine.Range
}

// BandBytes returns the size of the convolution's results for the largest band.
func (s Shape) BandBytes(l *Layout) (bytes int64) {
	for _, b := range l.bands {
		bytes = max(bytes, 4*int64(b.rows)*int64(s.Channels()))
	}
	return bytes
}

// Record records a layer.
func (k *Kernels) Record(rec *engine.Recording, l *Layout, c *Call) {
	for _, b := range l.bands {
		inputs, stride := c.QKV.view(b), c.QKV.Stride
		if k.Taps > 0 {
			inputs, stride = k.recordConvolution(rec, b, c), k.Channels()
		}
		rule := func(pipeline *engine.Pipeline, spec ruleSpec, first, stretches, tokens int) {
			grid := engine.Grid{
				X: kernel.CeilDiv(k.ValueDim, spec.count()), Y: k.ValueHeads, Z: stretches,
				Work: int64(stretches)*k.stateWork() + int64(tokens)*k.tokenWork(),
			}
			if stretches > 0 {
				k.recordRule(rec, pipeline, grid, b, first, inputs, stride, c)
			}
		}
		rule(k.step, k.geometry.step, b.firstStretch, b.steps, b.steps)
		rule(k.chunk, k.geometry.chunk, b.firstStretch+b.steps, b.chunked, b.rows-b.steps)
		if c.Gains.Size() > 0 {
			k.recordGate(rec, b, c)
		}
	}
}

func (k *Kernels) recordConvolution(rec *engine.Recording, b band, c *Call) (results kernel.View) {
	pipeline, spec, channels := k.convolve, k.geometry.convolve, k.Channels()
	if b.chunked == 0 {
		pipeline = k.convolveOne
	}
	inputs, filters, states := c.QKV.view(b), kernel.ViewOf(c.Filters, 4), kernel.ViewOf(c.States, 4)
	results = kernel.RowsView(c.Convolved, 0, b.rows, 4*channels, 4)
	grid := engine.Grid{
		X: kernel.CeilDiv(channels, spec.Width), Y: kernel.CeilDiv(b.longest, spec.Tile), Z: b.steps + b.chunked,
		Work: floatWork(2 * channels * (b.rows + k.Taps*(b.steps+b.chunked))),
	}
	rec.Dispatch(pipeline, grid,
		engine.Bind("Stretches", c.Stretches), count("firstStretch", b.firstStretch), count("channels", channels),
		engine.Bind("Inputs", inputs.Range), count("inputStride", c.QKV.Stride), engine.Uint("inputSkip", inputs.Skip),
		engine.Bind("Filters", filters.Range), engine.Uint("filterSkip", filters.Skip),
		engine.Bind("States", states.Range), count("slotStride", k.StateSize()), count("stateSkip", int(states.Skip)+k.matrices()),
		engine.Bind("Results", results.Range), engine.Uint("resultSkip", results.Skip))
	return results
}

func (k *Kernels) recordRule(rec *engine.Recording, p *engine.Pipeline, grid engine.Grid, b band, first int, inputs kernel.View, stride int, c *Call) {
	betas, decays, out := c.Betas.view(b), c.Decays.view(b), c.Out.view(b)
	rates, biases, states := kernel.ViewOf(c.Rates, 4), kernel.ViewOf(c.Biases, 4), kernel.ViewOf(c.States, 4)
	sharing := k.ValueHeads / k.KeyHeads
	if k.Tiled {
		sharing = 1
	}
	rec.Dispatch(p, grid,
		engine.Bind("Stretches", c.Stretches), count("firstStretch", first),
		count("keyHeads", k.KeyHeads), count("valueDim", k.ValueDim), count("sharing", sharing),
		engine.Bind("Inputs", inputs.Range), count("inputStride", stride), engine.Uint("inputSkip", inputs.Skip),
		engine.Bind("Betas", betas.Range), engine.Uint("betaSkip", betas.Skip), count("gateStride", c.Betas.Stride),
		engine.Bind("Decays", decays.Range), engine.Uint("decaySkip", decays.Skip),
		engine.Bind("Rates", rates.Range), engine.Uint("rateSkip", rates.Skip),
		engine.Bind("Biases", biases.Range), engine.Uint("biasSkip", biases.Skip),
		engine.Bind("States", states.Range), count("slotStride", k.StateSize()), engine.Uint("stateSkip", states.Skip),
		engine.Bind("Results", out.Range), engine.Uint("resultSkip", out.Skip))
}

func (k *Kernels) recordGate(rec *engine.Recording, b band, c *Call) {
	out, gates, gains := c.Out.view(b), c.Gates.view(b), kernel.ViewOf(c.Gains, 4)
	grid := engine.Grid{X: kernel.CeilDiv(k.ValueHeads, k.geometry.gate.count()), Y: b.rows, Work: floatWork(3 * b.rows * k.Values())}
	rec.Dispatch(k.gate, grid,
		count("heads", k.ValueHeads), count("dim", k.ValueDim), engine.Float("epsilon", k.Epsilon),
		engine.Bind("Values", out.Range), engine.Uint("valueSkip", out.Skip),
		engine.Bind("Gates", gates.Range), count("gateStride", c.Gates.Stride), engine.Uint("gateSkip", gates.Skip),
		engine.Bind("Gains", gains.Range), engine.Uint("gainSkip", gains.Skip))
}

// Fused returns the parts of a matrix whose rows have the queries, keys and values, the gates, the betas and the decays.
func (s Shape) Fused(matrix engine.Range) (qkv, gates, betas, decays Columns) {
	from := func(first int) Columns { return Columns{matrix, s.FusedWidth(), first} }
	return from(0), from(s.Channels()), from(s.Channels() + s.Values()), from(s.FusedWidth() - s.ValueHeads)
}

// FusedWidth returns the columns of such a matrix.
func (s Shape) FusedWidth() int { return s.Channels() + s.Values() + 2*s.ValueHeads }

func floatWork(n int) int64 { return 4 * int64(n) * kernel.WorkPerByte }

func count(name string, n int) engine.Arg { return engine.Uint(name, uint32(n)) }
