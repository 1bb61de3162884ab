package attention

import (
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// resultSpec holds the constants of glsl/attention/state.glsl.
type resultSpec struct {
	QueryHeads int          `glsl:"QUERY_HEADS"`
	Type       engine.DType `glsl:"OUTPUT_TYPE"`
	Aligned    bool         `glsl:"OUTPUT_ALIGNED"`
	LSE        bool         `glsl:"WANT_LSE"`
	SinkType   engine.DType `glsl:"SINK_TYPE"`
	lanes      int
}

type reduceSpec struct {
	resultSpec
	reduction
	ValueDim int `glsl:"VALUE_DIM"`
}

// softmaxSpec holds the constants of glsl/attention/softmax.glsl and its includes.
type softmaxSpec struct {
	resultSpec
	kvstore.Geometry
	kvstore.Rotary
	QueryType         engine.DType `glsl:"QUERY_TYPE"`
	QueryAligned      bool         `glsl:"QUERY_ALIGNED"`
	Piecewise         bool         `glsl:"PIECEWISE"`
	FastUnpack        bool         `glsl:"FAST_UNPACK"`
	Softcap           bool         `glsl:"SOFTCAP"`
	ALiBi             bool         `glsl:"ALIBI"`
	Mask              bool         `glsl:"MASK"`
	Tree              bool         `glsl:"TREE"`
	BiasType          engine.DType `glsl:"BIAS_TYPE"`
	RelativeType      engine.DType `glsl:"RELATIVE_TYPE"`
	addresses, texels bool
}

type decodeSpec struct {
	softmaxSpec
	tiling
	RowTeams int  `glsl:"ROW_TEAMS"`
	Paired   bool `glsl:"PAIRED"`
}

type prefillSpec struct {
	softmaxSpec
	tiling
	handover
}

type matrixSpec struct {
	softmaxSpec
	tiling
	kernel.MatrixTile
}

func (s matrixSpec) Module() kernel.Module {
	return kernel.Module{Name: "prefill_matrix", Lanes: s.lanes, OnlySubgroups: true, Addresses: s.addresses}
}

func (s reduceSpec) Module() kernel.Module { return kernel.Module{Name: "reduce", Lanes: s.lanes} }

func (s decodeSpec) Module() kernel.Module {
	return kernel.Module{Name: "decode", Lanes: s.lanes, Addresses: s.addresses, Texels: s.texels}
}

func (s prefillSpec) Module() kernel.Module {
	return kernel.Module{Name: "prefill", Lanes: s.lanes, Addresses: s.addresses, Texels: s.texels}
}

func (g *geometry) decodeSpec(s *softmaxSpec) decodeSpec {
	spec := decodeSpec{*s, g.decode, g.rowTeams, false}
	// A store of 8-bit codes is a pool, whose vectors start on multiples of their size.
	if g.pairedTeam > 0 && s.Codec.Bits() == 8 && s.Geometry.Aligned {
		spec.Team, spec.Paired = g.pairedTeam, true
	}
	return spec
}

func (g *geometry) reduceSpec(s *softmaxSpec, manySplits bool) reduceSpec {
	spec := reduceSpec{s.resultSpec, g.reduce, s.ValueDim}
	if manySplits {
		spec.reduction, spec.lanes = g.wideReduce, 0
	}
	return spec
}
