package abi

// An Activation is the function that a linear layer applies to its outputs.
type Activation uint8

// The activations.
const (
	Identity Activation = iota
	ReLU
	SiLU
	GELUTanh
)

func modelDeclarations() []string {
	return []string{
		constant("uint", "IDENTITY", Identity) +
			constant("uint", "RELU", ReLU) +
			constant("uint", "SILU", SiLU) +
			constant("uint", "GELU_TANH", GELUTanh),
	}
}
