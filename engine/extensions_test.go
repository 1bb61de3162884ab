package engine_test

import (
	"math"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/engine/internal/vk"
)

// answer serves one step of an enumeration from items.
func answer[T any](args []uintptr, items ...T) vk.Result {
	*vk.Pointer[uint32](args[len(args)-2]) = uint32(len(items))
	if list := vk.Pointer[T](args[len(args)-1]); list != nil {
		copy(unsafe.Slice(list, len(items)), items)
	}
	return vk.Success
}

// richDriver fakes the queries of a GPU with cooperative matrices and pipeline statistics.
func richDriver(c vk.Command, args []uintptr, next func() vk.Result) vk.Result {
	switch c {
	case vk.GetInstanceProcAddr, vk.GetDeviceProcAddr:
		name := vk.GoString(vk.Pointer[byte](args[1]))
		if name == vk.GetPhysicalDeviceCooperativeMatrixPropertiesKHR.String() || name == vk.GetPipelineExecutableStatisticsKHR.String() {
			return 1 // never called
		}
	case vk.EnumerateDeviceExtensionProperties:
		var list [3]vk.ExtensionProperties
		copy(list[0].ExtensionName[:], "VK_KHR_cooperative_matrix")
		copy(list[1].ExtensionName[:], "VK_KHR_pipeline_executable_properties")
		copy(list[2].ExtensionName[:], "VK_KHR_shader_integer_dot_product")
		return answer(args, list[:]...)
	case vk.GetPhysicalDeviceFeatures2:
		// Every structure in the chain has its first feature where this one has.
		type features = vk.PhysicalDeviceVulkanMemoryModelFeatures
		for p := vk.Pointer[features](args[1]).PNext; p != nil; p = vk.Pointer[features](uintptr(p)).PNext {
			f := vk.Pointer[features](uintptr(p))
			f.VulkanMemoryModel = vk.BoolOf(f.SType != vk.StructureTypePhysicalDeviceBufferDeviceAddressFeatures)
			if f.SType == vk.StructureTypePhysicalDeviceVulkanMemoryModelFeatures {
				f.VulkanMemoryModelDeviceScope = 1
			}
		}
		return vk.Success
	case vk.CreateDevice:
		info := vk.Pointer[vk.DeviceCreateInfo](args[1])
		info.PNext, info.EnabledExtensionCount = nil, 0
	case vk.CreateComputePipelines:
		vk.Pointer[vk.ComputePipelineCreateInfo](args[3]).Flags = 0
	case vk.GetPhysicalDeviceCooperativeMatrixPropertiesKHR:
		const f32, subgroup = vk.ComponentTypeFloat32KHR, vk.ScopeSubgroupKHR
		return answer(args, []vk.CooperativeMatrixPropertiesKHR{
			{MSize: 16, NSize: 16, KSize: 16, Scope: subgroup}, // adds in f16
			{MSize: 16, NSize: 8, KSize: 16, Scope: subgroup, CType: f32, ResultType: f32},
			{MSize: 64, NSize: 64, KSize: 16, Scope: subgroup - 1, CType: f32, ResultType: f32},
		}...)
	case vk.GetPipelineExecutableStatisticsKHR:
		list := []vk.PipelineExecutableStatisticKHR{
			{Format: 2, Value: 96}, {Format: vk.PipelineExecutableStatisticFormatFloat64KHR, Value: math.Float64bits(8)},
		}
		copy(list[0].Name[:], "Registers")
		copy(list[1].Name[:], "Waves")
		return answer(args, list...)
	default:
	}
	return next()
}

func TestMatricesAndStatistics(t *testing.T) {
	driver := &faultyDriver{command: vk.GetPipelineExecutableStatisticsKHR, nth: 1, result: vk.ErrorOutOfHostMemory}
	dev := openFake(t, engine.Options{}, driver.over(richDriver))
	assert.Equal(t, []engine.MatrixShape{{M: 16, N: 8, K: 16}}, dev.Info().Features.Matrices)
	p := axpyPipeline(t, dev, nil)
	require.ErrorIs(t, second(p.Statistics()), engine.ErrOutOfMemory)
	stats, err := p.Statistics()
	require.NoError(t, err)
	assert.Equal(t, map[string]int64{"Registers": 96, "Waves": 8}, stats)
	require.NoError(t, dev.Close())
	assert.Zero(t, driver.objects)

	driver = &faultyDriver{command: vk.GetPhysicalDeviceCooperativeMatrixPropertiesKHR, nth: 1, result: vk.ErrorOutOfHostMemory}
	require.ErrorIs(t, second(engine.OpenWith(driver.over(richDriver).invoke, engine.Options{})), engine.ErrOutOfMemory)
	assert.Zero(t, driver.objects)
}
