package engine

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"sync"
	"unsafe"

	"github.com/vkattn/vkattn/engine/internal/vk"
	"github.com/vkattn/vkattn/spirv"
)

// maxBindings bounds binding numbers, and maxPushBytes push constants, so that a set of either
// fits a uint64.
const (
	maxBindings  = 64
	maxPushBytes = 256
)

// PipelineOptions specialize a module. It is plain data.
type PipelineOptions struct {
	// Constants sets specialization constants by their GLSL names, to bools, integers or
	// floats. The others keep their defaults. An unknown name is an error.
	Constants map[string]any
	// SubgroupSize, if positive, pins the number of lanes and requires full subgroups.
	// The workgroup's X size must be a multiple of it.
	SubgroupSize int
}

// Pipeline is a compiled compute shader. It lives as long as its device, and goroutines may share it.
type Pipeline struct {
	dev       *Device
	module    *spirv.Module
	constants []uint32 // in the order of module.Constants
	subgroup  int

	compiled sync.Once
	err      error
	handle   vk.Handle
	layout   *layout

	bindings    []spirv.Binding
	push        []spirv.Field
	bindingName map[string]int // block name to index in bindings
	pushName    map[string]int
}

// layout is shared by the pipelines with the same binding numbers and size of push constants.
type layout struct {
	set, pipeline vk.Handle
	bindings      int
	texels        int // of the bindings
	pushWords     int
}

type (
	pipelineKey struct {
		module    *spirv.Module
		constants string
		subgroup  int
	}
	layoutKey struct {
		bindings, texels uint64
		pushBytes        int
	}
)

// pipelineStore owns a device's pipelines and layouts.
type pipelineStore struct {
	dev   *Device
	cache pipelineCache

	mu        sync.Mutex
	pipelines map[pipelineKey]*Pipeline
	layouts   map[layoutKey]*layout
}

func (s *pipelineStore) init(d *Device, cacheDir string) error {
	s.dev, s.pipelines, s.layouts = d, map[pipelineKey]*Pipeline{}, map[layoutKey]*layout{}
	return s.cache.open(d, cacheDir)
}

func (s *pipelineStore) destroy() {
	s.cache.close(s.dev, len(s.pipelines) > 0)
	for _, p := range s.pipelines {
		s.dev.destroy(vk.DestroyPipeline, p.handle)
	}
	for _, l := range s.layouts {
		s.dev.destroy(vk.DestroyPipelineLayout, l.pipeline)
		s.dev.destroy(vk.DestroyDescriptorSetLayout, l.set)
	}
}

// Pipeline compiles a module, once for each choice of options; other goroutines keep using the
// device meanwhile. A module that the device cannot run is an [ErrLimit] or an [ErrUnsupported].
func (d *Device) Pipeline(m *spirv.Module, o PipelineOptions) (*Pipeline, error) {
	if err := d.enter(); err != nil {
		return nil, err
	}
	defer d.leave()
	if m == nil || m.Name() == "" && len(m.Code()) == 0 {
		return nil, fmt.Errorf("%w: the module is nil or empty", ErrInvalid)
	}
	constants, err := specialize(m.Constants(), o.Constants)
	if err != nil {
		return nil, fmt.Errorf("shader %s: %w", m.Name(), err)
	}
	var packed []byte
	for _, c := range constants {
		packed = binary.LittleEndian.AppendUint32(packed, c)
	}
	key := pipelineKey{m, string(packed), o.SubgroupSize}

	s := &d.pipelines
	s.mu.Lock()
	p := s.pipelines[key]
	if p == nil {
		p = &Pipeline{dev: d, module: m, constants: constants, subgroup: o.SubgroupSize}
		s.pipelines[key] = p
	}
	s.mu.Unlock()

	p.compiled.Do(func() {
		if p.err = p.build(); p.err != nil { // forgotten, so that it can be tried again
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(s.pipelines, key)
		}
	})
	if p.err != nil {
		return nil, fmt.Errorf("shader %s: %w", m.Name(), p.err)
	}
	return p, nil
}

func (p *Pipeline) build() (err error) {
	p.bindings, p.push = p.module.Bindings(), p.module.Push()
	if err := p.checkSupport(); err != nil {
		return err
	}
	p.bindingName, p.pushName = map[string]int{}, map[string]int{}
	key := layoutKey{pushBytes: int(roundUp(int64(p.module.PushSize()), 4))}
	for i, b := range p.bindings {
		if key.bindings |= 1 << b.Index; b.Texels {
			key.texels |= 1 << b.Index
		}
		for _, name := range b.Names {
			p.bindingName[name] = i
		}
	}
	for i, f := range p.push {
		p.pushName[f.Name] = i
	}
	if p.layout, err = p.dev.pipelines.layout(key); err != nil {
		return err
	}
	p.handle, err = p.compile(p.dev.pipelines.cache.handle, 0)
	return err
}

func descriptorType(texels bool) uint32 {
	if texels {
		return vk.DescriptorTypeStorageTexelBuffer
	}
	return vk.DescriptorTypeStorageBuffer
}

func (s *pipelineStore) layout(key layoutKey) (*layout, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := s.layouts[key]; l != nil {
		return l, nil
	}
	var bindings []vk.DescriptorSetLayoutBinding
	for i := range uint32(maxBindings) {
		if key.bindings>>i&1 != 0 {
			bindings = append(bindings, vk.DescriptorSetLayoutBinding{
				Binding: i, DescriptorType: descriptorType(key.texels>>i&1 != 0), DescriptorCount: 1, StageFlags: vk.ShaderStageComputeBit,
			})
		}
	}
	set, err := s.dev.create(vk.CreateDescriptorSetLayout, unsafe.Pointer(&vk.DescriptorSetLayoutCreateInfo{
		SType: vk.StructureTypeDescriptorSetLayoutCreateInfo, BindingCount: uint32(len(bindings)), PBindings: unsafe.SliceData(bindings),
	}))
	if err != nil {
		return nil, err
	}
	info := vk.PipelineLayoutCreateInfo{SType: vk.StructureTypePipelineLayoutCreateInfo, SetLayoutCount: 1, PSetLayouts: &set}
	if key.pushBytes > 0 {
		info.PushConstantRangeCount = 1
		info.PPushConstantRanges = &vk.PushConstantRange{StageFlags: vk.ShaderStageComputeBit, Size: uint32(key.pushBytes)}
	}
	pipeline, err := s.dev.create(vk.CreatePipelineLayout, unsafe.Pointer(&info))
	if err != nil {
		s.dev.destroy(vk.DestroyDescriptorSetLayout, set)
		return nil, err
	}
	s.layouts[key] = &layout{set, pipeline, len(bindings), bits.OnesCount64(key.texels), key.pushBytes / 4}
	return s.layouts[key], nil
}

func (p *Pipeline) compile(cache vk.Handle, flags uint32) (vk.Handle, error) {
	d, code, specialization := p.dev, p.module.Code(), p.specialization()
	if d.profile.Quirks.FoldConstants {
		code, specialization = p.module.Compact(p.constantValues()), nil
	}
	shader, err := d.create(vk.CreateShaderModule, unsafe.Pointer(&vk.ShaderModuleCreateInfo{
		SType: vk.StructureTypeShaderModuleCreateInfo, CodeSize: uintptr(4 * len(code)), PCode: &code[0],
	}))
	if err != nil {
		return 0, err
	}
	defer d.destroy(vk.DestroyShaderModule, shader)

	info := vk.ComputePipelineCreateInfo{
		SType: vk.StructureTypeComputePipelineCreateInfo, Flags: flags, Layout: p.layout.pipeline, BasePipelineIndex: -1,
		Stage: vk.PipelineShaderStageCreateInfo{
			SType: vk.StructureTypePipelineShaderStageCreateInfo, Stage: vk.ShaderStageComputeBit,
			Module: shader, PName: vk.CString("main"), PSpecializationInfo: specialization,
		},
	}
	if p.subgroup > 0 {
		info.Stage.Flags = vk.PipelineShaderStageCreateRequireFullSubgroupsBit
		if d.adapter.pins(d.enabled) {
			vk.Chain(&info.Stage.PNext, &vk.PipelineShaderStageRequiredSubgroupSizeCreateInfo{RequiredSubgroupSize: uint32(p.subgroup)},
				vk.StructureTypePipelineShaderStageRequiredSubgroupSizeCreateInfo)
		}
	}
	var handle vk.Handle
	r := d.vk.Call(vk.CreateComputePipelines, d.handle, cache, 1, uintptr(unsafe.Pointer(&info)), 0, uintptr(unsafe.Pointer(&handle)))
	if err := d.check(vk.CreateComputePipelines, r); err != nil {
		return 0, err
	}
	d.count(1)
	return handle, nil
}

// constantValues returns a look-up of the pipeline's specialization constants by ID.
func (p *Pipeline) constantValues() func(id uint32) (uint32, bool) {
	declared := p.module.Constants()
	return func(id uint32) (uint32, bool) {
		if i := slices.IndexFunc(declared, func(c spirv.Constant) bool { return c.ID == id }); i >= 0 {
			return p.constants[i], true
		}
		return 0, false
	}
}

func (p *Pipeline) specialization() *vk.SpecializationInfo {
	var entries []vk.SpecializationMapEntry
	for i, c := range p.module.Constants() {
		entries = append(entries, vk.SpecializationMapEntry{ConstantID: c.ID, Offset: uint32(4 * i), Size: 4})
	}
	if len(entries) == 0 {
		return nil
	}
	return &vk.SpecializationInfo{
		MapEntryCount: uint32(len(entries)), PMapEntries: &entries[0],
		DataSize: uintptr(4 * len(p.constants)), PData: unsafe.Pointer(&p.constants[0]),
	}
}

// Statistics returns what the driver's compiler says of the pipeline, under the driver's own
// names: registers, spills, occupancy and the like. It needs [Features.Statistics], and compiles
// the shader again, because keeping statistics would slow every pipeline's creation.
func (p *Pipeline) Statistics() (map[string]int64, error) {
	if p == nil {
		return nil, fmt.Errorf("%w: the pipeline is nil", ErrInvalid)
	}
	d := p.dev
	if err := d.enter(); err != nil {
		return nil, err
	}
	defer d.leave()
	if !d.info.Features.Statistics {
		return nil, fmt.Errorf("%w: %s reports no pipeline statistics", ErrUnsupported, d.info.Name)
	}
	handle, err := p.compile(0, vk.PipelineCreateCaptureStatisticsBitKHR)
	if err != nil {
		return nil, err
	}
	defer d.destroy(vk.DestroyPipeline, handle)

	const query = vk.GetPipelineExecutableStatisticsKHR
	info := vk.PipelineExecutableInfoKHR{SType: vk.StructureTypePipelineExecutableInfoKHR, Pipeline: handle}
	blank := vk.PipelineExecutableStatisticKHR{SType: vk.StructureTypePipelineExecutableStatisticKHR}
	list, r := vk.Enumerate(blank, func(n *uint32, s *vk.PipelineExecutableStatisticKHR) vk.Result {
		return d.vk.Call(query, d.handle, uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(n)), uintptr(unsafe.Pointer(s)))
	})
	if err := d.check(query, r); err != nil {
		return nil, err
	}
	stats := make(map[string]int64, len(list))
	for i := range list {
		value := int64(list[i].Value)
		switch list[i].Format {
		case vk.PipelineExecutableStatisticFormatBool32KHR:
			value &= 1
		case vk.PipelineExecutableStatisticFormatFloat64KHR:
			value = int64(math.Round(math.Float64frombits(list[i].Value)))
		}
		stats[vk.String(list[i].Name[:])] = value
	}
	return stats, nil
}
