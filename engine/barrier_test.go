package engine_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/engine/internal/vk"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/spirv"
)

type barrier struct{ from, to vk.Scope }

func barrierLog(log *[]barrier) fake {
	return after(vk.CmdPipelineBarrier, func(args []uintptr) {
		b := vk.Pointer[vk.MemoryBarrier](args[5])
		*log = append(*log, barrier{vk.Scope{Stages: uint32(args[1]), Access: b.SrcAccessMask}, vk.Scope{Stages: uint32(args[2]), Access: b.DstAccessMask}})
	})
}

func TestBarriersNameOnlyTheStagesNeeded(t *testing.T) {
	var (
		shaderWrites = vk.Scope{Stages: vk.PipelineStageComputeShaderBit, Access: vk.AccessShaderWriteBit}
		shaders      = vk.Scope{Stages: vk.PipelineStageComputeShaderBit, Access: vk.AccessShaderWriteBit | vk.AccessShaderReadBit}
		copyWrites   = vk.Scope{Stages: vk.PipelineStageTransferBit, Access: vk.AccessTransferWriteBit}
		copies       = vk.Scope{Stages: vk.PipelineStageTransferBit, Access: vk.AccessTransferWriteBit | vk.AccessTransferReadBit}
		log          []barrier
	)
	dev := openFake(t, engine.Options{Validate: true}, barrierLog(&log))
	p := axpyPipeline(t, dev, nil)
	x, y := enginetest.Tensor(t, dev, engine.F32, []float32{1}, 1).Range(), enginetest.Tensor(t, dev, engine.F32, []float32{1}, 1).Range()
	log = nil
	enginetest.Run(t, dev, func(rec *engine.Recording) { axpy(rec, p, 1, x, y) })
	require.Len(t, log, 2)
	assert.Equal(t, []vk.Scope{shaders, shaderWrites}, []vk.Scope{log[0].to, log[1].from})
	assert.NotZero(t, log[1].to.Access&vk.AccessHostReadBit)

	log = nil
	out := make([]byte, 4)
	enginetest.Run(t, dev, func(rec *engine.Recording) {
		two := rec.Scratch(4)
		rec.Fill(two, 0x40000000)
		axpy(rec, p, 1, x, y)
		axpy(rec, p, 1, x, y)
		axpy(rec, p, 1, two, x) // the barrier before did not cover the fill
		rec.Download(out, x)
	})
	both := vk.Scope{Stages: shaderWrites.Stages | copyWrites.Stages, Access: shaderWrites.Access | copyWrites.Access}
	assert.Equal(t, []barrier{{shaderWrites, shaders}, {both, shaders}, {shaderWrites, copies}}, log[1:len(log)-1])
	assert.InDelta(t, 3, floatAt(t, out), 0)
}

func TestLaunchesOverInterleavedRowsNeedNoBarrier(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{})
	const rows, source = 6, `#version 450
		layout(local_size_x = 1) in;
		layout(binding = 0) buffer Rows { float rows[]; };
		layout(push_constant) uniform Push { uint first, stride; };
		void main() { rows[first + stride * gl_WorkGroupID.x] += 1.0; }`
	module, err := spirv.Compile(t.Context(), "rows", []byte(source), spirv.CompileOptions{})
	require.NoError(t, err)
	p, err := dev.Pipeline(module, engine.PipelineOptions{})
	require.NoError(t, err)
	y, rec := enginetest.Tensor(t, dev, engine.F32, nil, rows), dev.Record()
	rec.Fill(y.Range(), 0)
	for _, launch := range []struct{ first, stride int }{{0, 2}, {1, 2}, {0, 1}} { // even rows, odd rows, all
		args := []engine.Arg{engine.Bind("Rows", y.Range()), engine.Uint("first", uint32(launch.first)), engine.Uint("stride", uint32(launch.stride))}
		for row := launch.first; row < rows; row += launch.stride {
			args = append(args, kernel.Touches("Rows", y.Range().Sub(4*int64(row), 4)))
		}
		rec.Dispatch(p, engine.Grid{X: rows / launch.stride}, args...)
	}
	out := make([]byte, 4*rows)
	rec.Download(out, y.Range())
	require.NoError(t, rec.Submit(t.Context()))
	for row := range rows {
		assert.InDelta(t, 2, floatAt(t, out[4*row:]), 0)
	}
	assert.EqualValues(t, 3, dev.Stats().Barriers, "after the fill, the odd rows and all rows")
}

// Only the barriers count here: the launches do not keep to what they declare.
func TestWhatTouchesIsOrderedWith(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{})
	p := axpyPipeline(t, dev, nil)
	x, y := enginetest.Tensor(t, dev, engine.F32, []float32{1}, 1).Range(), enginetest.Tensor(t, dev, engine.F32, make([]float32, 2), 2).Range()
	launch := func(read, written engine.Range, touches ...engine.Arg) func(*engine.Recording) {
		return func(rec *engine.Recording) {
			rec.Dispatch(p, engine.Grid{X: 1}, append(touches, engine.Bind("X", read), engine.Bind("Y", written), engine.Unused("Z"),
				engine.Float("a", 1), engine.Uint("count", 1))...)
		}
	}
	z := enginetest.Tensor(t, dev, engine.F32, []float32{1}, 1).Range()
	half := launch(x, y, kernel.Touches("Y", y.Sub(0, 2)))
	for name, c := range map[string]struct {
		other    func(*engine.Recording)
		barriers int64
	}{
		"another word":         {launch(x, y, kernel.Touches("Y", y.Sub(4, 4))), 0},
		"no byte":              {launch(x, y, kernel.Touches("Y", y.Sub(0, 0))), 0},
		"the rest of the word": {launch(x, y, kernel.Touches("Y", y.Sub(2, 2))), 1},
		"the zero Range":       {launch(x, y, kernel.Touches("Y", engine.Range{})), 1},
		"a readonly block":     {launch(y, z, kernel.Touches("X", y.Sub(4, 4))), 1},
		"a fill":               {func(rec *engine.Recording) { rec.Fill(y.Sub(4, 4), 0) }, 1},
	} {
		before := dev.Stats().Barriers
		enginetest.Run(t, dev, func(rec *engine.Recording) { half(rec); c.other(rec) })
		enginetest.Run(t, dev, func(rec *engine.Recording) { c.other(rec); half(rec) })
		assert.Equal(t, 2*c.barriers, dev.Stats().Barriers-before, name)
	}
}
