//go:build capi

package main

// #include "bridge.h"
import "C"

import (
	"context"
	"unsafe"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/paged"
)

type cache struct{ *paged.Cache }

func (cache) kind() string { return "a cache" }

type sequence struct {
	*paged.Sequence
	cache C.vkattn_cache
}

func (sequence) kind() string   { return "a sequence" }
func (s sequence) Close() error { return s.Free() }

type batch struct {
	turnstile
	step *paged.Batch
}

func (*batch) kind() string { return "a batch" }

func (b *batch) Close() error {
	b.shut()
	b.step.Abort()
	return nil
}

//export vkattn_cache_create
func vkattn_cache_create(owner C.vkattn_device, config *C.const_cache_config, out *C.vkattn_cache) C.vkattn_result {
	return create(out, func() (object, C.vkattn_handle, error) {
		d, c := lookUp[device](owner, "device"), input(config, "config")
		made, err := paged.New(d.Device, paged.Config{
			Layers:       int(c.layers),
			KVHeads:      int(c.kv_heads),
			HeadDim:      int(c.head_dim),
			ValueDim:     int(c.value_dim),
			Type:         cacheType(c.key_type, c.value_type),
			BlockSize:    int(c.block_size),
			Blocks:       int(c.blocks),
			Bytes:        int64(c.bytes),
			HostBytes:    int64(c.host_bytes),
			Windows:      ints(optionalInt32s(c.windows, C.size_t(max(c.layers, 0)), "windows", nil)),
			WindowBlocks: int(c.window_blocks),
			Identity:     optionalText(c.identity),
		})
		return cache{made}, owner, err
	})
}

//export vkattn_cache_describe
func vkattn_cache_describe(handle C.vkattn_cache, out *C.vkattn_cache_info) C.vkattn_result {
	return call(func() error {
		c := lookUp[cache](handle, "cache")
		stats := c.Stats()
		output(out, "info", C.vkattn_cache_info{
			used_blocks:     C.int64_t(stats.Used),
			shared_blocks:   C.int64_t(stats.Shared),
			cached_blocks:   C.int64_t(stats.Cached),
			free_blocks:     C.int64_t(stats.Free),
			bytes_per_token: C.int64_t(c.BytesPerToken()),
		})
		return nil
	})
}

//export vkattn_sequence_create
func vkattn_sequence_create(owner C.vkattn_cache, space *C.const_char, ids *C.const_int32, count C.size_t, out *C.vkattn_sequence) C.vkattn_result {
	return create(out, func() (object, C.vkattn_handle, error) {
		made := lookUp[cache](owner, "cache").Match(optionalText((*C.char)(unsafe.Pointer(space))), int32s(ids, count, "ids"))
		return sequence{made, owner}, owner, nil
	})
}

//export vkattn_sequence_length
func vkattn_sequence_length(handle C.vkattn_sequence, length *C.int64_t) C.vkattn_result {
	return call(func() error {
		s := lookUp[sequence](handle, "sequence")
		*required(length, "length") = C.int64_t(s.Len())
		return nil
	})
}

//export vkattn_sequence_fork
func vkattn_sequence_fork(handle C.vkattn_sequence, out *C.vkattn_sequence) C.vkattn_result {
	return create(out, func() (object, C.vkattn_handle, error) {
		s := lookUp[sequence](handle, "sequence")
		fork, err := s.Fork()
		return sequence{fork, s.cache}, s.cache, err
	})
}

//export vkattn_sequence_truncate
func vkattn_sequence_truncate(handle C.vkattn_sequence, length C.int64_t) C.vkattn_result {
	return call(func() error { return lookUp[sequence](handle, "sequence").Truncate(int(length)) })
}

//export vkattn_sequence_save
func vkattn_sequence_save(handle C.vkattn_sequence, path *C.const_char) C.vkattn_result {
	return call(func() error {
		return lookUp[sequence](handle, "sequence").SaveFile(context.Background(), text(path, "path"))
	})
}

//export vkattn_sequence_restore
func vkattn_sequence_restore(owner C.vkattn_cache, path *C.const_char, out *C.vkattn_sequence) C.vkattn_result {
	return create(out, func() (object, C.vkattn_handle, error) {
		made, err := lookUp[cache](owner, "cache").RestoreFile(context.Background(), text(path, "path"))
		return sequence{made, owner}, owner, err
	})
}

// extents refers to the host's ids, which the cache copies.
func extents(step *C.vkattn_step) []paged.Extent {
	s := input(step, "step")
	sequences, tokens := array(s.sequences, s.count, "sequences"), int32s(s.tokens, s.count, "tokens")
	queries := optionalInt32s(s.queries, s.count, "queries", tokens)
	var total C.size_t
	for i, n := range tokens {
		if n < 0 {
			refuse(engine.ErrInvalid, "tokens[%d] is %d", i, n)
		}
		total += C.size_t(n)
	}
	ids := optionalInt32s(s.ids, total, "ids", nil)

	all := make([]paged.Extent, len(sequences))
	for i, handle := range sequences {
		seq := lookUp[sequence](handle, "an entry of sequences")
		extent := seq.Tokens(int(tokens[i]))
		if ids != nil {
			extent, ids = seq.IDs(ids[:tokens[i]]), ids[tokens[i]:]
		}
		all[i] = extent.Queries(int(queries[i]))
	}
	return all
}

//export vkattn_batch_create
func vkattn_batch_create(owner C.vkattn_cache, step *C.const_step, out *C.vkattn_batch) C.vkattn_result {
	return create(out, func() (object, C.vkattn_handle, error) {
		made, err := lookUp[cache](owner, "cache").Append(extents(step)...)
		return &batch{step: made}, owner, err
	})
}

// withBatch is [call] for a function that takes a batch.
func withBatch(handle C.vkattn_batch, body func(*paged.Batch) error) C.vkattn_result {
	return call(func() error {
		b := lookUp[*batch](handle, "batch")
		b.enter("batch")
		defer b.leave()
		return body(b.step)
	})
}

//export vkattn_batch_reopen
func vkattn_batch_reopen(handle C.vkattn_batch, step *C.const_step) C.vkattn_result {
	return withBatch(handle, func(b *paged.Batch) error { return b.Append(extents(step)...) })
}

//export vkattn_batch_commit
func vkattn_batch_commit(handle C.vkattn_batch) C.vkattn_result {
	return withBatch(handle, (*paged.Batch).Commit)
}

//export vkattn_batch_abort
func vkattn_batch_abort(handle C.vkattn_batch) C.vkattn_result {
	return withBatch(handle, func(b *paged.Batch) error {
		b.Abort()
		return nil
	})
}
