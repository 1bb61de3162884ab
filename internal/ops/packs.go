package ops

import (
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/kernel"
)

// The sizes of matvec_packs.comp, with the default first. A workgroup reads all inputs, so with
// more tokens it takes more rows. The defaults give a layer of 4,096 rows at least 128 workgroups.
var (
	oneQuantizedSizes = []Size{
		{Rows: 4, Tokens: 1, Depth: 2048, Width: 256}, {Rows: 4, Tokens: 1, Depth: 1024, Width: 128},
		{Rows: 4, Tokens: 1, Depth: 1024, Width: 256}, {Rows: 4, Tokens: 1, Depth: 2048, Width: 128},
		{Rows: 2, Tokens: 1, Depth: 1024, Width: 256}, {Rows: 8, Tokens: 1, Depth: 2048, Width: 128},
		{Rows: 8, Tokens: 1, Depth: 4096, Width: 256}, leanOne,
	}
	fewQuantizedSizes = []Size{
		{Rows: 4, Tokens: 4, Depth: 1024, Width: 256}, {Rows: 2, Tokens: 4, Depth: 1024, Width: 256},
		{Rows: 4, Tokens: 4, Depth: 512, Width: 128}, {Rows: 4, Tokens: 2, Depth: 1024, Width: 128}, leanFew,
	}
	someQuantizedSizes = []Size{
		{Rows: 4, Tokens: 4, Depth: 512, Width: 256}, {Rows: 4, Tokens: 8, Depth: 256, Width: 256},
		{Rows: 4, Tokens: 8, Depth: 512, Width: 256}, {Rows: 2, Tokens: 8, Depth: 256, Width: 256}, leanSome,
	}

	// These are the defaults where a lane has only 128 registers.
	leanOne  = Size{Rows: 2, Tokens: 1, Depth: 1024, Width: 128}
	leanFew  = Size{Rows: 2, Tokens: 2, Depth: 512, Width: 128}
	leanSome = Size{Rows: 2, Tokens: 3, Depth: 256, Width: 128}
)

// packsSpec holds the constants of glsl/model/matvec_packs.comp.
type packsSpec struct {
	rowSumsSpec
	dots bool
}

func (s packsSpec) Module() kernel.Module {
	m := kernel.Module{Name: s.name, Lanes: s.subgroup}
	if s.dots {
		m.OnlySubgroups, m.Variant = true, "DOTS"
	}
	return m
}

func (s packsSpec) pipeline(d *engine.Device) (*engine.Pipeline, error) { return kernel.Pipeline(d, s) }

// packsTile returns the tile of matvec_packs.comp that is nearest to a size within the device's limits.
func (t Tiling) packsTile(size Size, fusion fusionSpec, columns int) tile {
	const leastRowLanes, mostSubgroups = 8, 16
	width, rows := min(size.Width, t.limits.WorkgroupSize, mostSubgroups*t.lanes), size.Rows
	if columns < 2048 { // such a model has few rows too, which must fill the GPU
		width, rows = min(width, gpuWidth), 2
	}
	// A narrower workgroup takes shorter steps, so that each lane has as little to stage.
	rowLanes := min(size.Depth/codec.PackElements*width/size.Width, kernel.CeilPow2(columns/codec.PackElements))
	// In shared memory, a pack of one token has its sums and squares beside it. Teams leave their
	// sums there, lanes without shuffles exchange theirs, and some types have two tables of levels.
	stagedBytes, otherBytes := 160, 4*(rows+1)*size.Tokens*width/min(leastRowLanes, t.lanes)+128
	if t.dots {
		stagedBytes = 80
	}
	if !t.shuffle {
		otherBytes += 8 * (rows + 1) * width
	}
	for rowLanes > leastRowLanes && rowLanes*size.Tokens*stagedBytes+otherBytes > t.limits.SharedBytes {
		rowLanes /= 2
	}
	rowLanes = max(rowLanes, leastRowLanes)
	team := min(rowLanes, t.lanes, 32)
	lanes := lanesSpec{"matvec_packs", t.subgroup(), width, team, rows + 1}
	s := packsSpec{rowSumsSpec{lanes, fusion, size.Tokens, rowLanes / team}, t.dots}
	return tile{s, width / rowLanes * rows, size.Tokens, rowLanes * codec.PackElements}
}

// rowsSpec holds the constants of glsl/model/matvec_rows.comp.
type rowsSpec struct {
	lanesSpec
	fusionSpec
	Tokens int `glsl:"TOKENS"`
	Span   int `glsl:"SPAN"`
	Run    int `glsl:"RUN"`
	Turn   int `glsl:"TURN"`
	texels bool
}

func (s rowsSpec) Module() kernel.Module {
	return kernel.Module{Name: s.name, Lanes: s.subgroup, OnlySubgroups: true, Texels: s.texels}
}

func (s rowsSpec) pipeline(d *engine.Device) (*engine.Pipeline, error) { return kernel.Pipeline(d, s) }

// takesPacks reports whether quantized weights have kernels of their own. A CPU driver's needs shuffles.
func (t Tiling) takesPacks() bool { return !t.forCPU || t.shuffle && t.lanes >= 4 }

// rowsTile returns the tile of matvec_rows.comp. A batch of up to eight tokens does not pay for more.
func (t Tiling) rowsTile(size Size, fusion fusionSpec, tokens int) tile {
	if tokens <= 8 {
		size.Tokens = min(size.Tokens, 8)
	}
	lanes := lanesSpec{"matvec_rows", t.lanes, t.lanes, t.lanes, size.Tokens}
	return tile{rowsSpec{lanes, fusion, size.Tokens, size.Rows, size.Passes, max(size.Turn, 1), t.texels}, t.lanes * size.Rows, size.Tokens, size.Passes * codec.PackElements}
}
