package abi

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/vkattn/vkattn/internal/codec"
)

// A codecFunction is one that each codec's include defines, after its own name
// and with the codec as a first parameter. glsl/codecs/floats.glsl explains them.
type codecFunction struct {
	result, name string
	parameters   []string // a type and a name each
}

var (
	cacheFunctions = []codecFunction{
		{"uvec4", "Encode", []string{"vec4 x"}},
		{"vec4", "Decode", []string{"uvec4 codes"}},
		{"Octet", "Widen", []string{"uvec4 words"}},
		{"float", "Gain", nil},
	}
	scaleFunction  = codecFunction{"vec2", "Scale", []string{"float amax"}}
	weightFunction = codecFunction{"Octet", "Weights", []string{"uint row", "uint octets", "uint octet"}}
)

// codecNumbers declares the numbers of the codecs of caches and tensors, and the widths
// of their codes. That is a macro, so that it can size a constant, and a table of two
// bits a codec, since a chain of tests at every use makes modules a third larger.
func codecNumbers() []string {
	var numbers strings.Builder
	var widths uint32
	for _, c := range codec.Where(codec.Codec.HoldsCache) {
		numbers.WriteString(constant("uint", glslName(c), uint8(c)))
		widths |= uint32(bits.TrailingZeros(uint(c.Bits()/4))) << (2 * c)
	}
	return []string{numbers.String(), fmt.Sprintf("#define CODE_BITS(CODEC) (4u << (%#xu >> 2u * (CODEC) & 3u))\n", widths)}
}

func cacheDispatch() []string {
	codecs := codec.Where(codec.Codec.HoldsCache)
	declarations := []string{includes("CACHE_CODECS", codecs)}
	var scaled uint32
	for _, c := range codec.Where(codec.Codec.Scaled) {
		scaled |= 1 << c
	}
	for _, f := range cacheFunctions {
		declarations = append(declarations, f.dispatch("cache", codecs))
	}
	return append(declarations, scaleFunction.dispatch("cache", codec.Where(codec.Codec.IsScaledFloat)),
		fmt.Sprintf("#define IS_SCALED(CODEC) ((%#xu >> (CODEC) & 1u) != 0)\n", scaled))
}

// weightDispatch also declares the numbers of the codecs that hold only weights.
func weightDispatch() []string {
	codecs := codec.Where(codec.Codec.HoldsWeights)
	var numbers strings.Builder
	for _, c := range codec.Where(codec.Codec.Quantized) {
		numbers.WriteString(constant("uint", glslName(c), uint8(c)))
	}
	return []string{numbers.String(), includes("WEIGHT_CODECS", codecs), weightFunction.dispatch("stored", codecs)}
}

func glslName(c codec.Codec) string { return strings.ToUpper(c.String()) }

// includeNames returns the includes of codecs, each once.
func includeNames(codecs []codec.Codec) (names []string) {
	for _, c := range codecs {
		if name := c.Definition().Include; !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// includes pulls in the codecs' includes, under a macro that tells them what for.
func includes(macro string, codecs []codec.Codec) string {
	text := "#define " + macro + "\n"
	for _, name := range includeNames(codecs) {
		text += fmt.Sprintf("#include \"codecs/%s.glsl\"\n", name)
	}
	return text + "#undef " + macro + "\n"
}

// dispatch defines the function PREFIX+name, which calls the codec's own. Codecs
// that share an include share a call, so that its code is in a module once.
func (f codecFunction) dispatch(prefix string, codecs []codec.Codec) string {
	parameters := append([]string{"uint codec"}, f.parameters...)
	var arguments, branches []string
	for _, parameter := range parameters {
		arguments = append(arguments, strings.Fields(parameter)[1])
	}
	names := includeNames(codecs)
	for i, include := range names {
		var tests []string
		for _, c := range codecs {
			if c.Definition().Include == include {
				tests = append(tests, "codec == "+glslName(c))
			}
		}
		branch := fmt.Sprintf("%s%s(%s)", include, f.name, strings.Join(arguments, ", "))
		if i < len(names)-1 {
			branch = strings.Join(tests, " || ") + " ? " + branch
		}
		branches = append(branches, branch)
	}
	return fmt.Sprintf("%s %s%s(%s) {\n    return %s;\n}\n",
		f.result, prefix, f.name, strings.Join(parameters, ", "), strings.Join(branches, "\n         : "))
}
