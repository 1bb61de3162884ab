package ops

import (
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/kernel"
)

// A spec is one specialization of a kernel. It is comparable.
type spec interface {
	kernel.Described
	pipeline(dev *engine.Device) (*engine.Pipeline, error)
}

// weightsSpec holds the constants of glsl/model/weights.glsl.
type weightsSpec struct {
	Codec      codec.Codec `glsl:"WEIGHT_CODEC"`
	FastUnpack bool        `glsl:"FAST_UNPACK"`
}

// fusionSpec holds those of glsl/model/linear.glsl.
type fusionSpec struct {
	weightsSpec
	Norm       bool       `glsl:"NORM"`
	Bias       bool       `glsl:"BIAS"`
	Activation Activation `glsl:"ACTIVATION"`
	Gated      bool       `glsl:"GATED"`
	Residual   bool       `glsl:"RESIDUAL"`
	Multiply   bool       `glsl:"MULTIPLY"`
	Routed     bool       `glsl:"ROUTED"`
}

// lanesSpec holds those of glsl/shared/lanes.glsl.
type lanesSpec struct {
	name     string
	subgroup int
	Width    int `glsl:"WIDTH"`
	Team     int `glsl:"TEAM"`
	Rows     int `glsl:"ROWS"`
}

// rowSumsSpec holds those of glsl/model/row_sums.glsl.
type rowSumsSpec struct {
	lanesSpec
	fusionSpec
	Tokens int `glsl:"TOKENS"`
	Slices int `glsl:"SLICES"`
}

type matvecSpec struct {
	rowSumsSpec
	Run    int `glsl:"RUN"`
	texels bool
}

type matmulSpec struct {
	fusionSpec
	Width  int  `glsl:"WIDTH"`
	Tile   int  `glsl:"TILE"`
	Depth  int  `glsl:"DEPTH"`
	Unroll bool `glsl:"UNROLL"`
}

type embedSpec struct {
	weightsSpec
	Width int `glsl:"WIDTH"`
}

func (s lanesSpec) Module() kernel.Module { return kernel.Module{Name: s.name, Lanes: s.subgroup} }
func (matmulSpec) Module() kernel.Module  { return kernel.Module{Name: "matmul"} }
func (embedSpec) Module() kernel.Module   { return kernel.Module{Name: "embed"} }

func (s matvecSpec) Module() kernel.Module {
	return kernel.Module{Name: s.name, Lanes: s.subgroup, Texels: s.texels}
}

func (s lanesSpec) pipeline(d *engine.Device) (*engine.Pipeline, error) { return kernel.Pipeline(d, s) }
func (s matvecSpec) pipeline(d *engine.Device) (*engine.Pipeline, error) {
	return kernel.Pipeline(d, s)
}
func (s matmulSpec) pipeline(d *engine.Device) (*engine.Pipeline, error) {
	return kernel.Pipeline(d, s)
}
func (s embedSpec) pipeline(d *engine.Device) (*engine.Pipeline, error) { return kernel.Pipeline(d, s) }

// An operation is what a Pass is asked for, apart from its data.
type operation interface {
	// spec returns the kernel that does it under a tiling.
	spec(t Tiling) spec
	// check runs that kernel on a small case, and compares with the reference.
	check(s *sample)
}

// A product is a linear layer.
type product struct {
	fusion          fusionSpec // without FastUnpack, which is the tiling's
	tokens, columns int
}

func productOf(l *Linear, tokens int) product {
	activation := l.Activation
	if l.Gate != nil && activation != ClampedSiLU { // no other changes what a gate multiplies
		activation = Identity
	}
	return product{fusionSpec{weightsSpec{Codec: l.Codec}, l.Gains != nil, l.Biases != nil, activation, l.Gated, l.Residual, l.Gate != nil || l.Multiplies, l.Experts > 0}, tokens, l.Columns}
}

func (o product) load(t Tiling) Load {
	load := t.loadOf(o.tokens)
	switch {
	case load > SomeTokens || !t.takesPacks():
		return load
	case t.forCPU && o.tokens > 2*FewTokens.Tokens() && o.columns%codec.PackElements == 0:
		return SomeQuantized
	case !o.fusion.Codec.Quantized():
		return load
	case t.forCPU && o.tokens > FewTokens.Tokens():
		return SomeQuantized
	case o.fusion.Routed && load == SomeTokens && t.sizes[SomeQuantized] == leanSome: // that tile leaves no registers for a party
		return FewQuantized
	}
	return OneQuantized + load
}

func (o product) tile(t Tiling) tile {
	o.fusion.FastUnpack = t.fastUnpack
	switch load := o.load(t); {
	case load == OnMatrices:
		return t.matrixTile(o.fusion, o.tokens)
	case load.quantized() && t.forCPU:
		return t.rowsTile(t.sizes[load], o.fusion, o.tokens)
	default:
		return t.tile(load, o.fusion, o.columns)
	}
}

type (
	lookUp struct{ codec codec.Codec }
	argmax struct{}
)

func (o product) spec(t Tiling) spec { return o.tile(t).spec }
func (o lookUp) spec(t Tiling) spec  { return embedSpec{weightsSpec{o.codec, t.fastUnpack}, embedWidth} }
func (argmax) spec(t Tiling) spec    { return t.oneTeam("argmax") }

// oneTeam returns a kernel whose workgroups are a single team.
func (t Tiling) oneTeam(name string) spec { return lanesSpec{name, t.subgroup(), t.lanes, t.lanes, 1} }
