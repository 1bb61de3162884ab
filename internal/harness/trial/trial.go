// Package trial runs attention on seeded random data and compares it with the
// reference. Tests, checks, benchmarks and tuning all describe their work as a Case.
//
// It hides no fault that it can provoke: blocks are shuffled, and all memory
// that should not be read holds NaN.
package trial

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/reference"
	"github.com/vkattn/vkattn/paged"
)

// Storage is where a case keeps its keys and values.
type Storage uint8

// The kinds of storage.
const (
	Paged Storage = iota
	Dense
	Uncached
)

// Form is the shape of a mask or a bias.
type Form uint8

// The forms.
const (
	Absent     Form = iota
	ByRow           // an entry for each row of queries
	BySequence      // an entry for each sequence and query
	Broadcast       // one entry for all sequences; a bias also for all heads, a mask for all queries
)

// A Case is one step of attention. Zero types mean f32, and an f16 cache.
type Case struct {
	Config    attention.Config
	Impl      string // attention.Tuned if empty
	Options   attention.Options
	Sequences []paged.Entry
	Splits    int
	Capacity  int
	Trees     []attention.Tree

	Storage              Storage
	Type                 engine.DType
	Layout               paged.Layout
	BlockSize            int
	KeyScale, ValueScale float32 // static FP8 scales, or 0
	Centred              bool    // the cache has random KeyCentres
	ReleaseWindow        bool    // the cache gives back what leaves Config.Window
	SharedPrefix         int     // seen tokens that all sequences have in common
	Blocks               int     // the least size of the pool
	DenseStride          int
	Rotate               bool // the cache gets the layers of a Rotation, for timing

	Input, Output        engine.DType
	Fused, Padded        bool
	Misaligned           bool // tensors start in the middle of a word
	LSE, Sinks, InvFreqs bool
	Slopes               bool // each sequence has its own
	Angles               bool // RoPE takes them from tables
	Mask, Bias           Form
	Seed                 uint64
}

// A Trial is a case whose data is on the device. One goroutine may use it at a time.
type Trial struct {
	Attention *attention.Attention
	Plan      *attention.Plan
	Args      attention.Args
	Cache     *paged.Cache // nil unless the storage is Paged
	Batch     *paged.Batch
	Rotation  Rotation // of the cache

	dev         *engine.Device
	c           Case
	random      *rand.Rand
	problems    []*reference.Problem
	fresh       [][2][]float32 // each sequence's new keys and values, as given
	centres     []float32
	tensors     []*engine.Tensor
	floorResult *engine.Tensor
	runs        int // of all loops
	err         error
}

// New sets a case up. Close the result.
func New(ctx context.Context, dev *engine.Device, c Case) (*Trial, error) {
	c.Input, c.Output, c.Type = cmp.Or(c.Input, engine.F32), cmp.Or(c.Output, engine.F32), cmp.Or(c.Type, engine.F16)
	attn, err := attention.Instantiate(dev, cmp.Or(c.Impl, attention.Tuned), c.Config, c.Options)
	if err != nil {
		return nil, err
	}
	c.Config = attn.Config()
	t := &Trial{Attention: attn, dev: dev, c: c, random: rand.New(rand.NewPCG(c.Seed, 1))}
	t.drawProblems()
	switch c.Storage {
	case Paged:
		t.err = t.fillPaged(ctx)
	case Dense:
		t.fillDense(ctx)
	case Uncached:
	}
	if t.err == nil {
		t.err = t.Replan(attn)
	}
	if t.err == nil {
		t.uploadTokens(ctx)
		t.uploadScoreTensors(ctx)
	}
	if t.err != nil {
		return nil, errors.Join(t.err, t.Close())
	}
	return t, nil
}

// Replan makes the trial run another Attention of the same config, on the same data.
func (t *Trial) Replan(attn *attention.Attention) (err error) {
	options := []attention.PlanOption{attention.Splits(t.c.Splits), attention.Capacity(t.c.Capacity), attention.Trees(t.c.Trees...)}
	if t.Attention = attn; t.Batch != nil {
		t.Plan, err = attn.Plan(t.Batch, options...)
	} else {
		t.Plan, err = attn.PlanLengths(t.c.Sequences, options...)
	}
	return err
}

// Record records the step. It may be run any number of times.
func (t *Trial) Record(rec *engine.Recording) { t.Attention.Forward(rec, t.Plan, t.Args) }

// Run runs the step once, over outputs that hold NaN.
func (t *Trial) Run(ctx context.Context) error {
	rec := t.dev.Record()
	for _, output := range []*engine.Tensor{t.Args.Out, t.Args.LSE} {
		if output != nil {
			rec.Fill(output.Range(), nanWord)
		}
	}
	t.Record(rec)
	return errors.Join(rec.Submit(ctx), rec.Close())
}

// Close frees the trial's memory.
func (t *Trial) Close() error {
	var errs []error
	for _, tensor := range t.tensors {
		errs = append(errs, tensor.Close())
	}
	if t.Cache != nil {
		errs = append(errs, t.Cache.Close())
	}
	return errors.Join(errs...)
}

// Run sets a case up, runs it, and returns its largest error in any row.
func Run(ctx context.Context, dev *engine.Device, c Case) (worst float64, err error) {
	t, err := New(ctx, dev, c)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, t.Close()) }()
	if err := t.Run(ctx); err != nil {
		return 0, err
	}
	return t.MaxError(ctx, math.MaxInt)
}

// Check sets a case up, runs it, and returns ErrWrong unless every row is within
// the tolerance of its kernel path. A path that gave way to another is an error too.
func Check(ctx context.Context, dev *engine.Device, c Case) (err error) {
	t, err := New(ctx, dev, c)
	if err != nil {
		return err
	}
	return errors.Join(t.Check(ctx, math.MaxInt), t.Attention.Warning(), t.Close())
}

// Check runs the step, and checks about samples rows.
func (t *Trial) Check(ctx context.Context, samples int) error {
	if err := t.Run(ctx); err != nil {
		return err
	}
	worst, err := t.MaxError(ctx, samples)
	if err == nil && worst > t.Tolerance() {
		return fmt.Errorf("%w: an error of %.2g, and the tolerance is %g", ErrWrong, worst, t.Tolerance())
	}
	return err
}

// nanWord is NaN in every float type.
const nanWord = 0xffffffff

// reseed makes a part of a sequence's data independent of the other sequences.
func (t *Trial) reseed(sequence, part int) {
	t.random = rand.New(rand.NewPCG(t.c.Seed, uint64(2+2*sequence+part)))
}

// draw returns n values of mean 0 and the given deviation, as dtype holds them.
func (t *Trial) draw(n int, deviation float64, dtype engine.DType) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = reference.Round(dtype, (2*t.random.Float32()-1)*float32(deviation*math.Sqrt(3)))
	}
	return values
}

// scoreSpread is wide enough that a wrong key shows in the output.
const scoreSpread = 2

func (t *Trial) drawProblems() {
	c := &t.c.Config
	shared := reference.Problem{
		QHeads: c.QHeads, KVHeads: c.KVHeads, Dim: c.HeadDim, ValueDim: c.ValueDim,
		Scale: float64(c.Scale), Softcap: float64(c.Softcap), Causal: c.Masking == attention.Causal, Slopes: c.Slopes,
		Window: c.Window, Behind: c.WindowBehind, Ahead: c.WindowAhead,
		Rope:     reference.Rope{Freqs: reference.Freqs(c.RoPE.Theta, c.RoPE.Dim), Interleaved: c.Position == attention.RotateEveryOther},
		Relative: reference.Relative{Buckets: c.Relative.Buckets, MaxDistance: c.Relative.MaxDistance, Bidirectional: c.Relative.Bidirectional},
	}
	if t.c.InvFreqs {
		t.Args.InvFreqs = t.draw(c.RoPE.Dim/2, 0.5, engine.F32)
		for i, freq := range t.Args.InvFreqs {
			shared.Rope.Freqs[i] = float64(freq)
		}
	}
	if t.c.Angles {
		// Queries may lie before the first key, and a tree's tokens after the last.
		angles := (t.longestKeys() + t.most(queriesOf) + 64) * c.RoPE.Dim / 2
		shared.Rope.Cos, shared.Rope.Sin = t.draw(angles, 0.5, t.c.Input), t.draw(angles, 0.5, t.c.Input)
	}
	if t.c.Sinks {
		shared.Sinks = t.draw(c.QHeads, 2*scoreSpread, t.c.Input)
	}
	if c.Relative.Buckets > 0 {
		shared.Relative.Table = t.draw(c.Relative.Buckets*c.QHeads, scoreSpread, t.c.Input)
	}
	for i, e := range t.c.Sequences {
		p := shared
		t.reseed(i, 0)
		p.Q = t.draw(e.Queries*c.QHeads*c.HeadDim, scoreSpread/math.Abs(p.Scale)/math.Sqrt(float64(c.HeadDim)), t.c.Input)
		if t.c.Trees != nil && len(t.c.Trees[i].Parents) > 0 {
			p.Parents, p.Positions = t.c.Trees[i].Parents, treePositions(t.c.Trees[i], e.Seen)
		}
		if t.c.Slopes {
			p.Slopes = t.draw(c.QHeads, 0.05, engine.F32)
		}
		t.problems = append(t.problems, &p)
		t.fresh = append(t.fresh, t.drawTokens(e.New))
	}
}

// drawTokens returns the keys and the values of n tokens.
func (t *Trial) drawTokens(n int) [2][]float32 {
	c := &t.c.Config
	return [2][]float32{t.draw(n*c.KVHeads*c.HeadDim, 1, t.c.Input), t.draw(n*c.KVHeads*c.ValueDim, 1, t.c.Input)}
}

func treePositions(tree attention.Tree, seen int) []int {
	if tree.Positions != nil {
		return tree.Positions
	}
	positions := make([]int, len(tree.Parents))
	for token := range positions {
		positions[token] = seen
		for parent := tree.Parents[token]; parent >= 0; parent = tree.Parents[parent] {
			positions[token]++
		}
	}
	return positions
}
