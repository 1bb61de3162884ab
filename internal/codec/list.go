package codec

// list has a line for each codec. `make generate` writes the kernels' dispatch from it.
var list = [256]*Definition{
	F32:  &f32,
	F16:  &f16,
	BF16: &bf16,
	E4M3: &e4m3,
	E5M2: &e5m2,
	Int8: &int8Cache,
	Int4: &int4Cache,

	Q8_0:   &q80,
	Q4_0:   &q40,
	Q4_1:   &q41,
	Q5_0:   &q50,
	Q5_1:   &q51,
	Q2_K:   &q2k,
	Q3_K:   &q3k,
	Q4_K:   &q4k,
	Q5_K:   &q5k,
	Q6_K:   &q6k,
	IQ4_NL: &iq4nl,
	IQ4_XS: &iq4xs,
	MXFP4:  &mxfp4,
}
