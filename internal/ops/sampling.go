package ops

import (
	"fmt"
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/abi"
	"github.com/vkattn/vkattn/internal/kernel"
)

const (
	// maxColumns is what a histogram by id covers, and what a key of sample_draw.comp has bits for.
	maxColumns = 1 << 19
	// waveLogits bounds the logits that are sampled at a time, and so the scratch memory: 12 bytes each.
	waveLogits = 4 << 20
	// A workgroup tallies a chunk of logits. A GPU needs many workgroups even for one
	// row; a CPU driver pays for each one's barriers and bins.
	gpuChunk, cpuChunk = 2048, 16384

	reportEntries = 1 + abi.MaxAlternatives
)

// A samplingKernel is one of those that glsl/model/sampling.glsl lists, by its module's name.
type samplingKernel string

const (
	adjustLogits    samplingKernel = "sample_adjust"
	findPeaks       samplingKernel = "sample_peak"
	tallyBins       samplingKernel = "sample_tally"
	groupCandidates samplingKernel = "sample_group"
	drawTokens      samplingKernel = "sample_draw"
	reportOdds      samplingKernel = "sample_report"
	feedTokens      samplingKernel = "sample_feed"
)

// A workgroupSpec is a kernel whose lanes meet only in shared memory.
type workgroupSpec struct {
	name  string
	Width int `glsl:"WIDTH"`
}

func (s workgroupSpec) Module() kernel.Module { return kernel.Module{Name: s.name} }

func (s workgroupSpec) pipeline(d *engine.Device) (*engine.Pipeline, error) {
	return kernel.Pipeline(d, s)
}

func (k samplingKernel) spec(t Tiling) spec {
	if k == findPeaks || k == reportOdds {
		return t.oneTeam(string(k))
	}
	return workgroupSpec{string(k), gpuWidth}
}

// Odds are a token's natural log-probability.
type Odds struct {
	Token   int32
	LogProb float32
}

// Choices are the results of [Pass.Sample], which each submission fills.
type Choices struct {
	tokens  []int32
	reports []Odds
}

// Token returns a row's token, or else Damaged or NoToken.
func (c Choices) Token(row int) int32 { return c.tokens[row] }

// Report returns what a row that has a token was asked to report. The
// alternatives are fewer if the other logits are banned.
func (c Choices) Report(row, alternatives int) (logProb float32, likeliest []Odds) {
	report := c.reports[row*reportEntries:][:1+alternatives]
	likeliest = report[1:]
	if end := slices.IndexFunc(likeliest, func(o Odds) bool { return o.Token < 0 }); end >= 0 {
		likeliest = likeliest[:end]
	}
	return report[0].LogProb, likeliest
}

// A wave is the rows of logits that are sampled together. Waves take turns with the scratch memory.
type wave struct {
	*Pass
	first, rows, columns int
	shape                SamplingShape

	settings, lists, tokens, reports               engine.Range // of all rows
	scores, slices, summaries, tallies, candidates engine.Range
}

// SamplingBytes bounds the scratch memory of [Pass.Sample], but for a few KiB a row.
func SamplingBytes(rows, columns int) int64 { return 12 * int64(min(rows*columns, waveLogits)) }

// Sample records the choice of a token from each row of logits, which it leaves as they are. The
// tokens also stay on the device, at the start of a tensor of i32. The recording serves for
// as long as the samplers keep their Shape.
func (p *Pass) Sample(logits *engine.Tensor, samplers *Samplers, tokens *engine.Tensor) Choices {
	if p.Rec.Err() != nil {
		return Choices{}
	}
	rows, columns := logits.Dim(0), logits.Dim(1)
	if columns > maxColumns {
		p.Rec.Fail(fmt.Errorf("%w: a vocabulary of %d, want at most %d", engine.ErrLimit, columns, maxColumns))
		return Choices{}
	}
	dev := p.Rec.Device()
	most := min(waveLogits, kernel.BindingBytes(dev)/8, dev.WorkLimit()/floatWork(2)) / int64(columns)
	size := kernel.EvenShare(rows, int(max(most, 1)))
	w := p.newWave(samplers, size, columns)
	w.tokens = tokens.Range()
	for w.first, w.rows = range runs(rows, int64(size), 1) {
		w.record(kernel.RowsView(logits.Range(), w.first, w.rows, 4*columns, 4))
	}

	c := Choices{tokens: make([]int32, rows)}
	p.Rec.Download(kernel.Bytes(c.tokens), w.tokens.Sub(0, int64(4*rows)))
	if w.shape.reports {
		c.reports = make([]Odds, rows*reportEntries)
		p.Rec.Download(kernel.Bytes(c.reports), w.reports.Sub(0, int64(8*len(c.reports))))
	}
	return c
}

// newWave makes room for waves of that many rows.
func (p *Pass) newWave(samplers *Samplers, rows, columns int) *wave {
	w := &wave{Pass: p, rows: rows, columns: columns, shape: samplers.Shape(), settings: p.Rec.Input(&samplers.settings)}
	words := func(n int) engine.Range { return p.Rec.Scratch(4 * int64(n)) }
	w.slices = words(rows * w.sliceCount() * abi.Words[abi.Summary]())
	if w.shape.adjusts {
		w.lists, w.scores = p.Rec.Input(&samplers.lists), words(rows*columns)
	}
	if w.shape.draws {
		w.summaries, w.tallies, w.candidates = words(rows*abi.Words[abi.Summary]()), words(rows*abi.TallyWords), words(2*rows*columns)
	}
	if w.shape.reports {
		w.reports = words(2 * w.shape.rows * reportEntries)
	}
	return w
}

func (w *wave) sliceCount() int { return kernel.CeilDiv(w.columns, abi.LogitSlice) }

func (w *wave) record(logits kernel.View) {
	scores, tokens := logits, engine.Bind("Tokens", w.tokens)
	if w.shape.adjusts {
		w.adjust(logits)
		scores = kernel.View{Range: w.scores}
	}
	w.summarize(scores, false)
	w.findPeaks(scores)
	if w.shape.draws {
		summaries, tallies, candidates := engine.Bind("Summaries", w.summaries), engine.Bind("Tallies", w.tallies), engine.Bind("Candidates", w.candidates)
		slices := engine.Bind("Slices", w.slices)
		w.run(tallyBins, scores, byChunk, slices, summaries, tallies)
		w.run(groupCandidates, scores, byChunk, slices, summaries, tallies, candidates)
		w.run(drawTokens, scores, wholeRow, slices, summaries, tallies, candidates, tokens)
	}
	if w.shape.reports {
		w.summarize(logits, true)
		w.run(reportOdds, logits, wholeRow, engine.Bind("Slices", w.slices), tokens, engine.Bind("Reports", w.reports))
	}
}

func (w *wave) adjust(logits kernel.View) {
	w.run(adjustLogits, logits, bySlice, engine.Bind("Lists", w.lists), engine.Bind("Scores", w.scores))
}

// summarize fills w.slices. Natural weights are those of a temperature of 1, and not of the rows' own.
func (w *wave) summarize(logits kernel.View, natural bool) {
	flag := 0
	if natural {
		flag = 1
	}
	w.run(argmax{}, logits, bySlice, engine.Bind("Slices", w.slices), count("natural", flag))
}

func (w *wave) findPeaks(logits kernel.View) {
	w.run(findPeaks, logits, wholeRow, engine.Bind("Slices", w.slices), engine.Bind("Tokens", w.tokens),
		kernel.Optional("Summaries", w.summaries), kernel.Optional("Tallies", w.tallies))
}

// A division is how a kernel's workgroups share out a row.
type division uint8

const (
	wholeRow division = iota
	bySlice
	byChunk
)

// run dispatches a kernel over the wave, with the arguments of sampling.glsl besides its own.
func (w *wave) run(o operation, logits kernel.View, d division, args ...engine.Arg) {
	tiling, pipeline := w.kernel(o)
	if pipeline == nil {
		return
	}
	chunk := gpuChunk
	if tiling.forCPU {
		chunk = cpuChunk
	}
	groups := [...]int{wholeRow: 1, bySlice: w.sliceCount(), byChunk: kernel.CeilDiv(w.columns, chunk)}[d]
	if o != (argmax{}) {
		args = append(args, count("natural", 0))
	}
	w.Rec.Dispatch(pipeline, engine.Grid{X: groups, Y: w.rows, Work: floatWork(w.columns) * int64(w.rows)}, append(args,
		engine.Bind("AllSettings", w.settings), engine.Bind("Logits", logits.Range),
		count("columns", w.columns), engine.Uint("skip", logits.Skip), count("firstRow", w.first), count("chunk", chunk))...)
}

// Pending returns what stands in [Pass.Feed]'s ids for the token of a row of the last [Pass.Sample].
func Pending(row int) int32 { return int32(-1 - row) }

// PendingRow is the reverse of Pending, for an id below 0.
func PendingRow(id int32) int { return int(-1 - id) }

// Feed returns ids on the device, where each that is Pending has become its token.
func (p *Pass) Feed(ids *Indices, tokens *engine.Tensor) engine.Range {
	_, pipeline := p.kernel(feedTokens)
	if pipeline == nil {
		return engine.Range{}
	}
	fed := p.Rec.Scratch(int64(ids.Size()))
	p.Rec.Dispatch(pipeline, engine.Grid{X: kernel.CeilDiv(len(*ids), gpuWidth), Y: 1, Work: floatWork(len(*ids))},
		engine.Bind("Given", p.Rec.Input(ids)), engine.Bind("Tokens", tokens.Range()), engine.Bind("Ids", fed), count("count", len(*ids)))
	return fed
}
