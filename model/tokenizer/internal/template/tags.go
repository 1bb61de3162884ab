package template

import (
	"regexp"
	"strings"
)

var (
	openerPattern = regexp.MustCompile(`\{([{%#])([-+]?)`)
	closerPattern = map[string]*regexp.Regexp{
		"{": regexp.MustCompile(`^(-?)\}\}`),
		"%": regexp.MustCompile(`^([-+]?)%\}`),
		"#": regexp.MustCompile(`([-+]?)#\}`),
	}
	rawPattern = regexp.MustCompile(`(?s)^\s*raw\s*(-?)%\}(.*?)\{%([-+]?)\s*endraw\s*([-+]?)%\}`)

	// tokenPattern matches a string, a number, a name or an operator.
	tokenPattern = regexp.MustCompile(`(?s)^(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'` +
		`|0[xXoObB][\da-fA-F_]+|\d[\d_]*(?:\.\d[\d_]*)?(?:[eE][-+]?\d+)?|[\pL_][\pL\d_]*` +
		`|\*\*|//|[=!<>]=|[-+*/%~<>=.,:|()\[\]{}])`)
	indexPattern = regexp.MustCompile(`^\d+`)
)

// rewrite returns the source for the engine. It applies Jinja's whitespace rules itself, because the
// engine trims text that lies beyond a neighboring tag.
func (w *rewriter) rewrite(source string) string {
	// Jinja reads every kind of line end as \n, and drops the one that ends the file.
	source = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source)
	source = strings.TrimSuffix(source, "\n")

	var previous tag
	w.line = 1
	for {
		opener := openerPattern.FindStringSubmatchIndex(source)
		if opener == nil {
			w.text(previous.trimAfter(source))
			return w.finish()
		}
		text := source[:opener[0]]
		next := tag{kind: source[opener[2]:opener[3]], left: source[opener[4]:opener[5]]}
		w.text(previous.trimAfter(next.trimBefore(text, previous.kind == "")))
		w.line += strings.Count(text, "\n")

		body := source[opener[1]:]
		source = w.tag(&next, body)
		w.line += strings.Count(body[:len(body)-len(source)], "\n")
		previous = next
	}
}

// tag rewrites the tag whose opener precedes source, sets t.right, and returns what follows the tag.
func (w *rewriter) tag(t *tag, source string) string {
	if t.kind == "#" {
		closer := closerPattern["#"].FindStringSubmatchIndex(source)
		if closer == nil {
			fail("{# is not closed")
		}
		t.right = source[closer[2]:closer[3]]
		return source[closer[1]:]
	}
	raw := rawPattern.FindStringSubmatch(source)
	if t.kind == "%" && raw != nil {
		text := tag{kind: "%", left: raw[3]}.trimBefore(raw[2], false)
		w.text(tag{right: raw[1]}.trimAfter(text))
		t.right = raw[4]
		return source[len(raw[0]):]
	}

	source = w.scan(t, source)
	w.at = hook("at", w.line, len(w.tokens))
	if t.kind == "{" {
		w.print(w.tuple(w.expression))
	} else {
		w.statement()
	}
	if len(w.tokens) > 0 {
		fail("unexpected %s", w.peek())
	}
	return source
}

// scan reads a tag's tokens, up to the first closer outside all brackets.
func (w *rewriter) scan(t *tag, source string) string {
	depth := 0
	for {
		source = strings.TrimLeftFunc(source, isSpace)
		closer := closerPattern[t.kind].FindStringSubmatch(source)
		if closer != nil && depth <= 0 {
			t.right = closer[1]
			return source[len(closer[0]):]
		}
		token := tokenPattern.FindString(source)
		if count := len(w.tokens); count > 0 && w.tokens[count-1] == "." && isNumeral(token) {
			token = indexPattern.FindString(token) // x.0.1 has two indexes and no fraction
		}
		switch {
		case source == "":
			fail("{%s is not closed", t.kind)
		case token == "":
			fail("unexpected %.1q", source)
		case token == "(" || token == "[" || token == "{":
			depth++
			checkDepth(depth, "brackets")
		case token == ")" || token == "]" || token == "}":
			depth--
		}
		w.tokens = append(w.tokens, token)
		source = source[len(token):]
	}
}

// tag is the outside of a Jinja tag. The zero value stands for the start of the template.
type tag struct {
	kind        string // "{", "%" or "#"
	left, right string // "-" strips all whitespace on that side, and "+" keeps it
}

func (t tag) isBlock() bool { return t.kind == "%" || t.kind == "#" }

func (t tag) trimBefore(text string, startsLine bool) string {
	if t.left == "-" {
		return strings.TrimRightFunc(text, isSpace)
	}
	line := strings.LastIndexByte(text, '\n') + 1
	if t.left == "" && t.isBlock() && (line > 0 || startsLine) && strings.TrimFunc(text[line:], isSpace) == "" {
		return text[:line]
	}
	return text
}

func (t tag) trimAfter(text string) string {
	if t.right == "-" {
		return strings.TrimLeftFunc(text, isSpace)
	}
	if t.right == "" && t.isBlock() {
		return strings.TrimPrefix(text, "\n")
	}
	return text
}
