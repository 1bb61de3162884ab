package scaling

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/kernel"
)

// The tensors of f32 take 64 MiB, more than most caches hold.
const benchElements = 16 << 20

type floorSpec struct {
	Workgroup   workgroup
	SourceWords int `glsl:"SOURCE_WORDS"`
	TargetWords int `glsl:"TARGET_WORDS"`
}

func (floorSpec) Module() kernel.Module { return kernel.Module{Name: "cast_floor"} }

// recordFloor moves the bytes that a cast from src to dst moves, in the same
// spans. Without dst it reads those that amax reads.
func recordFloor(rec *engine.Recording, dst, src *engine.Tensor) {
	g, unit := geometryOf(rec.Device()), quadBytes/src.Type().Size()
	spec := floorSpec{Workgroup: g.workgroup, SourceWords: quadBytes / wordBytes}
	if dst != nil {
		unit = alignedUnit
		spec.SourceWords, spec.TargetWords = unit*src.Type().Size()/wordBytes, unit*dst.Type().Size()/wordBytes
	}
	span := g.span &^ 255 // so that no binding needs a skip
	for first := 0; first < src.Len(); first += span {
		count := min(src.Len()-first, span)
		groups := g.workgroup.count(count / unit)
		var target engine.Range
		if dst != nil {
			target = elements(dst, first, count).Range
		} else {
			target = rec.Scratch(int64(groups * g.workgroup.Width * wordBytes))
		}
		bytes := int64(count / unit * (spec.SourceWords + spec.TargetWords) * wordBytes)
		dispatch(rec, spec, engine.Grid{X: groups, Work: kernel.WorkPerByte * bytes},
			engine.Bind("Source", elements(src, first, count).Range), engine.Bind("Target", target),
			engine.Unused("Peak"), engine.Uint("units", uint32(count/unit)))
	}
}

func againstFloor(b *testing.B, dst, src *engine.Tensor, record func(*engine.Recording)) {
	work, floor := src.Device().Record(), src.Device().Record()
	defer func() { assert.NoError(b, work.Close()) }()
	defer func() { assert.NoError(b, floor.Close()) }()
	record(work)
	recordFloor(floor, dst, src)
	enginetest.AgainstFloor(b, work, floor)
}

// BenchmarkKernels times amax, delayed casts (which gather the amax too) and
// decoding against a kernel that only moves the same bytes. An in-time cast is
// an amax followed by a cast. Run it with VKATTN_TEST_VALIDATE=0.
func BenchmarkKernels(b *testing.B) {
	dev, random := enginetest.Device(b), rand.New(rand.NewPCG(1, 2))
	values := make([]float32, benchElements)
	for i := range values {
		values[i] = float32(random.NormFloat64())
	}
	for _, plainType := range []engine.DType{engine.F32, engine.F16, engine.BF16} {
		plain := enginetest.Tensor(b, dev, plainType, values, benchElements)
		decoded := enginetest.Tensor(b, dev, plainType, nil, benchElements)
		b.Run("amax/"+plainType.String(), func(b *testing.B) {
			m := newMeta(b, dev, engine.E4M3)
			againstFloor(b, nil, plain, func(rec *engine.Recording) { m.RecordObserve(rec, plain) })
		})
		for _, scaledType := range []engine.DType{engine.E4M3, engine.E5M2, engine.F16} {
			m, codes := newMeta(b, dev, scaledType, Scale(64)), enginetest.Tensor(b, dev, scaledType, nil, benchElements)
			encode := func(rec *engine.Recording) { m.RecordEncode(WithInTime(b.Context(), false), rec, codes, plain) }
			b.Run("encode/"+plainType.String()+"-"+scaledType.String(), func(b *testing.B) {
				againstFloor(b, codes, plain, encode)
			})
			b.Run("decode/"+scaledType.String()+"-"+plainType.String(), func(b *testing.B) {
				enginetest.Run(b, dev, encode)
				againstFloor(b, decoded, codes, func(rec *engine.Recording) { m.RecordDecode(rec, decoded, codes) })
			})
		}
	}
}
