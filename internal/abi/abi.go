// Package abi is the one source of the values that Go and GLSL must agree on.
// `make generate` writes them to glsl/generated, and a test fails when that is stale.
//
// Specialization constants, bindings and push constants are not here: they are
// read from the SPIR-V, by name.
package abi

import "math"

//go:generate go run ./generate ../../glsl/generated

// An Item is one atom over one split of its keys: the work of one workgroup for
// each KV head and tile.
type Item struct {
	Row, Tokens uint32 // the atom's queries, as rows of the query tensor
	Position    int32  // of the first of them
	Table       int32  // key k is in block plan[Table + k / BLOCK_SIZE]
	Begin, End  int32  // the split's keys
	Partial     int32  // the first partial row, or -1 to write the result itself
	Splits      uint32 // partial rows for each token and head
	Sequence    uint32
	Query       uint32 // the first token's index among its sequence's queries
	TreeStart   int32  // keys from here on are nodes of a tree
	_           int32
}

// NoTree is the TreeStart of a plain sequence.
const NoTree = math.MaxInt32

// A Node is a token of a speculative tree. Its descendants, itself included, are
// those that a depth-first walk numbers from Enter up to Leave.
type Node struct {
	Position, Enter, Leave int32
	_                      int32
}

// Files returns the GLSL includes, by name.
func Files() map[string]string {
	return map[string]string{
		"plan.glsl":  file("plan", record[Item](), constant("int", "NO_TREE", NoTree), record[Node]()),
		"pools.glsl": file("pools", poolDeclarations()...),

		"codecs.glsl":        file("codecs", codecNumbers()...),
		"cache_codecs.glsl":  file("cache_codecs", cacheDispatch()...),
		"weight_codecs.glsl": file("weight_codecs", weightDispatch()...),
		"cache.glsl":         file("cache", cacheDeclarations()...),
		"scaling.glsl":       file("scaling", scalingDeclarations()...),
		"model.glsl":         file("model", modelDeclarations()...),
		"deltanet.glsl":      file("deltanet", deltaNetDeclarations()...),
		"sampling.glsl":      file("sampling", samplingDeclarations()...),
	}
}
