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
	buffers         []vk.Handle // one for the changes of the mirrors, then one for each submission
	submissions     []encoding  // what those hold
	encoded         bool        // the submissions and descriptor sets are of the recorder's commands
	fences          [maxInFlight]vk.Handle
	descriptorPools []vk.Handle
	sets            map[*layout]*setList
	writes          []vk.WriteDescriptorSet
	queryPool       vk.Handle
	queries         int
	paceQueries     vk.Handle // for the start and the end of measured submissions
}

// setList holds descriptor sets of one layout. The first used are taken.
type setList struct {
	handles []vk.Handle
	used    int
}

// The scopes of the work around a submission, which may be the host's.
var (
	earlierWork = vk.Scope{Stages: vk.PipelineStageAllCommandsBit, Access: vk.AccessMemoryWriteBit}
	laterWork   = vk.Scope{
		Stages: vk.PipelineStageAllCommandsBit | vk.PipelineStageHostBit,
		Access: vk.AccessMemoryReadBit | vk.AccessMemoryWriteBit | vk.AccessHostReadBit,
	}
)

// startEncoding readies the recorder's own command buffers for its commands, unless they are.
func (r *recorder) startEncoding() error {
	if r.encoded {
		return nil
	}
	d := r.device
	r.submissions = r.submissions[:0]
	var err error
	for i := range r.fences {
		if r.fences[i] == 0 && err == nil {
			r.fences[i], err = d.create(vk.CreateFence, unsafe.Pointer(&vk.FenceCreateInfo{SType: vk.StructureTypeFenceCreateInfo}))
		}
	}
	if r.commandPool == 0 && err == nil {
		r.commandPool, err = d.create(vk.CreateCommandPool, unsafe.Pointer(&vk.CommandPoolCreateInfo{
			SType: vk.StructureTypeCommandPoolCreateInfo, Flags: vk.CommandPoolCreateResetCommandBufferBit, QueueFamilyIndex: uint32(d.family),
		}))
	}
	if err != nil {
		return err
	}
	if err := d.check(vk.ResetCommandPool, r.call.Call(vk.ResetCommandPool, d.handle, r.commandPool, 0)); err != nil {
		return err
	}
	err = r.makeResources()
	r.encoded = err == nil
	return err
}

// rewrite has encode write the recorder's command buffer i anew.
func (r *recorder) rewrite(i int, encode func(buffer vk.Handle)) error {
	d := r.device
	if i >= len(r.buffers) {
		count := max(len(r.buffers), 2)
		buffers, err := d.allocate(vk.AllocateCommandBuffers, count, unsafe.Pointer(&vk.CommandBufferAllocateInfo{
			SType: vk.StructureTypeCommandBufferAllocateInfo, CommandPool: r.commandPool, CommandBufferCount: uint32(count),
		}))
		if err != nil {
			return err
		}
		r.buffers = append(r.buffers, buffers...)
	}
	err := d.check(vk.BeginCommandBuffer, r.call.Begin(r.buffers[i]))
	if err == nil {
		encode(r.buffers[i])
		err = d.check(vk.EndCommandBuffer, r.call.Call(vk.EndCommandBuffer, r.buffers[i]))
	}
	if err != nil { // the pool must be reset before it records again
		r.encoded = false
	}
	return err
}

// encodeOwn writes s, the submission i of a run, to its command buffer.
func (r *recorder) encodeOwn(i int, s submission) error {
	stamped := s.measured && r.device.pacesByTimestamps()
	if stamped && r.paceQueries == 0 {
		var err error
		if r.paceQueries, err = r.device.newTimestamps(2 * stampedSubmissions); err != nil {
			return err
		}
	}
	return r.rewrite(1+i, func(buffer vk.Handle) {
		if stamped {
			r.encodeTimestamp(buffer, r.paceQueries, paceQuery(i))
		}
		r.encodeSubmission(buffer, s)
		if stamped {
			r.encodeTimestamp(buffer, r.paceQueries, paceQuery(i)+1)
		}
	})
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

// encodeSubmission writes the commands of s between two barriers.
func (r *recorder) encodeSubmission(buffer vk.Handle, s submission) {
	call := r.call
	if s.stages != 0 {
		call.Barrier(buffer, earlierWork, s.stages.scope(true))
	}
	var (
		bound *Pipeline
		begun bool // until then, the opening barrier serves
	)
	for j := s.start; j < s.end; j++ {
		c := &r.commands[j]
		if c.after != 0 && begun {
			call.Barrier(buffer, c.after.scope(false), c.op.stage().scope(true))
		}
		begun = begun || c.op.stage() != 0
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
			r.encodeTimestamp(buffer, r.queryPool, int(c.word))
		case opHost:
		}
	}
	if s.last && len(r.marks) > 0 {
		r.encodeTimestamp(buffer, r.queryPool, len(r.marks))
	}
	if s.stages != 0 {
		call.Barrier(buffer, s.stages.scope(false), laterWork)
	}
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
	d.destroy(vk.DestroyQueryPool, r.paceQueries)
	for _, fence := range r.fences {
		d.destroy(vk.DestroyFence, fence)
	}
}
