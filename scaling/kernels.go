package scaling

import (
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/abi"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/profile"
)

// The units in which invocations take a tensor.
const (
	quadBytes   = 16 // amax: one load
	alignedUnit = 8  // casts: elements
	raggedUnit  = 4
)

const (
	updateWidth = 64
	alwaysRun   = 0 // a warm-up length that no counter ends
)

type workgroup struct {
	Width        int  `glsl:"WIDTH"`
	Passes       int  `glsl:"PASSES"`         // units that each invocation takes
	MergeInGroup bool `glsl:"MERGE_IN_GROUP"` // one atomic for the workgroup, not one for each invocation
}

type castMode struct {
	Decoding bool `glsl:"DECODING"`
	Gather   bool `glsl:"GATHER"` // also raise the newest amax to the source's
}

type amaxSpec struct {
	Workgroup workgroup
	Source    engine.DType `glsl:"SOURCE_TYPE"`
}

type castSpec struct {
	Workgroup workgroup
	Mode      castMode
	Source    engine.DType `glsl:"SOURCE_TYPE"`
	Target    engine.DType `glsl:"TARGET_TYPE"`
	Aligned   bool         `glsl:"ALIGNED"`
}

type updateSpec struct {
	Width     int             `glsl:"WIDTH"`
	Operation abi.ScaleUpdate `glsl:"OPERATION"`
}

func (amaxSpec) Module() kernel.Module   { return kernel.Module{Name: "amax"} }
func (castSpec) Module() kernel.Module   { return kernel.Module{Name: "cast"} }
func (updateSpec) Module() kernel.Module { return kernel.Module{Name: "scale_update"} }

func workgroupOf(s profile.Stream) workgroup {
	return workgroup{Width: s.Width, Passes: s.Passes, MergeInGroup: s.Barriers}
}

func (w workgroup) count(units int) int { return kernel.CeilDiv(units, w.Width*w.Passes) }

// geometry is how one device's amax and casts are cut up.
type geometry struct {
	workgroup workgroup
	span      int // the most elements in a dispatch; a multiple of alignedUnit
}

type geometryKey struct{}

func geometryOf(dev *engine.Device) *geometry {
	return dev.Shared(geometryKey{}, func() any {
		return newGeometry(dev, workgroupOf(kernel.Profile(dev).Stream))
	}).(*geometry)
}

func newGeometry(dev *engine.Device, w workgroup) *geometry {
	const widestElement, widestCast = 4, 4 + 2 // bytes
	span := min(
		kernel.BindingBytes(dev)/widestElement,
		int64(dev.Info().Limits.Groups[0]-1)*int64(w.Width*w.Passes*raggedUnit),
		dev.WorkLimit()/(kernel.WorkPerByte*widestCast),
	)
	return &geometry{workgroup: w, span: max(int(span)&^(alignedUnit-1), alignedUnit)}
}

func dispatch[S kernel.Spec](rec *engine.Recording, spec S, grid engine.Grid, args ...engine.Arg) {
	if pipeline, err := kernel.Pipeline(rec.Device(), spec); !failed(rec, err) {
		rec.Dispatch(pipeline, grid, args...)
	}
}

func elements(t *engine.Tensor, first, count int) kernel.View {
	return kernel.RowsView(t.Range(), first, count, t.Type().Size(), t.Type().Size())
}

func (m *Meta) bindState() engine.Arg { return engine.Bind("State", m.memory.Range()) }

// amax raises a word to the amax of src, unless m's counter has reached warmup.
func (g *geometry) amax(rec *engine.Recording, m *Meta, word engine.Range, src *engine.Tensor, warmup int) {
	peak := kernel.ViewOf(word, wordBytes)
	for first := 0; first < src.Len(); first += g.span {
		count := min(src.Len()-first, g.span)
		source, bytes := elements(src, first, count), count*src.Type().Size()
		dispatch(rec, amaxSpec{g.workgroup, src.Type()},
			engine.Grid{X: g.workgroup.count(max(bytes/quadBytes, 1)), Work: kernel.WorkPerByte * int64(bytes)},
			engine.Bind("Source", source.Range), engine.Uint("sourceAt", source.Skip),
			engine.Bind("Peak", peak.Range), engine.Uint("peakAt", peak.Skip),
			m.bindState(), engine.Uint("count", uint32(count)), engine.Uint("warmup", uint32(warmup)))
	}
}

// cast sends the octets that are aligned in both tensors to the fast kernel, and
// the elements around them to the ragged one.
func (g *geometry) cast(rec *engine.Recording, m *Meta, mode castMode, dst, src *engine.Tensor) {
	var peak kernel.View
	if mode.Gather {
		peak = kernel.ViewOf(m.newestAmax(), wordBytes)
	}
	alignedFrom, alignedTo := alignedRun(dst, src)
	for first := 0; first < src.Len(); {
		aligned, end := first >= alignedFrom && first < alignedTo, src.Len()
		if aligned {
			end = alignedTo
		} else if first < alignedFrom {
			end = alignedFrom
		}
		count := min(end-first, g.span)
		source, target := elements(src, first, count), elements(dst, first, count)
		units := count / alignedUnit
		if !aligned {
			units = kernel.CeilDiv(int(target.Skip%raggedUnit)+count, raggedUnit)
		}
		bytes := int64(count) * int64(src.Type().Size()+dst.Type().Size())
		dispatch(rec, castSpec{g.workgroup, mode, src.Type(), dst.Type(), aligned},
			engine.Grid{X: g.workgroup.count(units), Work: kernel.WorkPerByte * bytes},
			engine.Bind("Source", source.Range), engine.Uint("sourceAt", source.Skip),
			engine.Bind("Target", target.Range), engine.Uint("targetAt", target.Skip),
			kernel.Optional("Peak", peak.Range), engine.Uint("peakAt", peak.Skip),
			m.bindState(), engine.Uint("count", uint32(count)))
		first += count
	}
}

// alignedRun finds the elements that form whole octets, aligned in both
// tensors for the widest access that their types take. It may be empty.
func alignedRun(a, b *engine.Tensor) (from, to int) {
	for ; from < alignedUnit && from+alignedUnit <= a.Len(); from++ {
		if startsOctet(a, from) && startsOctet(b, from) {
			return from, a.Len() - (a.Len()-from)%alignedUnit
		}
	}
	return 0, 0
}

func startsOctet(t *engine.Tensor, element int) bool {
	return int(elements(t, element, 1).Skip)%min(alignedUnit, quadBytes/t.Type().Size()) == 0
}

// change is one run of the kernel that sets a meta's scale.
type change struct {
	operation abi.ScaleUpdate
	dtype     engine.DType // whose range the scale is for
	measured  engine.Range // abi.InTime: the word that holds the input's amax
	warmup    int          // abi.InTime: the counter from which it does nothing
}

func update(rec *engine.Recording, m *Meta, c change) {
	measured := kernel.ViewOf(c.measured, wordBytes)
	dispatch(rec, updateSpec{updateWidth, c.operation},
		engine.Grid{X: 1, Work: 2 * kernel.WorkPerByte * m.memory.Bytes()},
		kernel.Optional("Measured", measured.Range), engine.Uint("measuredAt", measured.Skip),
		m.bindState(), engine.Uint("type", uint32(c.dtype)), engine.Uint("history", uint32(m.historyLen())),
		engine.Int("margin", int32(m.state.Margin)), engine.Uint("warmup", uint32(c.warmup)))
}
