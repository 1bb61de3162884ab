package family

import "github.com/vkattn/vkattn/internal/abi"

// LayerEmbeddings give each token a short vector for each [LayerEmbedding] of a stack:
//
//	(sqrt(Width) * Table[token] + Norm(Projection(embedding) / sqrt(Hidden))) / sqrt(2)
type LayerEmbeddings struct {
	Table, Projection string // each gives all the vectors, one after the other
	Norm              string // of one vector
	Rows              int    // of Table
	Count, Width      int    // of the vectors
}

// A LayerEmbedding is Out(activation(Gate(x)) * the token's vector). It does not normalize x.
type LayerEmbedding struct {
	Index      int // among the vectors of [LayerEmbeddings]
	Gate, Out  Linear
	Activation abi.Activation
	After      PostNorm
}

func (LayerEmbedding) isLayer() {}
