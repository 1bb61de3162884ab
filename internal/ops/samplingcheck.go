package ops

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/abi"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/reference"
	"github.com/vkattn/vkattn/internal/tuning"
)

// pointTolerance is how far the border between two tokens' shares of a draw may be from the reference's.
const pointTolerance = 5e-5

// summaryTemperature is that of the checks of summaries.
const summaryTemperature = 2

// check lets each lane hold the largest logit of a row, with equal ones after it, in
// another lane and in its own. The last row has one that is not finite.
func (argmax) check(s *sample) {
	lanes := s.tiling.lanes
	rows, columns := lanes+1, abi.LogitSlice+2*lanes+5
	logits, samplers := s.normals(1, rows*columns), &Samplers{}
	for row := range lanes {
		for _, after := range []int{0, 3, lanes} {
			logits[row*columns+row%2*abi.LogitSlice+row+after] = 9
		}
	}
	logits[len(logits)-7] = float32(math.NaN())
	for range rows {
		samplers.Add(&Sampler{Temperature: summaryTemperature}, columns)
	}

	tensor, w := s.tensor(logits, rows), s.newWave(samplers, rows, columns)
	w.summarize(kernel.View{Range: tensor.Range()}, false)
	got := make([]abi.Summary, 2*rows)
	s.Rec.Download(kernel.Bytes(got), w.slices)
	if !s.submit() {
		return
	}
	for i, summary := range got {
		first := i % 2 * abi.LogitSlice
		s.wantSummary(summary, logits[i/2*columns:][first:min(first+abi.LogitSlice, columns)], first)
	}
}

// checkPeaks gives a lane more than one slice. The second row has its peak twice, and the last is damaged.
func (s *sample) checkPeaks() {
	const rows = 3
	columns := (s.tiling.lanes+1)*abi.LogitSlice + 5
	logits, samplers := s.normals(1, rows*columns), &Samplers{}
	logits[columns-1], logits[columns+3*abi.LogitSlice], logits[2*columns-1] = 9, 9, 9
	logits[len(logits)-1] = float32(math.Inf(1))
	for range rows {
		samplers.Add(&Sampler{Temperature: summaryTemperature}, columns)
	}

	view, w := kernel.View{Range: s.tensor(logits, rows).Range()}, s.newWave(samplers, rows, columns)
	w.tokens = s.Rec.Scratch(4 * rows)
	w.summarize(view, false)
	w.findPeaks(view)
	got, tokens := make([]abi.Summary, rows), make([]int32, rows)
	s.Rec.Download(kernel.Bytes(got), w.summaries)
	s.Rec.Download(kernel.Bytes(tokens), w.tokens)
	if !s.submit() {
		return
	}
	for row, summary := range got {
		s.wantSummary(summary, logits[row*columns:][:columns], 0)
		s.wantToken(tokens[row], summary.Token)
	}
}

// wantSummary takes logits whose tokens start at first.
func (s *sample) wantSummary(got abi.Summary, logits []float32, first int) {
	peak, total := slices.Max(logits), 0.0
	for _, logit := range logits {
		total += math.Exp(float64(logit-peak) / summaryTemperature)
	}
	if math.IsNaN(total) {
		s.wantToken(got.Token, Damaged)
		return
	}
	s.wantToken(got.Token, int32(first+slices.Index(logits, peak)))
	s.wantNumber(got.Total, total)
}

func (s *sample) wantToken(got int32, want ...int32) {
	if !slices.Contains(want, got) {
		s.Rec.Fail(fmt.Errorf("%w: it gave token %d for %d", tuning.ErrFailed, got, want[0]))
	}
}

func (s *sample) wantNumber(got float32, want float64) {
	if right := math.Abs(float64(got)-want) <= floatTolerance*max(1, math.Abs(want)); !right { // NaN is not
		s.Rec.Fail(fmt.Errorf("%w: it gave %g for %.6g", tuning.ErrFailed, got, want))
	}
}

// check runs k in the shortest chain of kernels that gives a result of the reference.
func (k samplingKernel) check(s *sample) {
	own := s.choose
	s.choose = func(o operation) (Tiling, *engine.Pipeline, error) {
		if o == k {
			return own(o)
		}
		pipeline, err := o.spec(s.tiling).pipeline(s.Rec.Device())
		return s.tiling, pipeline, err
	}

	const columns = gpuChunk + abi.LogitSlice + 37
	var rows []Sampler
	switch k {
	case feedTokens:
		s.checkFeed()
		return
	case adjustLogits:
		s.checkAdjustment(columns)
		return
	case findPeaks:
		s.checkPeaks()
		return
	case reportOdds:
		rows = []Sampler{{Reports: true, Alternatives: 9}, {Reports: true, Alternatives: 5}, {Reports: true, Scores: true, Target: columns - 1}}
	default:
		for _, point := range []float64{0.21, 0.58, 0.97} {
			rows = append(rows, Sampler{Temperature: 1.5, Point: point}, Sampler{Temperature: 2, TopP: 0.8, Point: point},
				Sampler{Temperature: 3, TopK: 300, TopP: 0.9, MinP: 0.15, Point: point}, Sampler{Temperature: 1, MinP: 0.01, Point: point},
				Sampler{Temperature: 9, TopK: 77, Point: point}, Sampler{Temperature: 1, TopK: 3, Point: point}, Sampler{Temperature: 0.5, Point: point})
		}
	}
	logits := s.normals(2, len(rows)*columns)
	for i := range logits { // every other row is full of ties
		if i/columns%2 == 1 {
			logits[i] = float32(math.Round(float64(logits[i])))
		}
	}
	s.checkSamplers(logits, rows)
}

// ints returns a tensor that lives as long as the pass's others.
func (s *sample) ints(values []int32) *engine.Tensor {
	t, err := s.Rec.Device().NewTensor(engine.I32, len(values))
	s.Rec.Fail(err)
	if err == nil {
		s.tensors = append(s.tensors, t)
		s.Rec.Fail(t.SetInts(s.ctx, values))
	}
	return t
}

func (s *sample) checkFeed() {
	ids := append(slices.Repeat(Indices{7}, gpuWidth), Pending(2), 0, Pending(1), Pending(0))
	want := append(slices.Repeat([]int32{7}, gpuWidth), 30, 0, 0, 10)
	got := make([]int32, len(ids))
	s.Rec.Download(kernel.Bytes(got), s.Feed(&ids, s.ints([]int32{10, Damaged, 30})))
	if s.submit() {
		for i := range got {
			s.wantToken(got[i], want[i])
		}
	}
}

func (s *sample) checkAdjustment(columns int) {
	row := Sampler{Repetition: 1.5, Presence: 0.25, Frequency: -0.125, Masked: true}
	for i := range 9*gpuWidth + 3 {
		row.Given = append(row.Given, s.random.Int32N(int32(columns)))
		row.Generated = append(row.Generated, s.random.Int32N(int32(columns)))
		row.Biases = append(row.Biases, Bias{int32(2 * i), []float32{-2, 0.5, Banned}[i%3]})
	}
	for range columns/32 - 1 {
		row.Mask = append(row.Mask, s.random.Uint32()|s.random.Uint32())
	}
	rows := []Sampler{{Frequency: 1, Given: []int32{1}, Generated: []int32{2}, Drafted: []int32{2, 3}}, {}, row}

	logits, samplers := s.normals(2, len(rows)*columns), &Samplers{}
	var want []float64
	for i := range rows {
		samplers.Add(&rows[i], columns)
		for _, score := range rows[i].referenceScores(logits[i*columns:][:columns]) {
			want = append(want, max(score, Banned))
		}
	}
	in, out, w := s.tensor(logits, len(rows)), s.Floats(len(rows), columns), s.newWave(samplers, len(rows), columns)
	w.scores = out.Range()
	w.adjust(kernel.View{Range: in.Range()})
	s.expect(out, want, floatTolerance)
}

// checkSamplers samples a row of logits with each sampler, and fails the recording unless the reference agrees.
func (s *sample) checkSamplers(logits []float32, rows []Sampler) {
	columns, samplers := len(logits)/len(rows), &Samplers{}
	for i := range rows {
		samplers.Add(&rows[i], columns)
	}
	choices := s.Sample(s.tensor(logits, len(rows)), samplers, s.ints(make([]int32, len(rows))))
	if !s.submit() {
		return
	}
	for i, row := range rows {
		logits, token := logits[i*columns:][:columns], choices.Token(i)
		s.wantToken(token, row.referenceTokens(logits)...)
		if !row.Reports || token < 0 {
			continue
		}
		if row.Scores {
			token = row.Target
		}
		logProbs := reference.LogSoftmax(logits)
		logProb, likeliest := choices.Report(i, row.Alternatives)
		s.wantNumber(logProb, logProbs[token])
		likeliest = append(slices.Clip(likeliest), slices.Repeat([]Odds{{Token: NoToken}}, row.Alternatives)...)
		for rank, id := range reference.Ranking(logProbs)[:min(row.Alternatives, columns)] {
			if logits[id] == Banned {
				s.wantToken(likeliest[rank].Token, NoToken)
				continue
			}
			s.wantToken(likeliest[rank].Token, id)
			s.wantNumber(likeliest[rank].LogProb, logProbs[id])
		}
	}
}

func (row *Sampler) referenceScores(logits []float32) []float64 {
	a := reference.Adjustment{
		Bias: map[int32]float32{}, Repetition: cmp.Or(row.Repetition, 1), Presence: row.Presence, Frequency: row.Frequency,
		Given: row.Given, Generated: slices.Concat(row.Generated, row.Drafted),
	}
	for _, b := range row.Biases {
		a.Bias[b.Token] = b.Value
	}
	a.Allowed = func(id int32) bool {
		masked := row.Masked && (int(id/32) >= len(row.Mask) || row.Mask[id/32]&(1<<(id%32)) == 0)
		return !masked && logits[id] != Banned && a.Bias[id] != Banned
	}
	return a.Apply(logits)
}

// referenceTokens returns the reference's token, and then those that it gives for nearly the same numbers.
func (row *Sampler) referenceTokens(logits []float32) []int32 {
	scores := row.referenceScores(logits)
	if math.IsInf(slices.Max(scores), -1) {
		return []int32{NoToken}
	}
	nuclei := []float64{row.TopP}
	if row.TopP > 0 && row.TopP < 1 {
		nuclei = append(nuclei, row.TopP*(1-pointTolerance), min(row.TopP*(1+pointTolerance), math.Nextafter(1, 0)))
	}
	var tokens []int32
	for _, topP := range nuclei {
		chances := reference.Sampling{Temperature: row.Temperature, TopK: row.TopK, TopP: topP, MinP: row.MinP}.Chances(scores)
		tokens = append(tokens, reference.Draw(chances, row.Point))
		before := 0.0
		for _, c := range chances {
			if before-pointTolerance <= row.Point && row.Point <= before+c.Probability+pointTolerance {
				tokens = append(tokens, c.ID)
			}
			before += c.Probability
		}
	}
	return tokens
}
