package engine_test

import (
	"encoding/binary"
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/engine/internal/vk"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/profile"
	"github.com/vkattn/vkattn/spirv"
)

// Values of VkDriverId.
const (
	driverAMD      = 1
	driverAMDVLK   = 2
	driverRADV     = 3
	driverNVIDIA   = 4
	driverANV      = 6
	driverMoltenVK = 14
)

const integrated, discrete = vk.PhysicalDeviceTypeIntegratedGPU, vk.PhysicalDeviceTypeDiscreteGPU

// unpinnedSubgroups fakes a device that reports 32 lanes, has 4 to 32, and lets no pipeline pin
// them. It notes the flags of the last pipeline.
func unpinnedSubgroups(t *testing.T, flags *uint32) fake {
	return stack(
		withChained(vk.StructureTypePhysicalDeviceSubgroupProperties, func(p *vk.PhysicalDeviceSubgroupProperties) { p.SubgroupSize = 32 }),
		withChained(vk.StructureTypePhysicalDeviceSubgroupSizeControlProperties, func(p *vk.PhysicalDeviceSubgroupSizeControlProperties) {
			p.MinSubgroupSize, p.MaxSubgroupSize, p.RequiredSubgroupSizeStages = 4, 32, 0
		}),
		after(vk.CreateComputePipelines, func(args []uintptr) {
			stage := &vk.Pointer[vk.ComputePipelineCreateInfo](args[3]).Stage
			assert.Zero(t, stage.PNext, "no size may be pinned")
			*flags = stage.Flags
		}))
}

func TestAppleGetsShufflesWithoutPinning(t *testing.T) {
	var flags uint32
	dev := openFake(t, engine.Options{}, stack(asGPU(integrated, profile.Apple, driverMoltenVK), unpinnedSubgroups(t, &flags)))
	assert.Equal(t, 32, kernel.Profile(dev).Shuffles(kernel.Profile(dev).Lanes))
	m, err := axpyModule()
	require.NoError(t, err)
	require.NoError(t, second(dev.Pipeline(m, engine.PipelineOptions{SubgroupSize: 32})))
	assert.EqualValues(t, vk.PipelineShaderStageCreateRequireFullSubgroupsBit, flags)
	require.ErrorIs(t, second(dev.Pipeline(m, engine.PipelineOptions{SubgroupSize: 16})), engine.ErrUnsupported)

	code, err := binary.Append(nil, binary.LittleEndian, m.Code())
	require.NoError(t, err)
	code[5] = 6 // the minor version
	newer, err := spirv.Parse(code)
	require.NoError(t, err)
	require.ErrorContains(t, second(dev.Pipeline(newer, engine.PipelineOptions{SubgroupSize: 32})), "varies from SPIR-V 1.6")

	for _, other := range []fake{asGPU(integrated, profile.Intel, driverANV), asGPU(discrete, profile.AMD, driverMoltenVK)} {
		assert.False(t, openFake(t, engine.Options{}, stack(other, unpinnedSubgroups(t, &flags))).Info().Features.Shuffle)
	}
}

func TestOldMoltenVKGetsItsConstantsFolded(t *testing.T) {
	for version, folded := range map[uint32]bool{1_02_11: true, 1_03_00: false} {
		driver := func(c vk.Command, args []uintptr, next func() vk.Result) vk.Result {
			if c == vk.CreateComputePipelines {
				stage := &vk.Pointer[vk.ComputePipelineCreateInfo](args[3]).Stage
				assert.Equal(t, folded, stage.PSpecializationInfo == nil, version)
			}
			return next()
		}
		dev := openFake(t, engine.Options{}, stack(
			withProperties(func(p *vk.PhysicalDeviceProperties) { p.DriverVersion = version }), asGPU(integrated, profile.Apple, driverMoltenVK), driver))
		p := axpyPipeline(t, dev, map[string]any{"SHARED": 9, "BIAS": 5})
		y := enginetest.Tensor(t, dev, engine.F32, []float32{1}, 1)
		enginetest.Run(t, dev, func(rec *engine.Recording) { axpy(rec, p, 1, y.Range(), y.Range()) })
		assert.Equal(t, []float32{7}, enginetest.Floats(t, y))
	}
}

func TestRadeonsThatListMatricesWithoutHardware(t *testing.T) {
	for name, c := range map[string]struct {
		driver      uint32
		rdna3, want bool
	}{
		"RX 6800, AMD's driver": {driverAMD, false, false},
		"RX 6800, AMDVLK":       {driverAMDVLK, false, false},
		"RX 7900, AMD's driver": {driverAMD, true, true},
		"RADV lists truly":      {driverRADV, false, true},
	} {
		dots := withChained(vk.StructureTypePhysicalDeviceShaderIntegerDotProductProperties, func(p *vk.PhysicalDeviceShaderIntegerDotProductProperties) {
			p.IntegerDotProduct4x8BitPackedMixedSignednessAccelerated = vk.BoolOf(c.rdna3)
		})
		dev := openFake(t, engine.Options{}, stack(dots, asGPU(discrete, profile.AMD, c.driver), richDriver))
		host, _ := dev.AsHost()
		assert.Equal(t, c.want, len(dev.Info().Features.Matrices) > 0, name)
		assert.Equal(t, c.want, host.Enabled.CooperativeMatrix, name)
	}
}

func TestIntegerDotsAreUsedWhereTheyAreFast(t *testing.T) {
	for name, c := range map[string]struct {
		options                            engine.Options
		accelerated, wantEnabled, wantUsed bool
	}{
		"in hardware":             {engine.Options{}, true, true, true},
		"emulated":                {engine.Options{}, false, true, false},
		"baseline":                {engine.Options{Baseline: true}, true, false, false},
		"as a card that has them": {engine.Options{As: "rtx4090"}, false, true, true},
		"as a card without":       {engine.Options{As: "rx580"}, true, true, false},
	} {
		t.Setenv("VKATTN_AS", "")
		fast := withChained(vk.StructureTypePhysicalDeviceShaderIntegerDotProductProperties, func(p *vk.PhysicalDeviceShaderIntegerDotProductProperties) {
			p.IntegerDotProduct4x8BitPackedSignedAccelerated = vk.BoolOf(c.accelerated)
		})
		dev := openFake(t, c.options, stack(fast, asGPU(discrete, profile.AMD, driverRADV), richDriver))
		host, _ := dev.AsHost()
		assert.Equal(t, c.wantEnabled, host.Enabled.ShaderIntegerDotProduct, name)
		assert.Equal(t, c.wantEnabled, dev.Info().Features.IntegerDots, name)
		assert.Equal(t, c.wantUsed, profile.ForInfo(dev.Info()).IntegerDots, name)
	}
}

// No CPU driver moves a load past a barrier, so this reads the code that a driver gets.
func TestMergeDeclaresTheMemoryThatItMayAlias(t *testing.T) {
	const opName, opMemberDecorate, coherent, nonWritable = 5, 72, 23, 24
	var code []uint32
	dev := openFake(t, engine.Options{}, after(vk.CreateShaderModule, func(args []uintptr) {
		info := vk.Pointer[vk.ShaderModuleCreateInfo](args[1])
		code = slices.Clone(unsafe.Slice(info.PCode, info.CodeSize/4))
	}))
	merge, err := spirv.Builtin("merge")
	require.NoError(t, err)
	require.NoError(t, second(dev.Pipeline(merge, engine.PipelineOptions{})))

	names, decorations := map[uint32]string{}, map[string][]uint32{}
	for rest := code[5:]; len(rest) > 0; rest = rest[rest[0]>>16:] {
		switch rest[0] & 0xffff {
		case opName:
			names[rest[1]] = vk.GoString((*byte)(unsafe.Pointer(&rest[2])))
		case opMemberDecorate:
			decorations[names[rest[1]]] = append(decorations[names[rest[1]]], rest[3])
		}
	}
	for _, block := range []string{"LogSumA", "LogSumB", "LogSumOut"} {
		assert.Contains(t, decorations[block], uint32(coherent), block)
		assert.NotContains(t, decorations[block], uint32(nonWritable), block)
	}
}
