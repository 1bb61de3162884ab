package ops

import (
	"cmp"
	"math"

	"github.com/vkattn/vkattn/internal/abi"
	"github.com/vkattn/vkattn/internal/kernel"
)

// Banned stands for minus infinity, in a logit or a bias.
const Banned = -math.MaxFloat32

// What a row gets in place of a token.
const (
	Damaged = abi.Damaged // a logit is not finite
	NoToken = abi.NoToken // all are banned
)

// A Bias is added to a token's logit.
type Bias struct {
	Token int32
	Value float32
}

// A Sampler says how the token of one row of logits is chosen. The zero value is greedy.
// Its options mean what those of reference.Adjustment and reference.Sampling do.
type Sampler struct {
	Biases                          []Bias  // of different tokens
	Repetition, Presence, Frequency float64 // 0 is off
	// The tokens so far. Drafted ones count as generated.
	Given, Generated, Drafted []int32
	// With Masked, only the tokens that have bit id%32 of word id/32 of Mask are allowed.
	Masked bool
	Mask   []uint32

	Temperature, TopP, MinP float64
	TopK                    int
	Point                   float64 // the random number, from 0 up to 1

	// Reports asks for the log-probabilities of the chosen token, or with Scores of Target,
	// and of the likeliest tokens. They are those of the logits as they came.
	Reports, Scores bool
	Target          int32
	Alternatives    int // up to abi.MaxAlternatives
}

// Samplers hold a Sampler for each row of a step. Recordings read them anew at each submission.
type Samplers struct {
	settings settingsSource
	lists    listsSource
	needs    SamplingShape
}

// A SamplingShape is what a recording of [Pass.Sample] depends on.
type SamplingShape struct {
	rows, listWords         int
	adjusts, draws, reports bool
}

// Shape returns the shape of the recordings that can serve the samplers.
func (s *Samplers) Shape() SamplingShape {
	shape := s.needs
	shape.rows, shape.listWords = len(s.settings), s.lists.room()
	return shape
}

// Reset leaves no row.
func (s *Samplers) Reset() {
	s.settings, s.lists, s.needs = s.settings[:0], s.lists[:0], SamplingShape{}
}

// Add copies the sampler of the next row, which has that many logits.
func (s *Samplers) Add(row *Sampler, columns int) {
	settings := abi.Settings{Target: -1, Alternatives: uint32(row.Alternatives)}
	if row.Scores {
		settings.Target = row.Target
	}
	if row.Temperature > 0 {
		row.setDraw(&settings, columns)
	}
	s.addLists(row, &settings)
	s.settings = append(s.settings, settings)
	s.needs.adjusts = s.needs.adjusts || settings.End > settings.Given || row.Masked
	s.needs.draws = s.needs.draws || row.Temperature > 0
	s.needs.reports = s.needs.reports || row.Reports
}

func (row *Sampler) setDraw(settings *abi.Settings, columns int) {
	topP := cmp.Or(row.TopP, 1)
	settings.Scale = float32(min(max(math.Log2E/row.Temperature, 1e-30), 1e30))
	settings.Point = uint32(row.Point * (1 << 32))
	settings.TopK, settings.TopP = uint32(min(row.TopK, columns)), float32(topP)
	if row.TopK > 0 || topP < 1 || row.MinP > 0 {
		settings.Ranked = 1
	}
	settings.Likely = math.MaxFloat32
	if row.MinP > 0 {
		settings.Likely = float32(-math.Log2(row.MinP) / float64(settings.Scale))
	}
	settings.Negligible = 1.0 / (1 << 32) // it rounds to no mass
	if row.TopK == 0 {                    // even all such tokens together stay outside the nucleus
		settings.Negligible = max(settings.Negligible, float32((1-topP)/2/float64(columns)))
	}
}

func (s *Samplers) addLists(row *Sampler, settings *abi.Settings) {
	repetition := cmp.Or(row.Repetition, 1)
	settings.Repetition, settings.Presence, settings.Frequency = float32(repetition), float32(row.Presence), float32(row.Frequency)
	settings.Given = s.lists.words()
	if repetition != 1 {
		s.lists = append(s.lists, kernel.Bytes(row.Given)...)
	}
	settings.Generated = s.lists.words()
	if repetition != 1 || row.Presence != 0 || row.Frequency != 0 {
		s.lists = append(s.lists, kernel.Bytes(row.Generated)...)
		s.lists = append(s.lists, kernel.Bytes(row.Drafted)...)
	}
	settings.Biases = s.lists.words()
	s.lists = append(s.lists, kernel.Bytes(row.Biases)...)
	settings.Mask = s.lists.words()
	if row.Masked {
		settings.Masked = 1
		s.lists = append(s.lists, kernel.Bytes(row.Mask)...)
	}
	settings.End = s.lists.words()
}

type settingsSource []abi.Settings

func (s *settingsSource) Size() int { return len(kernel.Bytes(*s)) }

func (s *settingsSource) Fill(dst []byte) error {
	copy(dst, kernel.Bytes(*s))
	return nil
}

// A listsSource is recorded with room to grow, since the tokens so far grow with every step.
type listsSource []byte

func (s *listsSource) words() uint32 { return uint32(len(*s) / 4) }
func (s *listsSource) room() int     { return max(kernel.CeilPow2(len(*s)/4), 1024) }
func (s *listsSource) Size() int     { return 4 * s.room() }

func (s *listsSource) Fill(dst []byte) error {
	copy(dst, *s)
	return nil
}
