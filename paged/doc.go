// Package paged is a paged key-value cache in the memory of a Vulkan device.
//
// A [Cache] owns a pool of fixed-size blocks for every layer of a model. A
// [Sequence] is a list of those blocks. Sequences share blocks after a
// [Sequence.Fork], a [Cache.Reorder] or a [Cache.Match], and a shared block is
// copied only when one of them writes to it.
//
// Tokens are added in steps. [Cache.Append] reserves room for many sequences at
// once and returns a [Batch]. Each layer's keys and values are then written, by
// the attention package or by [Layer.Write], into a recording that the caller
// submits. Last, the batch is committed, or aborted if the work did not run.
//
// [Sequence.Drop] makes room in a sequence that has reached its model's context.
// With [Config.HostBytes], prefixes that the pool evicts wait in host memory.
// With [Config.StateSizes], sequences also carry the states of recurrent layers.
//
// [Rows] offers the same cache as a fixed batch of numbered rows.
//
// Methods that take a recording return no error: it surfaces at Submit.
package paged
