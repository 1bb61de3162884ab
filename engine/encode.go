package engine

import (
	"slices"
	"unsafe"

	"github.com/vkattn/vkattn/engine/internal/vk"
)

// objects are the Vulkan objects of a recorder. They are made on demand and kept across resets.
// Its methods' callers have entered the device.
type objects struct {
	commandPool     vk.Handle
	buffers         []vk.Handle // one for each submission
	encoded         bool        // the buffers hold the recorder's commands
	fence           vk.Handle
	descriptorPools []vk.Handle
	sets            map[*layout]*setList
	writes          []vk.WriteDescriptorSet
	queryPool       vk.Handle
	queries         int
}

// setList holds descriptor sets of one layout. The first used are taken.
type setList struct {
	handles []vk.Handle
	used    int
}

// The scopes of barriers: the recording's own commands, and the work around it.
var (
	ourWrites = vk.Scope{
		Stages: vk.PipelineStageComputeShaderBit | vk.PipelineStageTransferBit,
		Access: vk.AccessShaderWriteBit | vk.AccessTransferWriteBit,
	}
	ourAccesses = vk.Scope{Stages: ourWrites.Stages, Access: ourWrites.Access | vk.AccessShaderReadBit | vk.AccessTransferReadBit}
	earlierWork = vk.Scope{Stages: vk.PipelineStageAllCommandsBit, Access: vk.AccessMemoryWriteBit}
	laterWork   = vk.Scope{
		Stages: vk.PipelineStageAllCommandsBit | vk.PipelineStageHostBit,
		Access: vk.AccessMemoryReadBit | vk.AccessMemoryWriteBit | vk.AccessHostReadBit,
	}
)

// encode fills the recorder's own command buffers, unless they are up to date.
func (r *recorder) encode() error {
	if r.encoded {
		return nil
	}
	d := r.device
	if err := r.makeBuffers(); err != nil {
		return err
	}
	if err := d.check(vk.ResetCommandPool, r.call.Call(vk.ResetCommandPool, d.handle, r.commandPool, 0)); err != nil {
		return err
	}
	if err := r.makeResources(); err != nil {
		return err
	}
	for i, buffer := range r.buffers[:len(r.submissions)] {
		if err := d.check(vk.BeginCommandBuffer, r.call.Begin(buffer)); err != nil {
			return err
		}
		r.encodeSubmission(buffer, i)
		if err := d.check(vk.EndCommandBuffer, r.call.Call(vk.EndCommandBuffer, buffer)); err != nil {
			return err
		}
	}
	r.encoded = true
	return nil
}

func (r *recorder) makeBuffers() (err error) {
	d := r.device
	if r.fence == 0 {
		if r.fence, err = d.create(vk.CreateFence, unsafe.Pointer(&vk.FenceCreateInfo{SType: vk.StructureTypeFenceCreateInfo})); err != nil {
			return err
		}
	}
	if r.commandPool == 0 {
		info := vk.CommandPoolCreateInfo{SType: vk.StructureTypeCommandPoolCreateInfo, QueueFamilyIndex: uint32(d.family)}
		if r.commandPool, err = d.create(vk.CreateCommandPool, unsafe.Pointer(&info)); err != nil {
			return err
		}
	}
	missing := len(r.submissions) - len(r.buffers)
	if missing <= 0 {
		return nil
	}
	buffers, err := d.allocate(vk.AllocateCommandBuffers, missing, unsafe.Pointer(&vk.CommandBufferAllocateInfo{
		SType: vk.StructureTypeCommandBufferAllocateInfo, CommandPool: r.commandPool, CommandBufferCount: uint32(missing),
	}))
	r.buffers = append(r.buffers, buffers...)
	return err
}

// allocate calls a command of the form vkAllocateX(device, info, handles).
func (d *Device) allocate(c vk.Command, count int, info unsafe.Pointer) ([]vk.Handle, error) {
	handles := make([]vk.Handle, count)
	if err := d.check(c, d.vk.Call(c, d.handle, uintptr(info), uintptr(unsafe.Pointer(&handles[0])))); err != nil {
		return nil, err
	}
	d.count(count)
	return handles, nil
}

// makeResources readies what the commands refer to: queries, and a descriptor set for each
// dispatch, all written in one call.
func (r *recorder) makeResources() error {
	if err := r.makeQueries(); err != nil {
		return err
	}
	for _, list := range r.sets {
		list.used = 0
	}
	for i := range r.texels {
		var err error
		if r.texels[i].view, err = r.device.memory.view(r.texels[i].memory); err != nil {
			return err
		}
	}
	r.writes = r.writes[:0]
	texels := r.texels
	for i := range r.commands {
		c := &r.commands[i]
		if c.op != opDispatch || len(c.pipeline.bindings) == 0 {
			continue
		}
		var err error
		if c.set, err = r.takeSet(c.pipeline.layout); err != nil {
			return err
		}
		for j := range c.pipeline.bindings {
			b := &c.pipeline.bindings[j]
			write := vk.WriteDescriptorSet{
				SType: vk.StructureTypeWriteDescriptorSet, DstSet: c.set, DstBinding: uint32(b.Index),
				DescriptorCount: 1, DescriptorType: descriptorType(b.Texels), PBufferInfo: &r.descriptors[len(r.writes)],
			}
			if b.Texels {
				write.PTexelBufferView, texels = &texels[0].view, texels[1:]
			}
			r.writes = append(r.writes, write)
		}
	}
	if len(r.writes) > 0 {
		r.call.UpdateSets(r.writes)
	}
	return nil
}

func (r *recorder) takeSet(l *layout) (vk.Handle, error) {
	list := r.sets[l]
	if list == nil {
		list = new(setList)
		r.sets[l] = list
	}
	if list.used == len(list.handles) {
		sets, err := r.newSets(l, min(max(list.used, 4), 256))
		if err != nil {
			return 0, err
		}
		list.handles = append(list.handles, sets...)
	}
	list.used++
	return list.handles[list.used-1], nil
}

// newSets makes a pool that holds exactly count sets, and takes them all.
func (r *recorder) newSets(l *layout, count int) ([]vk.Handle, error) {
	d := r.device
	sizes := slices.DeleteFunc([]vk.DescriptorPoolSize{
		{Type: vk.DescriptorTypeStorageBuffer, DescriptorCount: uint32(count * (l.bindings - l.texels))},
		{Type: vk.DescriptorTypeStorageTexelBuffer, DescriptorCount: uint32(count * l.texels)},
	}, func(size vk.DescriptorPoolSize) bool { return size.DescriptorCount == 0 })
	pool, err := d.create(vk.CreateDescriptorPool, unsafe.Pointer(&vk.DescriptorPoolCreateInfo{
		SType: vk.StructureTypeDescriptorPoolCreateInfo, MaxSets: uint32(count), PoolSizeCount: uint32(len(sizes)), PPoolSizes: &sizes[0],
	}))
	if err != nil {
		return nil, err
	}
	layouts := make([]vk.Handle, count)
	for i := range layouts {
		layouts[i] = l.set
	}
	sets, err := d.allocate(vk.AllocateDescriptorSets, count, unsafe.Pointer(&vk.DescriptorSetAllocateInfo{
		SType: vk.StructureTypeDescriptorSetAllocateInfo, DescriptorPool: pool, DescriptorSetCount: uint32(count), PSetLayouts: &layouts[0],
	}))
	if err != nil {
		d.destroy(vk.DestroyDescriptorPool, pool)
		return nil, err
	}
	r.descriptorPools = append(r.descriptorPools, pool)
	return sets, nil
}

// submissionStart returns the indices of the first command and the first download of submission i.
func (r *recorder) submissionStart(i int) (command, download int) {
	if i == 0 {
		return 0, 0
	}
	return r.submissions[i-1].end, r.submissions[i-1].downloads
}

func (r *recorder) encodeSubmission(buffer vk.Handle, i int) {
	call := r.call
	call.Barrier(buffer, earlierWork, ourAccesses)
	var bound *Pipeline
	for j, _ := r.submissionStart(i); j < r.submissions[i].end; j++ {
		c := &r.commands[j]
		if c.barrier {
			call.Barrier(buffer, ourWrites, ourAccesses)
		}
		switch c.op {
		case opDispatch:
			l := c.pipeline.layout
			if c.pipeline != bound {
				bound = c.pipeline
				call.Call(vk.CmdBindPipeline, buffer, vk.PipelineBindPointCompute, bound.handle)
			}
			if l.bindings > 0 {
				call.BindSet(buffer, l.pipeline, c.set)
			}
			if l.pushWords > 0 {
				call.Push(buffer, l.pipeline, r.pushes[c.push:c.push+l.pushWords])
			}
			call.Call(vk.CmdDispatch, buffer, uintptr(c.groups[0]), uintptr(c.groups[1]), uintptr(c.groups[2]))
		case opCopy:
			call.Copy(buffer, c.src.buffer, c.dst.buffer,
				vk.BufferCopy{SrcOffset: uint64(c.src.start), DstOffset: uint64(c.dst.start), Size: uint64(c.dst.end - c.dst.start)})
		case opFill:
			call.Call(vk.CmdFillBuffer, buffer, c.dst.buffer, uintptr(c.dst.start), uintptr(c.dst.end-c.dst.start), uintptr(c.word))
		case opMark:
			r.encodeTimestamp(buffer, int(c.word))
		}
	}
	if i == len(r.submissions)-1 && len(r.marks) > 0 {
		r.encodeTimestamp(buffer, len(r.marks))
	}
	call.Barrier(buffer, ourWrites, laterWork)
}

func (r *recorder) destroyObjects() {
	d := r.device
	d.destroy(vk.DestroyCommandPool, r.commandPool)
	d.alive.Add(-int64(len(r.buffers)))
	for _, pool := range r.descriptorPools {
		d.destroy(vk.DestroyDescriptorPool, pool)
	}
	for _, list := range r.sets {
		d.alive.Add(-int64(len(list.handles)))
	}
	d.destroy(vk.DestroyQueryPool, r.queryPool)
	d.destroy(vk.DestroyFence, r.fence)
}
