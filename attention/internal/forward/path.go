package forward

import (
	"fmt"

	"github.com/vkattn/vkattn/attention/internal/geometry"
	"github.com/vkattn/vkattn/attention/internal/schedule"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/kvstore"
	"github.com/vkattn/vkattn/internal/profile"
	"github.com/vkattn/vkattn/internal/tuning"
)

// A Path is one way to run the kernels on a device. It never changes.
type Path struct {
	Settings   geometry.Settings
	Geometry   geometry.Geometry
	FastUnpack bool
	// matrixDecode, if there is one, serves the caches whose codes widen to f16 exactly.
	matrixDecode *geometry.Geometry
	// longPrompts, if there is one, serves the steps that have such a prompt.
	longPrompts *geometry.Geometry
}

// NewPath returns the path that the settings select for a layer. With
// tuning.ErrFailed, the device cannot have fragments.
func NewPath(dev *engine.Device, heads geometry.Heads, s geometry.Settings) (*Path, error) {
	p, device := &Path{Settings: s}, *kernel.Profile(dev)
	var err error
	p.Geometry, err = geometry.New(&device, heads, s)
	if err != nil {
		return p, err
	}
	p.longPrompts = p.Geometry.ForLongPrompts()
	if s.FastUnpack != geometry.No {
		p.FastUnpack, err = kernel.FastUnpack(dev)
	}
	if err != nil || !p.Geometry.HasMatrices() || !p.FastUnpack || s.Fragments == geometry.No {
		return p, err
	}
	device.Matrices.Fragments, err = probeFragments(dev)
	if err == nil {
		p.Geometry, err = geometry.New(&device, heads, s)
	}
	if err == nil {
		p.matrixDecode, err = p.Geometry.WithMatrixDecode(&device, s)
	}
	return p, err
}

// probeFragments guards the probe as a self-check is guarded: it is a device's first
// kernel on cooperative matrices, and must not end a second process.
func probeFragments(dev *engine.Device) (profile.Fragments, error) {
	err := tuning.Check(dev, "the probe of fragments", false, func() error {
		_, err := kernel.Fragments(dev)
		return tuning.CompileError(err)
	})
	if err != nil {
		return profile.Fragments{}, err
	}
	return kernel.Fragments(dev)
}

func (p *Path) geometryFor(s *Stored, store *kvstore.Geometry) *geometry.Geometry {
	if p.longPrompts != nil && s.Plan.MostQueries >= geometry.LongPrompt && !s.Formula.Deterministic {
		return p.longPrompts
	}
	widens := func(c codec.Codec) bool { return c != codec.F32 && c != codec.BF16 } // see glsl/codecs/pairs.glsl
	if p.matrixDecode != nil && store.Aligned && store.Codecs.All(widens) {
		return p.matrixDecode
	}
	return &p.Geometry
}

// OnMatrices reports whether prefill multiplies such queries and keys in f16.
func (p *Path) OnMatrices(f *Formula, query engine.DType, cache codec.Pair) bool {
	exact := query == engine.F16 && cache == codec.Both(codec.F16) && f.Rotary.Dim == 0
	return p.Geometry.HasMatrices() && (exact || p.Settings.HalfPrecision.Or(f.Half))
}

// Tolerance returns the largest error to expect, relative to the largest |V| that a row sees.
func Tolerance(onMatrices bool) float64 {
	if onMatrices {
		return 2e-3
	}
	return 1e-5
}

// Scheduled is a call with its launches.
type Scheduled struct {
	Stored
	Kernels Kernels
	work    *list // of one of these two
	filled  *workList
	dealt   *dealtList
}

// Launches returns what Dispatch will record.
func (s *Scheduled) Launches() []schedule.Launch { return s.work.schedule.Launches }

// Specialize returns the path's kernels for a call.
func (p *Path) Specialize(s *Stored) Kernels {
	pieces := s.Store.Pieces()
	addresses := p.Settings.Addresses.Or(len(pieces) > 1) && kernel.Profile(s.rec.Device()).Addresses
	for i := range pieces {
		addresses = addresses && pieces[i].Keys.Range.Address() != 0 // a host's buffer may have none
	}
	f, store := s.Formula, s.Store.Geometry()
	return Kernels{Path: p, Geometry: p.geometryFor(s, &store), Matrices: p.OnMatrices(f, s.Q.Type, store.Codecs), Spec: Spec{
		Result: Result{
			QueryHeads: f.Heads.Query, Type: s.Out.Type, Aligned: s.Out.Aligned(), LSE: s.LSE != nil, SinkType: typeOf(s.Sinks),
		},
		Store: store, Rotary: f.Rotary, QueryType: s.Q.Type, QueryAligned: s.Q.Aligned(),
		Addresses: addresses, Piecewise: len(pieces) > 1 && !addresses,
		Texels: !addresses && p.Geometry.Texels && s.Store.HasTexels(), FastUnpack: p.FastUnpack,
		Softcap: f.Softcap > 0, ALiBi: f.Slopes != nil || s.Slopes.Tensor != nil, Mask: s.Mask.Tensor != nil, Tree: s.Plan.Trees != nil,
		BiasType: typeOf(s.Bias.Tensor), RelativeType: typeOf(s.RelativeBias),
	}}
}

// Schedule lays out the launches of a call that has queries. Layers that are alike share them.
func Schedule(s *Stored, k Kernels) (Scheduled, error) {
	scheduled := Scheduled{Stored: *s, Kernels: k}
	rules, err := scheduled.rules()
	switch {
	case err != nil:
	case s.Pools.Given():
		scheduled.dealt, err = s.dealtList(rules)
		scheduled.work = &scheduled.dealt.list
	default:
		scheduled.filled, err = s.workList(rules)
		scheduled.work = &scheduled.filled.list
	}
	return scheduled, err
}

func (s *Scheduled) rules() (schedule.Rules, error) {
	dev, f, spec := s.rec.Device(), s.Formula, &s.Kernels.Spec
	limit, pieces := kernel.BindingBytes(dev), s.Store.Pieces()
	last := &pieces[len(pieces)-1]
	r := schedule.Rules{
		Geometry: s.Kernels.Geometry, Matrices: s.Kernels.Matrices, Reach: f.Reach(),
		Pool: schedule.Pool{BlockSize: spec.Store.BlockSize, Blocks: last.First + last.Blocks, Passes: 1},
		Limits: schedule.Limits{
			Work: dev.WorkLimit(), BindingBytes: limit, Groups: kernel.Profile(dev).Limits.Groups,
			BindingRows: int(limit / int64(max(s.Q.RowBytes(), s.Out.RowBytes(), 4*f.Heads.Query, f.Rotary.RowBytes()))),
		},
		Capacity: s.Plan.Capacity, Splits: s.Plan.Splits, Deterministic: f.Deterministic,
	}
	if s.Pools.Given() {
		r.Capacity = 0
	}
	if s.Pools.Lengths != nil {
		r.Capacity = s.Room()
	}
	// A cohort's queries stand in for one sequence's, so nothing may depend on
	// which sequence a row is from, or on its distance to a key.
	ownScores := spec.ALiBi || spec.Mask || spec.Tree || spec.BiasType != 0 || spec.RelativeType != 0 || f.HasWindow()
	r.MayShare = s.Plan.Batch != nil && !ownScores && s.Queries.Padded <= 1 && !f.Deterministic &&
		r.Splits[geometry.Decode] == 0 && s.Kernels.Path.Settings.SharedPrefix.Or(true)

	if spec.Piecewise {
		r.Pool.Passes, r.Pool.PieceBlocks = len(pieces), s.Store.PieceBlocks()
		inOneBlock := s.Dense != nil || s.Pools.Given() && s.Room() <= s.Pools.BlockSize()
		if f.Deterministic && !inOneBlock && len(pieces) > 1 {
			return r, fmt.Errorf("%w: deterministic mode over a layer larger than one binding (%d bytes) needs device addresses",
				engine.ErrUnsupported, limit)
		}
	}
	for _, t := range [...]*engine.Tensor{s.Mask.Tensor, s.Bias.Tensor} {
		if t != nil && t.Bytes() > limit {
			return r, fmt.Errorf("%w: a mask or bias of %d bytes, and the device binds %d: feed fewer queries a step", engine.ErrLimit, t.Bytes(), limit)
		}
	}
	return r, nil
}
