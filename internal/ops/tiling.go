package ops

import (
	"cmp"
	"fmt"

	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/profile"
)

// A Load is a range of token counts that share one size of tile.
type Load int

// The loads. On a CPU driver, FewTokens stands for all above one.
const (
	OneToken   Load = iota
	FewTokens       // up to 4
	SomeTokens      // up to 32
	ManyTokens
	OnMatrices // above 16, where cooperative matrices are in use
	// Quantized weights have tiles of their own for the first three. On a CPU driver, floats take the last too.
	OneQuantized
	FewQuantized
	SomeQuantized
	loads
)

// Tokens returns a typical count.
func (l Load) Tokens() int { return [loads]int{1, 4, 16, 256, 256, 1, 4, 16}[l] }

func (l Load) quantized() bool { return l >= OneQuantized }

func (l Load) String() string {
	if l.quantized() {
		return (l - OneQuantized).String() + ", quantized"
	}
	return [loads]string{"1 token", "4 tokens", "16 tokens", "prompts", "prompts in f16"}[l]
}

// A Size is the part of a tile that can be tuned.
type Size struct {
	// With Passes, matvec.comp gives a team Rows rows for Tokens tokens. On a GPU, so many
	// teams share a row that each makes about that many passes over it. On a CPU
	// driver, it is the most passes of a run, and for matvec_rows.comp the packs of a step.
	Rows, Tokens, Passes int
	// With Depth, a workgroup stages that many columns of Rows rows and as many tokens.
	// On matrices, a step of fewer tokens takes a smaller tile.
	Depth int
	// With Width, matvec_packs.comp has that many lanes, which stage Depth columns of
	// Tokens tokens. Each takes a pack of Rows rows.
	Width int
	// Turn is how many tokens matvec_rows.comp multiplies together, if more than one.
	Turn int
}

func (s Size) String() string {
	switch {
	case s.Width > 0:
		return fmt.Sprintf("rows=%d tokens=%d depth=%d width=%d", s.Rows, s.Tokens, s.Depth, s.Width)
	case s.Turn > 0:
		return fmt.Sprintf("rows=%d tokens=%d passes=%d turn=%d", s.Rows, s.Tokens, s.Passes, s.Turn)
	case s.Passes > 0:
		return fmt.Sprintf("rows=%d tokens=%d passes=%d", s.Rows, s.Tokens, s.Passes)
	case s.Depth > 0:
		return fmt.Sprintf("rows=%d depth=%d", s.Rows, s.Depth)
	}
	return "off"
}

// The sizes that a device may use, with the default first. A GPU keeps many loads in
// flight for few tokens, where memory is the limit, and stages tiles in shared memory
// for many. On a CPU driver, loads cost more than arithmetic and barriers more than
// either, so tiles are large and in registers.
var (
	gpuSizes = [loads][]Size{
		OneToken: {
			{Rows: 8, Tokens: 1, Passes: 4}, {Rows: 8, Tokens: 1, Passes: 8}, {Rows: 4, Tokens: 1, Passes: 4},
			{Rows: 4, Tokens: 1, Passes: 16}, {Rows: 2, Tokens: 1, Passes: 16},
		},
		FewTokens: {
			{Rows: 4, Tokens: 4, Passes: 8}, {Rows: 4, Tokens: 4, Passes: 16}, {Rows: 8, Tokens: 4, Passes: 8},
			{Rows: 2, Tokens: 4, Passes: 16},
		},
		SomeTokens: {
			{Rows: 4, Tokens: 8, Passes: 16}, {Rows: 4, Tokens: 8, Passes: 32}, {Rows: 8, Tokens: 8, Passes: 16},
			{Rows: 8, Tokens: 4, Passes: 16}, {Rows: 64, Depth: 16},
		},
		ManyTokens: {{Rows: 64, Depth: 16}, {Rows: 64, Depth: 32}},
		OnMatrices: {{Rows: 128, Depth: 64}, {Rows: 128, Depth: 32}, {Rows: 64, Depth: 64}, {}},

		OneQuantized:  oneQuantizedSizes,
		FewQuantized:  fewQuantizedSizes,
		SomeQuantized: someQuantizedSizes,
	}
	cpuSizes = [loads][]Size{
		OneToken:  {{Rows: 32, Tokens: 1, Passes: 24}, {Rows: 16, Tokens: 1, Passes: 24}, {Rows: 32, Tokens: 1, Passes: 12}},
		FewTokens: {{Rows: 16, Tokens: 4, Passes: 9}, {Rows: 32, Tokens: 4, Passes: 9}, {Rows: 16, Tokens: 8, Passes: 4}},

		OneQuantized:  {{Rows: 4, Tokens: 1, Passes: 1}, {Rows: 2, Tokens: 1, Passes: 1}, {Rows: 6, Tokens: 1, Passes: 1}},
		FewQuantized:  {{Rows: 4, Tokens: 4, Passes: 2}, {Rows: 4, Tokens: 4, Passes: 1}},
		SomeQuantized: {{Rows: 4, Tokens: 16, Passes: 2, Turn: 2}, {Rows: 6, Tokens: 16, Passes: 2}, {Rows: 4, Tokens: 8, Passes: 2, Turn: 2}},
	}
)

// gpuWidth is the largest workgroup that every device has.
const gpuWidth = 128

// A Tiling fits the kernels to a device. It is plain data.
type Tiling struct {
	lanes      int  // invocations that exchange values
	shuffle    bool // as one subgroup, rather than through shared memory
	texels     bool
	fastUnpack bool // see kernel.FastUnpack
	forCPU     bool
	unroll     bool // see UNROLL in matmul.comp
	dots       bool // see DOTS in matvec_packs.comp
	limits     profile.Limits
	matrices   profile.Matrices
	sizes      [loads]Size // that of OnMatrices is zero unless they are in use
}

// portableTiling needs nothing optional of a device.
func portableTiling() Tiling {
	t := Tiling{lanes: 32, limits: profile.Limits{SharedBytes: 16 << 10, WorkgroupSize: gpuWidth}}
	for load := range loads {
		t.sizes[load] = gpuSizes[load][0]
	}
	return t.with(OnMatrices, Size{})
}

// tilingFor returns the profile's tiling without cooperative matrices. It keeps its
// shape on a device that lacks subgroups of that size.
func tilingFor(p *profile.Profile) Tiling {
	t := portableTiling()
	t.lanes, t.shuffle = cmp.Or(p.Lanes, t.lanes), p.Lanes > 0 && p.Shuffles(p.Lanes) > 0
	t.texels, t.matrices, t.limits = p.Texels, p.Matrices, p.Limits
	t.unroll = p.Lanes >= 32 // Intel's are fewer
	if p.Registers <= 128 {
		t = t.with(OneQuantized, leanOne).with(FewQuantized, leanFew).with(SomeQuantized, leanSome)
	}
	if p.ForCPU() {
		t.lanes, t.forCPU = cmp.Or(p.Lanes, 8), true
		t.sizes = [loads]Size{}
		for load, sizes := range cpuSizes {
			if sizes != nil {
				t.sizes[load] = sizes[0]
			}
		}
	}
	return t
}

// withMatrices returns t with cooperative matrices, if the device has them.
func (t Tiling) withMatrices() Tiling {
	switch m := t.matrices; {
	case m.Emulated: // large tiles take long to compile
		return t.with(OnMatrices, Size{Rows: 2 * m.Shape.N, Depth: codec.PackElements})
	case m.Present():
		return t.with(OnMatrices, gpuSizes[OnMatrices][0])
	}
	return t
}

// withDots returns t with integer dot products, if the profile asks for them. They round inputs to bytes.
func (t Tiling) withDots(p *profile.Profile) Tiling {
	t.dots = p.IntegerDots && t.shuffle && !t.forCPU
	return t
}

func (t Tiling) with(load Load, size Size) Tiling {
	t.sizes[load] = size
	return t
}

// candidates returns the sizes that tuning may give a load. Emulated matrices never win.
func (t Tiling) candidates(load Load) []Size {
	switch {
	case load == OnMatrices && (!t.matrices.Present() || t.matrices.Emulated):
		return nil
	case load.quantized() && !t.takesPacks():
		return nil
	case t.forCPU:
		return cpuSizes[load]
	}
	return gpuSizes[load]
}

// smaller returns a tiling under which a lane holds less for a load, if there is one.
func (t Tiling) smaller(load Load) (Tiling, bool) {
	size := t.sizes[load]
	switch {
	case load == OnMatrices: // at their smallest, they still beat the plain kernel if they spill
		size.Rows = min(size.Rows, max(size.Rows/2, profile.MatrixSpan))
	case load.quantized() && size.Tokens > 2:
		size.Tokens /= 2
	case load.quantized():
		size.Rows = max(size.Rows/4*2, 2) // a gate needs an even number
	case size.Depth > 0 && t.unroll:
		t.unroll = false
		return t, true
	case size.Depth > 0:
		size = gpuSizes[SomeTokens][0]
	case size.Tokens > size.Rows:
		size.Tokens /= 2
	case size.Rows > 2:
		size.Rows /= 2
	}
	return t.with(load, size), size != t.sizes[load]
}

// subgroup returns the subgroup size to require, or 0 for none.
func (t Tiling) subgroup() int {
	if t.shuffle {
		return t.lanes
	}
	return 0
}

func (t Tiling) loadOf(tokens int) Load {
	switch {
	case tokens > 16 && t.sizes[OnMatrices] != Size{}:
		return OnMatrices
	case tokens == 1:
		return OneToken
	case tokens <= 4 || t.forCPU:
		return FewTokens
	case tokens <= 32:
		return SomeTokens
	}
	return ManyTokens
}

// A tile is the share of a linear layer that one workgroup computes, with the kernel for it.
type tile struct {
	spec
	rows, tokens int
	step         int // the columns of one pass of its main loop
}

// tile returns the tile for a layer of that many columns.
func (t Tiling) tile(load Load, fusion fusionSpec, columns int) tile {
	size := t.sizes[load]
	switch {
	case load.quantized():
		return t.packsTile(size, fusion, columns)
	case size.Depth > 0:
		return tile{matmulSpec{fusion, size.Rows * size.Rows / 32, size.Rows, size.Depth, t.unroll}, size.Rows, size.Rows, size.Depth}
	}
	s := matvecSpec{rowSumsSpec{lanesSpec{"matvec", t.subgroup(), t.lanes, t.lanes, size.Rows + 1}, fusion, size.Tokens, 1}, 0, t.texels}
	if t.forCPU { // a workgroup is one SIMD vector
		s.Run = kernel.EvenShare(kernel.CeilDiv(columns, 8*t.lanes), size.Passes)
	} else {
		rowLanes := min(max(kernel.CeilPow2(columns/8/size.Passes), 16), gpuWidth)
		s.Width, s.Team = gpuWidth, min(rowLanes, t.lanes, 32)
		s.Slices = rowLanes / s.Team
		if columns < 2048 { // such a model has few rows too, which must fill the GPU
			s.Rows = min(size.Rows, 4) + 1
		}
	}
	rowLanes := s.Slices * s.Team
	return tile{s, s.Width / rowLanes * (s.Rows - 1), s.Tokens, 8 * rowLanes * max(s.Run, 1)}
}
