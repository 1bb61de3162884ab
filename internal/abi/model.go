package abi

// An Activation is the function that a linear layer applies to its outputs.
type Activation uint8

// The activations.
const (
	Identity Activation = iota
	ReLU
	SiLU
	GELUTanh
	// ClampedSiLU is gpt-oss's. The gate is min(x, limit) through a steeper SiLU, and it multiplies 1 + clamp(y, ±limit).
	ClampedSiLU
)

// A Party is consecutive rows of inputs that go through one expert together. Spare ones have no rows.
type Party struct {
	Expert, First, Count uint32
}

// MostExperts is how many a layer may have, and MostChosen how many of them a token may take.
const (
	MostExperts = 1024
	MostChosen  = 32
)

func modelDeclarations() []string {
	return []string{
		constant("uint", "IDENTITY", Identity) +
			constant("uint", "RELU", ReLU) +
			constant("uint", "SILU", SiLU) +
			constant("uint", "GELU_TANH", GELUTanh) +
			constant("uint", "CLAMPED_SILU", ClampedSiLU),
		structure[Party](),
		constant("uint", "MOST_EXPERTS", MostExperts) + constant("uint", "MOST_CHOSEN", MostChosen),
	}
}
