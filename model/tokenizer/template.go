package tokenizer

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"github.com/ardanlabs/jinja"
)

// The engine parses and runs by recursion, and Go cannot recover from a full stack.
const (
	maxTemplateBytes = 128 << 10
	maxMacroDepth    = 64
)

const (
	quoted  = `"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'`
	tagBody = `(?:` + quoted + `|[^"'])*?`
)

var (
	// tagPattern matches a raw block, whose text it captures, a comment, an expression or a statement.
	tagPattern = regexp.MustCompile(`(?s)\{%[-+]?\s*raw\s*(-?)%\}(.*?)\{%([-+]?)\s*endraw\s*[-+]?%\}` +
		`|\{#.*?#\}|\{\{` + tagBody + `\}\}|\{%` + tagBody + `%\}`)
	keywordPattern = regexp.MustCompile(`^\s*(\w*)`)
)

func compileTemplate(source string) (*jinja.Template, error) {
	if len(source) > maxTemplateBytes {
		return nil, fmt.Errorf("it has %d bytes, and the limit is %d", len(source), maxTemplateBytes)
	}
	// Jinja reads every kind of line end as \n, and drops the one that ends the file.
	source = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source)
	rewritten, err := rewriteTemplate(strings.TrimSuffix(source, "\n"))
	if err != nil {
		return nil, err
	}
	return jinja.Compile(rewritten)
}

// rewriteTemplate applies Jinja's whitespace rules with trim_blocks and lstrip_blocks, and turns
// the text between tags into string expressions. Left to itself, the engine trims text that lies
// beyond a neighboring tag. Line numbers stay as they are.
func rewriteTemplate(source string) (string, error) {
	var out strings.Builder
	var previous tag
	done := 0
	for _, match := range append(tagPattern.FindAllStringSubmatchIndex(source, -1), []int{len(source), len(source), -1}) {
		text, next := source[done:match[0]], newTag(source[match[0]:match[1]])
		for _, opener := range []string{"{{", "{%", "{#"} {
			if at := strings.Index(text, opener); at >= 0 {
				return "", fmt.Errorf("line %d: %s is not closed", 1+strings.Count(source[:done+at], "\n"), opener)
			}
		}
		writeText(&out, previous.trimAfter(next.trimBefore(text, done == 0)), text)
		if match[2] < 0 {
			next.write(&out)
		} else {
			raw := tag{kind: '%', left: source[match[6]:match[7]]}.trimBefore(source[match[4]:match[5]], false)
			writeText(&out, tag{right: source[match[2]:match[3]]}.trimAfter(raw), source[match[0]:match[1]])
		}
		previous, done = next, match[1]
	}
	return out.String(), nil
}

// writeText writes an expression that prints text and spans as many lines as the original.
func writeText(out *strings.Builder, text, original string) {
	if original != "" {
		escaped := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(text)
		out.WriteString(`{{ "` + escaped + `"` + strings.Repeat("\n", strings.Count(original, "\n")) + ` }}`)
	}
}

// tag is a Jinja tag. The zero value stands for the start or end of the template.
type tag struct {
	kind        byte   // '{', '%' or '#'
	left, right string // "-" strips all whitespace on that side, and "+" keeps it
	body        string
}

func newTag(source string) tag {
	if source == "" {
		return tag{}
	}
	t := tag{kind: source[1], body: source[2 : len(source)-2]}
	if strings.HasPrefix(t.body, "-") || strings.HasPrefix(t.body, "+") {
		t.left, t.body = t.body[:1], t.body[1:]
	}
	if last := len(t.body) - 1; strings.HasSuffix(t.body, "-") || t.isBlock() && strings.HasSuffix(t.body, "+") {
		t.body, t.right = t.body[:last], t.body[last:]
	}
	return t
}

func (t tag) isBlock() bool { return t.kind == '%' || t.kind == '#' }

func (t tag) trimBefore(text string, startsLine bool) string {
	if t.left == "-" {
		return strings.TrimRightFunc(text, unicode.IsSpace)
	}
	line := strings.LastIndexByte(text, '\n') + 1
	if t.left == "" && t.isBlock() && (line > 0 || startsLine) && strings.TrimSpace(text[line:]) == "" {
		return text[:line]
	}
	return text
}

func (t tag) trimAfter(text string) string {
	if t.right == "-" {
		return strings.TrimLeftFunc(text, unicode.IsSpace)
	}
	if t.right == "" && t.isBlock() {
		return strings.TrimPrefix(text, "\n")
	}
	return text
}

// write writes the tag without its whitespace marks. Macros report to macroGuard.
func (t tag) write(out *strings.Builder) {
	switch t.kind {
	case '#':
		writeText(out, "", t.body)
	case '{':
		out.WriteString("{{ " + t.body + " }}")
	case '%':
		keyword := keywordPattern.FindStringSubmatch(t.body)[1]
		if keyword == "endmacro" {
			out.WriteString("{{ " + macroGuardName + "(-1) }}")
		}
		out.WriteString("{% " + t.body + " %}")
		if keyword == "macro" {
			out.WriteString("{{ " + macroGuardName + "(1) }}")
		}
	}
}

const macroGuardName = "_macro_depth"

// macroGuard returns the function that stops one rendering's endless recursion.
func macroGuard() jinja.Value {
	var depth int64
	return jinja.NewCallable(macroGuardName, func(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
		if depth += args[0].AsInt(); depth > maxMacroDepth {
			return jinja.Undefined(), fmt.Errorf("macros nest more than %d deep", maxMacroDepth)
		}
		return jinja.NewString(""), nil
	})
}
