package codec

// A Pair is the codecs of a layer's keys and of its values.
type Pair struct {
	Keys   Codec `glsl:"KEY_CODEC"`
	Values Codec `glsl:"VALUE_CODEC"`
}

// Both returns the pair that holds keys and values alike.
func Both(c Codec) Pair { return Pair{c, c} }

// PairOf returns the pair of a cache's engine.DType. The low four bits of that are the
// keys' codec, and the high ones that of the values, or zero if it is the same.
func PairOf[DType ~uint8](t DType) Pair {
	if t < 16 {
		return Both(Codec(t))
	}
	return Pair{Codec(t % 16), Codec(t / 16)}
}

// Number is the reverse of PairOf, for a pair that holds a cache. Saved sequences hold it.
func (p Pair) Number() uint8 {
	if p.Keys == p.Values {
		return uint8(p.Keys)
	}
	return uint8(p.Keys + 16*p.Values)
}

// String returns the name of both codecs, or the two with a slash between them.
func (p Pair) String() string {
	if p.Keys == p.Values {
		return p.Keys.String()
	}
	return p.Keys.String() + "/" + p.Values.String()
}

// All reports whether both codecs pass a test, such as [Codec.HoldsCache].
func (p Pair) All(test func(Codec) bool) bool { return test(p.Keys) && test(p.Values) }

// Any reports whether either codec passes a test.
func (p Pair) Any(test func(Codec) bool) bool { return test(p.Keys) || test(p.Values) }

// Bits returns the size of the codes of a key and a value.
func (p Pair) Bits(keyDim, valueDim int) int { return keyDim*p.Keys.Bits() + valueDim*p.Values.Bits() }
