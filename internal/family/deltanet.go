package family

import "slices"

// A DeltaNet is a gated delta net. It has a recurrent state, and no layer of keys and values in the cache.
type DeltaNet struct {
	Norm                           string
	QKV, Gates, Betas, Decays, Out Linear
	Convolution                    string
	HeadNorm                       string // of each value head. It has no [Diagram.NormOffset].
	Rates, Biases                  string // tensors with a number for each value head
	DeltaHeads
	// Converted means that the tensors are as a GGUF file has them. Value head h has the key head
	// h % KeyHeads, Rates holds their negatives and not their logarithms, and the filters are a matrix.
	Converted bool
}

// DeltaHeads are the sizes of a [DeltaNet].
type DeltaHeads struct {
	KeyHeads, ValueHeads int
	KeyDim, ValueDim     int
	Taps                 int
}

func (DeltaNet) isLayer() {}

// withoutRecurrent returns a shape that counts every block of a decoder, less the blocks that have a [DeltaNet].
// Such models have no windows.
func (s Shape) withoutRecurrent(decoder Stack) Shape {
	for _, layer := range decoder.Layers {
		if _, recurrent := layer.(DeltaNet); recurrent {
			s.Layers--
		}
	}
	s.Windows = slices.Clip(s.Windows[:s.Layers])
	return s
}
