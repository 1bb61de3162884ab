package template

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"
)

// Each method in this file reads one level of Jinja's grammar from the tag's tokens, loosest first,
// and returns code for the engine. That code is always one operand: a name, a call or in brackets.

// hookPrefix starts the names that rewritten code keeps for itself.
const hookPrefix = "__"

func isReserved(name string) bool { return strings.HasPrefix(name, hookPrefix) }

// engineName spells a variable for the engine, which reads only ASCII, and reads null as none.
func engineName(name string) string {
	if name == "null" || name == "recursive" || !isASCII(name) {
		return fmt.Sprintf("%sname%x", hookPrefix, name)
	}
	return name
}

func quote(word string) string { return `"` + word + `"` }

func hook(name string, args ...any) string {
	texts := make([]string, len(args))
	for i, arg := range args {
		texts[i] = fmt.Sprint(arg)
	}
	return hookPrefix + name + group(strings.Join(texts, ", "))
}

// group puts code in parentheses. Code holds no text of the user's, so its brackets can be counted.
func group(code string) string {
	depth := 0
	for _, c := range []byte(code) {
		switch c {
		case '(', '[', '{':
			depth++
		case ')', ']', '}':
			depth--
		}
		if depth > maxCodeNesting {
			fail("an expression nests more than %d deep", maxCodeNesting)
		}
	}
	return "(" + code + ")"
}

// peek returns the next token, or "" at the end of the tag.
func (w *rewriter) peek() string {
	if len(w.tokens) == 0 {
		return ""
	}
	return w.tokens[0]
}

func (w *rewriter) next() string {
	if len(w.tokens) == 0 {
		fail("the tag ends too soon")
	}
	token := w.tokens[0]
	w.tokens = w.tokens[1:]
	return token
}

// accept consumes the tokens if all of them come next.
func (w *rewriter) accept(tokens ...string) bool {
	if len(w.tokens) < len(tokens) || !slices.Equal(w.tokens[:len(tokens)], tokens) {
		return false
	}
	w.tokens = w.tokens[len(tokens):]
	return true
}

func (w *rewriter) expect(token string) {
	got := w.next()
	if got != token {
		fail("expected %s, not %s", token, got)
	}
}

func isName(token string) bool {
	first, _ := utf8.DecodeRuneInString(token)
	return first == '_' || unicode.IsLetter(first)
}

func isNumeral(token string) bool { return token != "" && '0' <= token[0] && token[0] <= '9' }
func isQuoted(token string) bool  { return token != "" && (token[0] == '"' || token[0] == '\'') }

func (w *rewriter) name() string {
	name := w.next()
	if !isName(name) {
		fail("expected a name, not %s", name)
	}
	return name
}

func (w *rewriter) variable() string {
	name := w.name()
	inside := func(keyword string) bool {
		return slices.ContainsFunc(w.blocks, func(b *block) bool { return b.keyword == keyword })
	}
	switch {
	case isReserved(name):
		fail("the name %s is reserved", name)
	case slices.Contains([]string{"and", "or", "not", "if", "else", "in", "is"}, name):
		fail("unexpected %s", name)
	case (name == "varargs" || name == "kwargs") && inside("macro"):
		fail("a macro's %s are not supported", name)
	case name == "loop":
		for _, b := range slices.Backward(w.blocks) {
			if b.keyword == "for" {
				b.usesLoopInfo = true
				break
			}
		}
		return cmp.Or(w.loopAlias, name)
	}
	return engineName(name)
}

// list reads items between commas, and then the closer. The closer "" is the end of the tag.
func (w *rewriter) list(closer string, item func()) {
	for w.peek() != closer {
		item()
		if !w.accept(",") {
			break
		}
	}
	if closer != "" {
		w.expect(closer)
	}
}

// tuple reads an item, or several between commas.
func (w *rewriter) tuple(item func() string) string {
	first := item()
	if w.peek() != "," {
		return first
	}
	items := []any{first}
	for w.accept(",") && w.peek() != "" && w.peek() != ")" {
		items = append(items, item())
	}
	return hook("tuple", items...)
}

func (w *rewriter) expression() string {
	code := w.or()
	for w.accept("if") {
		code += " if " + w.or()
		if w.accept("else") {
			code += " else " + w.expression()
		}
		code = group(code)
	}
	return code
}

func (w *rewriter) or() string  { return w.logic("or", w.and) }
func (w *rewriter) and() string { return w.logic("and", w.not) }

func (w *rewriter) logic(operator string, operand func() string) string {
	code := operand()
	for w.accept(operator) {
		code = group(code + " " + operator + " " + operand())
	}
	return code
}

func (w *rewriter) not() string {
	if w.accept("not") {
		return group("not " + w.not())
	}
	return w.comparison()
}

func (w *rewriter) comparison() string {
	chain := []any{w.sum()}
	for {
		switch {
		case slices.Contains([]string{"==", "!=", "<", "<=", ">", ">=", "in"}, w.peek()):
			chain = append(chain, quote(w.next()), w.sum())
		case w.accept("not", "in"):
			chain = append(chain, quote("not in"), w.sum())
		case len(chain) == 1:
			return chain[0].(string)
		default:
			return hook("compare", chain...)
		}
	}
}

func (w *rewriter) sum() string     { return w.arithmetic(w.concat, "+", "-") }
func (w *rewriter) product() string { return w.arithmetic(w.power, "*", "/", "//", "%") }
func (w *rewriter) power() string   { return w.arithmetic(w.filtered, "**") }

func (w *rewriter) arithmetic(operand func() string, operators ...string) string {
	code := operand()
	for slices.Contains(operators, w.peek()) {
		code = hook("binary", quote(w.next()), code, operand())
	}
	return code
}

func (w *rewriter) concat() string {
	parts := []any{w.product()}
	for w.accept("~") {
		parts = append(parts, w.product())
	}
	if len(parts) == 1 {
		return parts[0].(string)
	}
	return hook("concat", parts...)
}

func (w *rewriter) filtered() string {
	code := w.signed()
	for {
		switch {
		case w.accept("|"):
			code = w.filter(code)
		case w.accept("is", "not"):
			code = group("not " + w.test(code))
		case w.accept("is"):
			code = w.test(code)
		default:
			return code
		}
	}
}

func (w *rewriter) filter(subject string) string {
	return hook("filter", quote(w.name()), w.arguments(subject))
}

func (w *rewriter) test(subject string) string {
	name := quote(w.name())
	// One argument may stand without parentheses: "n is divisibleby 3".
	token := w.peek()
	isOperand := isName(token) || isNumeral(token) || isQuoted(token) || token == "[" || token == "{"
	if isOperand && !slices.Contains([]string{"and", "or", "else"}, token) {
		return hook("test", name, "["+subject+", "+w.postfix()+"]", "{}")
	}
	return hook("test", name, w.arguments(subject))
}

// arguments reads the arguments in parentheses, if there are any. It returns two operands: a list
// of those by position, and a dict of those by name, which keeps their order.
func (w *rewriter) arguments(positional ...string) string {
	var named []string
	if w.accept("(") {
		w.list(")", func() {
			switch {
			case w.peek() == "*" || w.peek() == "**":
				fail("unpacking arguments with %s is not supported", w.peek())
			case len(w.tokens) > 1 && w.tokens[1] == "=":
				name := quote(w.name())
				w.expect("=")
				named = append(named, name+": "+w.expression())
			default:
				positional = append(positional, w.expression())
			}
		})
	}
	return "[" + strings.Join(positional, ", ") + "], {" + strings.Join(named, ", ") + "}"
}

func (w *rewriter) signed() string {
	switch {
	case w.accept("-"):
		return hook("sign", w.signed(), -1)
	case w.accept("+"):
		return hook("sign", w.signed(), 1)
	}
	return w.postfix()
}

func (w *rewriter) postfix() string {
	code := w.atom()
	for {
		switch {
		case w.peek() == "(":
			code = hook("call", code, w.arguments())
		case w.accept("["):
			code = w.subscript(code)
		case !w.accept("."):
			return code
		case isNumeral(w.peek()):
			code = hook("item", code, w.atom())
		case len(w.tokens) > 1 && w.tokens[1] == "(":
			code = hook("method", code, quote(w.name()))
		case code == "loop" && slices.Contains([]string{"depth", "depth0"}, w.peek()):
			fail("loop.%s is not supported", w.peek())
		default:
			code = hook("attribute", code, quote(w.name()))
		}
	}
}

func (w *rewriter) subscript(subject string) string {
	bounds := []any{"none", "none", "none"}
	colons := 0
	for ; ; colons++ {
		if w.peek() != ":" && w.peek() != "]" {
			bounds[colons] = w.expression()
		}
		if colons == 2 || !w.accept(":") {
			break
		}
	}
	w.expect("]")
	if colons == 0 {
		return hook("item", subject, bounds[0])
	}
	return hook("slice", subject, bounds[0], bounds[1], bounds[2])
}

func (w *rewriter) atom() string {
	switch token := w.peek(); {
	case slices.Contains([]string{"true", "false", "none", "True", "False", "None"}, token):
		return strings.ToLower(w.next())
	case isName(token):
		return w.variable()
	case isNumeral(token):
		return w.constant(numeral(w.next()))
	case isQuoted(token):
		var text strings.Builder
		for isQuoted(w.peek()) {
			text.WriteString(unquote(w.next()))
		}
		return w.constant(jinja.NewString(text.String()))
	case w.accept("(", ")"):
		return hook("tuple")
	case w.accept("("):
		code := w.tuple(w.expression)
		w.expect(")")
		return code
	case w.accept("["):
		var items []any
		w.list("]", func() { items = append(items, w.expression()) })
		return hook("list", items...)
	case w.accept("{"):
		var pairs []any
		w.list("}", func() {
			key := w.expression()
			w.expect(":")
			pairs = append(pairs, "["+key+", "+w.expression()+"]")
		})
		return hook("dict", pairs...)
	}
	fail("unexpected %s", w.next())
	return ""
}

func numeral(token string) Value {
	n, err := strconv.ParseInt(token, 0, 64)
	if err == nil {
		return jinja.NewInt(n)
	}
	x, err := strconv.ParseFloat(token, 64)
	if err != nil || !strings.ContainsAny(token, ".eE") {
		fail("%s is not a number of 64 bits", token)
	}
	return jinja.NewFloat(x)
}

var escapePattern = regexp.MustCompile(`(?s)\\(?:[0-7]{1,3}|x[[:xdigit:]]{2}|u[[:xdigit:]]{4}|U[[:xdigit:]]{8}|.)`)

// unquote reads a string with Python's escapes, where an unknown one keeps its backslash.
func unquote(token string) string {
	return escapePattern.ReplaceAllStringFunc(token[1:len(token)-1], func(escape string) string {
		digits, base := escape[2:], 16
		switch kind := escape[1]; {
		case kind == '\n':
			return ""
		case strings.IndexByte(`\'"abfnrtv`, kind) >= 0:
			return string("\\'\"\a\b\f\n\r\t\v"[strings.IndexByte(`\'"abfnrtv`, kind)])
		case '0' <= kind && kind <= '7':
			digits, base = escape[1:], 8
		case strings.IndexByte("xuUN", kind) < 0:
			return escape
		}
		code, err := strconv.ParseInt(digits, base, 32)
		if err != nil || !utf8.ValidRune(rune(code)) {
			fail("cannot read the escape %s", escape)
		}
		return string(rune(code))
	})
}
