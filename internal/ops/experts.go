package ops

import (
	"iter"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/kernel"
)

const (
	// partyWords is the size of an [abi.Party].
	partyWords = 3
	// roomGrain is the floats between addresses that every device can bind.
	roomGrain = 64
	// mostChoices are sorted at a time, by one workgroup. Every device's grid takes as many parties.
	mostChoices = 1 << 15
)

// A Mixture is a layer of experts, of which a router chooses a few for each token.
type Mixture struct {
	// Router scores each expert, and then the shared one if there is one.
	Router *Linear
	// Up and Down have [Linear.Experts], at most [abi.MostExperts]. Down is not Residual.
	Up, Down *Linear
	Chosen   int // at most [abi.MostChosen]
	// Normalize takes the softmax over the chosen experts' scores alone, rather than over all.
	Normalize bool
	Scales    *engine.Tensor // multiply each expert's share; may be nil
	// SharedUp and SharedDown, if set, are an expert that every token takes. Its share is the logistic function of its score.
	SharedUp, SharedDown *Linear
	Residual             bool // the result is added to the output
}

// A workshop is the memory of a mixture. A choice is one of a token's experts, and its place is
// its row once they are sorted by expert.
type workshop struct {
	scores, sharedInner, shared *engine.Tensor // by token
	choices, shares             *engine.Tensor // by choice
	tokens, inner, routed       *engine.Tensor // by place; routed has the experts' inputs, and then their results
	parties                     *engine.Tensor
}

// workshop asks take for each tensor, by its rows for one token and their floats.
func (m *Mixture) workshop(take func(rows, width int) *engine.Tensor) workshop {
	w := workshop{
		scores: take(1, m.Router.Rows), choices: take(m.Chosen, partyWords), shares: take(m.Chosen, 1), parties: take(m.Chosen, partyWords),
		tokens: take(m.Chosen, 1), inner: take(m.Chosen, m.Down.Columns), routed: take(m.Chosen, m.Up.Columns),
	}
	if m.SharedUp != nil {
		w.sharedInner, w.shared = take(1, m.SharedDown.Columns), take(1, m.Up.Columns)
	}
	return w
}

// Room returns how many floats [Pass.Mix] needs for each token.
func (m *Mixture) Room() (floats int) {
	m.workshop(func(rows, width int) *engine.Tensor {
		floats += kernel.RoundUp(rows*width, roomGrain)
		return nil
	})
	return floats
}

// Mix records out = m(in), for two tensors of [tokens, m.Up.Columns], which may be the same.
// It works in room, which has one axis. The host never learns which experts were chosen.
func (p *Pass) Mix(m *Mixture, in, out, room *engine.Tensor) {
	for first, tokens := range p.mixRuns(m, in.Dim(0)) {
		used := 0
		w := m.workshop(func(rows, width int) *engine.Tensor {
			start, size := used, tokens*rows*width
			used += kernel.RoundUp(size, roomGrain)
			return p.View(p.slice(room, start, size), tokens*rows, width)
		})
		x, y := p.slice(in, first, tokens), p.slice(out, first, tokens)
		if p.Rec.Err() == nil {
			p.mix(m, w, x, y)
		}
	}
}

// mixRuns cuts tokens into runs whose choices one dispatch can take.
func (p *Pass) mixRuns(m *Mixture, tokens int) iter.Seq2[int, int] {
	columns := max(m.Up.Columns, m.Down.Columns)
	widest := max(m.Chosen*max(columns, 4*narrowedQuads(columns)), m.Router.Rows)
	return runs(tokens, min(kernel.BindingBytes(p.Rec.Device())/int64(4*widest), int64(mostChoices/m.Chosen)), roomGrain/8) // a row has whole octets
}

func (p *Pass) slice(t *engine.Tensor, first, count int) *engine.Tensor {
	view, err := t.Slice(first, first+count)
	p.Rec.Fail(err)
	return view
}

// mix records the shared expert's layers beside the stages that leave the device idle.
func (p *Pass) mix(m *Mixture, w workshop, in, out *engine.Tensor) {
	tokens, experts := in.Dim(0), m.Up.Experts
	p.Apply(m.Router, in, w.scores)
	if m.SharedUp != nil {
		p.Apply(m.SharedUp, in, w.sharedInner)
	}
	p.chooseExperts(m, w)
	if m.SharedUp != nil {
		p.Apply(m.SharedDown, w.sharedInner, w.shared)
	}

	// Tiles suit a somewhat busier expert than the average, so that most are read once.
	typical := min(kernel.CeilDiv(3*tokens*m.Chosen, 2*experts), tokens)
	list, inputs := parties{w.choices.Range(), m.Chosen, 1}, in
	if tokens > 1 {
		list, inputs = p.groupChoices(m, w, p.partySize(m.Up, typical)), w.routed
		p.LookUp(MatrixOf(in), w.tokens.Range(), inputs)
	}
	for c := range p.pieces(m.Up, typical) {
		p.applyExperts(c, list, inputs, w.inner)
	}
	for c := range p.pieces(m.Down, typical) {
		p.applyExperts(c, list, w.inner, w.routed)
	}
	p.sumExperts(m, w, out)
}

// partySize returns the tokens of a layer's tile.
func (p *Pass) partySize(l *Linear, tokens int) int {
	for c := range p.pieces(l, tokens) {
		return c.tile.tokens
	}
	return 1 // the recording has failed
}

// parties are a list of [abi.Party] on the device.
type parties struct {
	list        engine.Range
	count, size int // of the list, and the most rows of a party
}

// applyExperts multiplies each party with its expert. In has a row for each of out, or one for all.
func (p *Pass) applyExperts(c piece, all parties, in, out *engine.Tensor) {
	rows := min(c.layer.expertRows(), c.tensor.Dim(0))
	o := operands{rows: c.tensor.Dim(0), results: out.Range(), parties: all.list, readers: out.Dim(0) / in.Dim(0)}
	o.inputs, o.tokenQuads = p.inputsOf(c, in)
	if p.Rec.Err() != nil {
		return
	}
	o.inputs = o.inputs.Sub(0, int64(in.Dim(0)*o.tokenQuads)*codec.QuadBytes)
	for first, n := range runs(all.count, p.Rec.Device().WorkLimit()/p.grid(c, all.size, rows, 1).Work, 1) {
		o.firstParty = first
		p.multiply(c, p.grid(c, all.size, rows, n), o)
	}
}

// chooseExperts fills choices and shares from scores.
func (p *Pass) chooseExperts(m *Mixture, w workshop) {
	_, pipeline := p.kernel(chooseExperts{})
	if pipeline == nil {
		return
	}
	tokens, experts := w.scores.Dim(0), m.Up.Experts
	p.Rec.Dispatch(pipeline, engine.Grid{X: 1, Y: tokens, Work: int64(tokens) * int64(experts*experts)},
		engine.Bind("Scores", w.scores.Range()), kernel.Optional("Scales", m.Scales.Range()),
		engine.Bind("Choices", w.choices.Range()), engine.Bind("Shares", w.shares.Range()),
		count("experts", experts), count("chosen", m.Chosen), count("stride", w.scores.Dim(1)),
		option("normalizes", m.Normalize), option("scaled", m.Scales != nil))
}

// groupChoices gives the choices their places, and fills tokens and parties.
func (p *Pass) groupChoices(m *Mixture, w workshop, partySize int) parties {
	choices, experts := w.choices.Dim(0), m.Up.Experts
	// At worst, each expert's last party has one row.
	most := (choices + min(experts, choices)*(partySize-1)) / partySize
	_, pipeline := p.kernel(groupChoices{})
	if pipeline != nil {
		p.Rec.Dispatch(pipeline, engine.Grid{X: 1, Work: floatWork(4 * partyWords * choices)},
			engine.Bind("Choices", w.choices.Range()), engine.Bind("Tokens", w.tokens.Range()), engine.Bind("Parties", w.parties.Range()),
			count("experts", experts), count("chosen", m.Chosen), count("tokens", choices/m.Chosen),
			count("partySize", partySize), count("partyCount", most))
	}
	return parties{w.parties.Range(), most, partySize}
}

// sumExperts adds up routed and shared.
func (p *Pass) sumExperts(m *Mixture, w workshop, out *engine.Tensor) {
	tiling, pipeline := p.kernel(sumExperts{})
	if pipeline == nil {
		return
	}
	quads, stride := out.Dim(1)/4, 0
	if w.shared != nil {
		stride = w.scores.Dim(1)
	}
	p.Rec.Dispatch(pipeline, engine.Grid{X: kernel.CeilDiv(quads, tiling.expertsWidth()), Y: out.Dim(0), Work: floatWork((m.Chosen + 2) * out.Len())},
		engine.Bind("Choices", w.choices.Range()), engine.Bind("Shares", w.shares.Range()), engine.Bind("Routed", w.routed.Range()),
		engine.Bind("Scores", w.scores.Range()), kernel.Optional("Shared", w.shared.Range()), engine.Bind("Results", out.Range()),
		count("quads", quads), count("chosen", m.Chosen), count("stride", stride), option("residual", m.Residual))
}

func option(name string, on bool) engine.Arg {
	if on {
		return engine.Uint(name, 1)
	}
	return engine.Uint(name, 0)
}

type (
	chooseExperts struct{}
	groupChoices  struct{}
	sumExperts    struct{}
)

type expertsSpec struct {
	name  string
	Width int `glsl:"WIDTH"`
}

func (s expertsSpec) Module() kernel.Module { return kernel.Module{Name: s.name} }

func (s expertsSpec) pipeline(d *engine.Device) (*engine.Pipeline, error) {
	return kernel.Pipeline(d, s)
}

// expertsWidth is narrower on a CPU driver, where each SIMD vector waits at a barrier in turn.
func (t Tiling) expertsWidth() int {
	if t.forCPU {
		return gpuWidth / 4
	}
	return gpuWidth
}

func (chooseExperts) spec(t Tiling) spec { return expertsSpec{"experts_choose", t.expertsWidth()} }
func (groupChoices) spec(t Tiling) spec  { return expertsSpec{"experts_group", t.expertsWidth()} }
func (sumExperts) spec(t Tiling) spec    { return expertsSpec{"experts_sum", t.expertsWidth()} }
