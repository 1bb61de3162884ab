//go:build capi

package main

// #include "bridge.h"
import "C"

import (
	"slices"
	"unsafe"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/paged"
)

// A layerKind is a vkattn_attention.
type layerKind struct{ *attention.Attention }

func (layerKind) kind() string { return "an attention" }
func (layerKind) Close() error { return nil }

type plan struct {
	*attention.Plan
	attention *attention.Attention
	batch     *batch // nil outside the paged cache
}

func (plan) kind() string { return "a plan" }
func (plan) Close() error { return nil }

var maskings = map[C.vkattn_masking]attention.Masking{
	C.VKATTN_MASKING_CAUSAL:       attention.Causal,
	C.VKATTN_MASKING_NONE:         attention.NoMasking,
	C.VKATTN_MASKING_PER_SEQUENCE: attention.Symmetric,
}

var positions = map[C.vkattn_position]attention.Position{
	C.VKATTN_POSITION_NONE:               attention.NoPosition,
	C.VKATTN_POSITION_ROTATE_HALF:        attention.RotateHalf,
	C.VKATTN_POSITION_ROTATE_EVERY_OTHER: attention.RotateEveryOther,
	C.VKATTN_POSITION_ALIBI:              attention.ALiBi,
}

var turns = map[C.vkattn_turn]attention.QueryTurn{
	C.VKATTN_TURN_BY_POSITION: attention.ByPosition,
	C.VKATTN_TURN_FROM_SEEN:   attention.FromSeen,
	C.VKATTN_TURN_AT_SEEN:     attention.AtSeen,
}

//export vkattn_attention_create
func vkattn_attention_create(owner C.vkattn_device, config *C.const_attention_config, out *C.vkattn_attention) C.vkattn_result {
	return create(out, func() (object, C.vkattn_handle, error) {
		d, c := lookUp[device](owner, "device"), input(config, "config")
		made, err := attention.New(d.Device, attention.Config{
			QHeads:       int(c.q_heads),
			KVHeads:      int(c.kv_heads),
			HeadDim:      int(c.head_dim),
			ValueDim:     int(c.value_dim),
			Scale:        float32(c.scale),
			Softcap:      float32(c.softcap),
			Masking:      enum(maskings, c.masking, "masking"),
			WindowBehind: int(c.window_behind),
			WindowAhead:  int(c.window_ahead),
			Position:     enum(positions, c.position, "position"),
			RoPE: attention.RoPE{
				Theta:   float64(c.rope_theta),
				Dim:     int(c.rope_dim),
				Queries: enum(turns, c.rope_queries, "rope_queries"),
			},
			Relative: attention.RelativeBias{
				Buckets:       int(c.relative_buckets),
				MaxDistance:   int(c.relative_max_distance),
				Bidirectional: c.relative_bidirectional != 0,
			},
			Precision:     enum(precisions, c.precision, "precision"),
			Deterministic: c.deterministic != 0,
		})
		return layerKind{made}, owner, err
	})
}

//export vkattn_plan_create
func vkattn_plan_create(handle C.vkattn_attention, config *C.const_plan_config, out *C.vkattn_plan) C.vkattn_result {
	return create(out, func() (object, C.vkattn_handle, error) {
		a, c := lookUp[layerKind](handle, "attention"), input(config, "config")
		options := []attention.PlanOption{attention.Capacity(int(c.capacity)), attention.Splits(int(c.splits))}
		if c.batch == 0 {
			made, err := a.PlanLengths(entries(c), options...)
			return plan{made, a.Attention, nil}, handle, err
		}
		if c.count != 0 {
			refuse(engine.ErrInvalid, "config has both a batch and a count")
		}
		b := lookUp[*batch](c.batch, "batch")
		b.enter("batch")
		defer b.leave()
		made, err := a.Plan(b.step, options...)
		return plan{made, a.Attention, b}, c.batch, err
	})
}

func entries(c *C.vkattn_plan_config) []paged.Entry {
	if c.count == 0 {
		refuse(engine.ErrInvalid, "config has neither a batch nor a count")
	}
	tokens := int32s(c.tokens, c.count, "tokens")
	queries := optionalInt32s(c.queries, c.count, "queries", tokens)
	all := make([]paged.Entry, len(tokens))
	for i := range all {
		all[i] = paged.Entry{New: int(tokens[i]), Queries: int(queries[i])}
	}
	for i, seen := range optionalInt32s(c.seen, c.count, "seen", nil) {
		all[i].Seen = int(seen)
	}
	return all
}

//export vkattn_record_forward
func vkattn_record_forward(handle C.vkattn_recording, planned C.vkattn_plan, args *C.const_forward_args) C.vkattn_result {
	return record(handle, func(r *recording) {
		p, given := lookUp[plan](planned, "plan"), input(args, "args")
		a := forwardArgs(given)
		if p.batch != nil {
			p.batch.enter("batch")
			defer p.batch.leave()
			if !slices.Contains(r.batches, p.batch) {
				r.batches = append(r.batches, p.batch)
			}
			a.Layer = p.batch.step.Cache().Layer(int(given.layer))
		} else if given.layer != 0 {
			refuse(engine.ErrInvalid, "layer is %d, and the plan has no batch", given.layer)
		}
		p.attention.Forward(r.commands, p.Plan, a)
	})
}

func forwardArgs(a *C.vkattn_forward_args) attention.Args {
	return attention.Args{
		Q:   optionalTensor(a.q, "q"),
		K:   optionalTensor(a.k, "k"),
		V:   optionalTensor(a.v, "v"),
		QKV: optionalTensor(a.qkv, "qkv"),
		Out: optionalTensor(a.out, "out"),
		LSE: optionalTensor(a.lse, "lse"),

		Mask:         optionalTensor(a.mask, "mask"),
		Bias:         optionalTensor(a.bias, "bias"),
		RelativeBias: optionalTensor(a.relative_bias, "relative_bias"),
		Sinks:        optionalTensor(a.sinks, "sinks"),
		Slopes:       optionalTensor(a.slopes, "slopes"),
		Cos:          optionalTensor(a.cos, "cos"),
		Sin:          optionalTensor(a.sin, "sin"),
		InvFreqs:     slices.Clone(array((*float32)(unsafe.Pointer(a.inv_freqs)), a.inv_freq_count, "inv_freqs")),

		Pools: attention.Pools{
			HeadsFirst: a.heads_first != 0,
			Keys:       optionalTensor(a.keys, "keys"),
			Values:     optionalTensor(a.values, "values"),
			Table:      optionalTensor(a.table, "table"),
			Lengths:    optionalTensor(a.lengths, "lengths"),
			Index:      optionalTensor(a.index, "index"),
			Padding:    optionalTensor(a.padding, "padding"),
			Refused:    optionalTensor(a.refused, "refused"),
		},
	}
}
