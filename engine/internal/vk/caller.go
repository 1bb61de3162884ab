package vk

import "unsafe"

// Caller makes the calls of a steady step without allocating. Whatever the driver reads by
// pointer is a field of the Caller or is held by one, so it is on the heap and alive.
// One goroutine may use it at a time.
type Caller struct {
	table  *Table
	device Handle
	args   [10]uintptr

	held     unsafe.Pointer
	handle   Handle
	begin    CommandBufferBeginInfo
	barrier  MemoryBarrier
	region   [1]BufferCopy
	buffers  [2]Handle
	ticks    [2]uint64
	mapped   MappedMemoryRange
	submit   SubmitInfo
	timeline TimelineSemaphoreSubmitInfo
}

// NewCaller returns a Caller for a device that t has loaded.
func NewCaller(t *Table, device Handle) *Caller { return &Caller{table: t, device: device} }

// Call calls a command none of whose arguments is a pointer.
func (c *Caller) Call(cmd Command, args ...uintptr) Result {
	return c.table.call(cmd, c.args[:copy(c.args[:], args)])
}

func (c *Caller) hold(p unsafe.Pointer) uintptr {
	c.held = p
	return uintptr(p)
}

func (c *Caller) one(h Handle) uintptr {
	c.handle = h
	return c.hold(unsafe.Pointer(&c.handle))
}

// Begin is vkBeginCommandBuffer, for a buffer that may be submitted many times.
func (c *Caller) Begin(commands Handle) Result {
	c.begin.SType = StructureTypeCommandBufferBeginInfo
	return c.Call(BeginCommandBuffer, commands, c.hold(unsafe.Pointer(&c.begin)))
}

// Scope is one side of a barrier.
type Scope struct{ Stages, Access uint32 }

// Barrier is vkCmdPipelineBarrier with one global memory barrier.
func (c *Caller) Barrier(commands Handle, from, to Scope) {
	c.barrier = MemoryBarrier{SType: StructureTypeMemoryBarrier, SrcAccessMask: from.Access, DstAccessMask: to.Access}
	c.Call(CmdPipelineBarrier, commands, uintptr(from.Stages), uintptr(to.Stages), 0,
		1, c.hold(unsafe.Pointer(&c.barrier)), 0, 0, 0, 0)
}

// Copy is vkCmdCopyBuffer with one region.
func (c *Caller) Copy(commands, src, dst Handle, region BufferCopy) {
	c.region[0] = region
	c.CopyRegions(commands, src, dst, c.region[:])
}

// CopyRegions is vkCmdCopyBuffer. regions is not empty.
func (c *Caller) CopyRegions(commands, src, dst Handle, regions []BufferCopy) {
	c.Call(CmdCopyBuffer, commands, src, dst, uintptr(len(regions)), c.hold(unsafe.Pointer(&regions[0])))
}

// Timestamps is vkGetQueryPoolResults for the query first and the next. It does not wait for them.
func (c *Caller) Timestamps(pool Handle, first int) (start, end uint64, r Result) {
	r = c.Call(GetQueryPoolResults, c.device, pool, uintptr(first), 2, 16, c.hold(unsafe.Pointer(&c.ticks)), 8, QueryResult64Bit)
	return c.ticks[0], c.ticks[1], r
}

// BindSet is vkCmdBindDescriptorSets for compute set 0.
func (c *Caller) BindSet(commands, layout, set Handle) {
	c.Call(CmdBindDescriptorSets, commands, PipelineBindPointCompute, layout, 0, 1, c.one(set), 0, 0)
}

// Push is vkCmdPushConstants from offset 0. words is not empty.
func (c *Caller) Push(commands, layout Handle, words []uint32) {
	c.Call(CmdPushConstants, commands, layout, ShaderStageComputeBit, 0,
		uintptr(4*len(words)), c.hold(unsafe.Pointer(&words[0])))
}

// UpdateSets is vkUpdateDescriptorSets. writes is not empty.
func (c *Caller) UpdateSets(writes []WriteDescriptorSet) {
	c.Call(UpdateDescriptorSets, c.device, uintptr(len(writes)), c.hold(unsafe.Pointer(&writes[0])), 0, 0)
}

// SyncMapping calls FlushMappedMemoryRanges or InvalidateMappedMemoryRanges on one range.
func (c *Caller) SyncMapping(cmd Command, memory Handle, offset, size int64) Result {
	c.mapped = MappedMemoryRange{SType: StructureTypeMappedMemoryRange, Memory: memory, Offset: uint64(offset), Size: uint64(size)}
	return c.Call(cmd, c.device, 1, c.hold(unsafe.Pointer(&c.mapped)))
}

// Semaphores lists the semaphores on one side of a submission, in slices of one length.
type Semaphores struct {
	Handles  []Handle
	Values   []uint64
	Stages   []uint32
	Timeline bool // whether to pass the values, which binary semaphores ignore
}

// Submit is vkQueueSubmit with up to two command buffers. The caller holds the queue's lock.
func (c *Caller) Submit(queue Handle, commands []Handle, fence Handle, wait, signal Semaphores) Result {
	count := copy(c.buffers[:], commands)
	c.submit = SubmitInfo{
		SType:              StructureTypeSubmitInfo,
		CommandBufferCount: uint32(count), PCommandBuffers: &c.buffers[0],
		WaitSemaphoreCount: uint32(len(wait.Handles)), PWaitSemaphores: unsafe.SliceData(wait.Handles),
		PWaitDstStageMask:    unsafe.SliceData(wait.Stages),
		SignalSemaphoreCount: uint32(len(signal.Handles)), PSignalSemaphores: unsafe.SliceData(signal.Handles),
	}
	if wait.Timeline || signal.Timeline {
		c.timeline = TimelineSemaphoreSubmitInfo{
			WaitSemaphoreValueCount: uint32(len(wait.Values)), PWaitSemaphoreValues: unsafe.SliceData(wait.Values),
			SignalSemaphoreValueCount: uint32(len(signal.Values)), PSignalSemaphoreValues: unsafe.SliceData(signal.Values),
		}
		Chain(&c.submit.PNext, &c.timeline, StructureTypeTimelineSemaphoreSubmitInfo)
	}
	return c.Call(QueueSubmit, queue, 1, c.hold(unsafe.Pointer(&c.submit)), fence)
}

// Wait is vkWaitForFences on one fence.
func (c *Caller) Wait(fence Handle, nanoseconds int64) Result {
	return c.Call(WaitForFences, c.device, 1, c.one(fence), 1, uintptr(nanoseconds))
}

// ResetFence is vkResetFences on one fence.
func (c *Caller) ResetFence(fence Handle) Result {
	return c.Call(ResetFences, c.device, 1, c.one(fence))
}
