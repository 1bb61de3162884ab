package forward

import (
	"github.com/vkattn/vkattn/attention/internal/geometry"
	"github.com/vkattn/vkattn/attention/internal/schedule"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// Kernels identify the pipelines of a call. They are comparable.
type Kernels struct {
	Path     *Path
	Geometry *geometry.Geometry // one of the path's
	Spec     Spec
	Matrices bool // prefill runs on them
}

// A Result holds the constants of glsl/attention/state.glsl.
type Result struct {
	QueryHeads int          `glsl:"QUERY_HEADS"`
	Type       engine.DType `glsl:"OUTPUT_TYPE"`
	Aligned    bool         `glsl:"OUTPUT_ALIGNED"`
	LSE        bool         `glsl:"WANT_LSE"`
	SinkType   engine.DType `glsl:"SINK_TYPE"`
}

// A Spec holds the constants of glsl/attention/softmax.glsl and its includes.
type Spec struct {
	Result       Result
	Store        kvstore.Geometry
	Rotary       kvstore.Rotary
	QueryType    engine.DType `glsl:"QUERY_TYPE"`
	QueryAligned bool         `glsl:"QUERY_ALIGNED"`
	Piecewise    bool         `glsl:"PIECEWISE"`
	FastUnpack   bool         `glsl:"FAST_UNPACK"`
	Softcap      bool         `glsl:"SOFTCAP"`
	ALiBi        bool         `glsl:"ALIBI"`
	Mask         bool         `glsl:"MASK"`
	Tree         bool         `glsl:"TREE"`
	BiasType     engine.DType `glsl:"BIAS_TYPE"`
	RelativeType engine.DType `glsl:"RELATIVE_TYPE"`

	Addresses, Texels bool // select a variant
}

type decodeSpec struct {
	Spec
	geometry.Tiling
	RowTeams int  `glsl:"ROW_TEAMS"`
	Crews    int  `glsl:"CREWS"`
	Paired   bool `glsl:"PAIRED"`
	shuffles int
}

func (s decodeSpec) Module() kernel.Module {
	m := kernel.Module{Name: "decode", Lanes: s.shuffles, Addresses: s.Addresses, Texels: s.Texels}
	if s.Crews > 1 {
		m.Variant = "CREWED"
	}
	return m
}

type prefillSpec struct {
	Spec
	geometry.Tiling
	geometry.Handover
	shuffles int
}

func (s prefillSpec) Module() kernel.Module {
	return kernel.Module{Name: "prefill", Lanes: s.shuffles, Addresses: s.Addresses, Texels: s.Texels}
}

type matrixSpec struct {
	Spec
	geometry.MatrixTile
}

func (s matrixSpec) Module() kernel.Module {
	m := s.MatrixTile.Module()
	m.Addresses = s.Addresses
	return m
}

type fragmentSpec struct {
	Spec
	geometry.FragmentTile
	Paired bool `glsl:"PAIRED"`
}

func (s fragmentSpec) Module() kernel.Module {
	m := s.FragmentTile.Module()
	m.Addresses = s.Addresses
	return m
}

type reduceSpec struct {
	Result
	geometry.Reduction
	ValueDim int `glsl:"VALUE_DIM"`
	shuffles int
}

func (s reduceSpec) Module() kernel.Module { return kernel.Module{Name: "reduce", Lanes: s.shuffles} }

func (k *Kernels) decode() decodeSpec {
	g := k.Geometry
	tiling, paired := g.DecodeOver(&k.Spec.Store)
	return decodeSpec{k.Spec, tiling, g.RowTeams, g.Crews, paired, g.Shuffles}
}

func (k *Kernels) prefill() prefillSpec {
	g := k.Geometry
	return prefillSpec{k.Spec, g.Prefill, g.Handover, g.Shuffles}
}

func (k *Kernels) matrix() matrixSpec { return matrixSpec{k.Spec, k.Geometry.MatrixTile()} }

func (k *Kernels) fragments(of geometry.Kernel) fragmentSpec {
	tile := k.Geometry.FragmentTile(of)
	return fragmentSpec{k.Spec, tile, tile.LoadsPairs(&k.Spec.Store)}
}

// OnMatrices reports whether a kernel runs on cooperative matrices.
func (k *Kernels) OnMatrices(of geometry.Kernel) bool {
	return of == geometry.Prefill && k.Matrices || of == geometry.Decode && k.Geometry.DecodesOnMatrices
}

// OnFragments reports whether it also works on their fragments.
func (k *Kernels) OnFragments(of geometry.Kernel) bool {
	return k.OnMatrices(of) && k.Geometry.Matrices.Fragments.Known()
}

func (k *Kernels) reduce(r schedule.Reduction) reduceSpec {
	g := k.Geometry
	if r == schedule.Wide {
		return reduceSpec{k.Spec.Result, g.WideReduce, k.Spec.Store.ValueDim, 0}
	}
	return reduceSpec{k.Spec.Result, g.Reduce, k.Spec.Store.ValueDim, g.Shuffles}
}

// Pipeline returns the pipeline of a reduction, or without one, of a kernel.
func (k *Kernels) Pipeline(dev *engine.Device, of geometry.Kernel, r schedule.Reduction) (*engine.Pipeline, error) {
	switch {
	case r != schedule.NoReduction:
		return kernel.Pipeline(dev, k.reduce(r))
	case k.OnFragments(of):
		return kernel.Pipeline(dev, k.fragments(of))
	case of == geometry.Decode:
		return kernel.Pipeline(dev, k.decode())
	case k.Matrices:
		return kernel.Pipeline(dev, k.matrix())
	default:
		return kernel.Pipeline(dev, k.prefill())
	}
}

// Describe returns the specialization that Pipeline compiles.
func (k *Kernels) Describe(of geometry.Kernel, r schedule.Reduction) kernel.Described {
	switch {
	case r != schedule.NoReduction:
		return k.reduce(r)
	case k.OnFragments(of):
		return k.fragments(of)
	case of == geometry.Decode:
		return k.decode()
	case k.Matrices:
		return k.matrix()
	default:
		return k.prefill()
	}
}
