package abi

// Settings say how the token of one row of logits is chosen.
type Settings struct {
	// Scale is log2(e) over the temperature, or 0 to take the largest logit.
	Scale float32
	// Ranked is 1 if tokens share out the Point likeliest first, and 0 if by id.
	Ranked uint32
	Point  uint32 // a random number, in units of 2^-32
	TopK   uint32 // or 0
	TopP   float32
	// Likely is how far below the largest logit min-p still keeps one.
	Likely float32
	// Tokens that are less probable than Negligible cannot change the draw.
	Negligible float32

	// Target is the token whose log-probability is reported, or -1 for the chosen one.
	Target       int32
	Alternatives uint32

	Repetition, Presence, Frequency float32
	// These are where the row's lists start, each at the end of the one before:
	// two of tokens, pairs of a token and its bias, and a bit for each allowed token.
	Given, Generated, Biases, Mask, End uint32
	Masked                              uint32 // 0 allows all tokens
}

// A Summary describes a slice of a row of logits, or all of it.
type Summary struct {
	Peak  float32 // the largest logit
	Token int32   // the first that has it, or Damaged
	Total float32 // of the weights, where the peak weighs 1
	Reach float32 // of a whole row: how far below the peak a logit can matter to the draw
}

// What a row gets in place of a token.
const (
	Damaged = -1 // a logit is not finite
	NoToken = -2 // all are banned
)

const (
	// LogitSlice is how many logits one Summary covers, and one workgroup adjusts.
	LogitSlice = 1024
	// Bins is the size of a histogram of logits.
	Bins = 1024
	// TallyWords is the size of a row's tally: see glsl/model/bins.glsl.
	TallyWords = 3*Bins + 1
	// MaxAlternatives bounds Settings.Alternatives.
	MaxAlternatives = 32
)

func samplingDeclarations() []string {
	return []string{
		structure[Settings](),
		structure[Summary](),
		constant("int", "DAMAGED", Damaged) +
			constant("int", "NO_TOKEN", NoToken) +
			constant("uint", "SLICE", LogitSlice) +
			constant("uint", "BINS", Bins) +
			constant("uint", "TALLY_WORDS", TallyWords) +
			constant("uint", "MAX_ALTERNATIVES", MaxAlternatives),
	}
}
