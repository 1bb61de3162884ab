package codec

// list has a line for each codec. `make generate` writes the kernels' dispatch from it.
var list = [256]*Definition{
	F32:  &f32,
	F16:  &f16,
	BF16: &bf16,
	E4M3: &e4m3,
	E5M2: &e5m2,
}
