package tokenizer

// A wordRule is what the name of a pre-tokenizer stands for. A GGUF file has only the name.
type wordRule struct {
	expressions []string // each cuts the words of the one before
	wholeWords  bool     // a word that is a token is not merged anew
	startsText  bool     // a text starts with bos_token, unless the file says otherwise
}

// The parts of the expressions that followed GPT-2's.
const (
	contraction = `(?i:'(?:[stmd]|re|ve|ll))`
	leading     = `[^\r\n\p{L}\p{N}]?`
	upper       = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`
	lower       = `[\p{Ll}\p{Lm}\p{Lo}\p{M}]`
	symbols     = ` ?[^\s\p{L}\p{N}]+`
	spaces      = `\s*[\r\n]+|\s+(?!\S)|\s+`
	oneDigit    = `\p{N}`
	threeDigits = `\p{N}{1,3}`
)

func letterWords(digits string) []string {
	return []string{contraction + `|` + leading + `\p{L}+|` + digits + `|` + symbols + `[\r\n]*|` + spaces}
}

// casedWords start a new word at a capital.
func casedWords(ending, digits string) []string {
	words := leading + upper + `*` + lower + `+` + ending + `|` + leading + upper + `+` + lower + `*` + ending
	return []string{words + `|` + digits + `|` + symbols + `[\r\n/]*|` + spaces}
}

// markedWords count combining marks as letters.
const markedWords = contraction + `|` + leading + `[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|` + spaces

var wordRules = func() map[string]wordRule {
	rules := map[string]wordRule{}
	add := func(rule wordRule, names ...string) {
		for _, name := range names {
			rules[name] = rule
		}
	}
	add(wordRule{expressions: []string{gpt2Words}}, "gpt-2", "phi-2", "mpt", "olmo", "mellum", "trillion", "granite-docling")
	add(wordRule{expressions: []string{oneDigit, gpt2Words}}, "smollm", "starcoder", "refact", "command-r", "minerva-7b")
	add(wordRule{expressions: letterWords(threeDigits), wholeWords: true, startsText: true}, "llama-bpe", "llama3", "llama-v3", "falcon3")
	add(wordRule{expressions: letterWords(threeDigits)}, "dbrx", "smaug-bpe")
	add(wordRule{expressions: letterWords(oneDigit)}, "qwen2", "deepseek-r1-qwen", "stablelm2", "megrez")
	add(wordRule{expressions: []string{markedWords}}, "qwen35")
	add(wordRule{expressions: casedWords("", oneDigit), wholeWords: true, startsText: true}, "tekken", "pixtral")
	add(wordRule{expressions: casedWords(contraction+"?", threeDigits)}, "gpt-4o", "llama4")
	add(wordRule{expressions: []string{`[\r\n]`, `\s?\p{L}+`, `\s?\p{P}+`, `[\u0800-\u9FA5\uAC00-\uD7FF]+`, oneDigit}}, "deepseek-coder")
	return rules
}()
