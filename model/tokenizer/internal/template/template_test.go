package template

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// recorded is a line of the file that tools/make_template_cases.py writes. The first has the inputs of all the others.
type recorded struct {
	Now                     time.Time
	Vars                    map[string]json.RawMessage
	Template, Prompt, Error string
}

func readCases(t testing.TB) (cases []recorded, vars map[string]Value, now time.Time) {
	t.Helper()
	data, err := os.ReadFile("testdata/cases.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &cases))
	vars = map[string]Value{}
	for name, raw := range cases[0].Vars {
		vars[name], err = ValueOf(raw)
		require.NoError(t, err)
	}
	return cases[1:], vars, cases[0].Now
}

// render has limits that a runaway template reaches in milliseconds.
func render(source string, vars map[string]Value, now time.Time) (string, error) {
	t, err := Compile(source)
	if err != nil {
		return "", err
	}
	t.maxBytes, t.maxSteps = 8<<20, 1<<16
	return t.Render(vars, now)
}

func TestMatchesTransformers(t *testing.T) {
	cases, vars, now := readCases(t)
	for _, c := range cases {
		t.Run("", func(t *testing.T) {
			prompt, err := render(c.Template, vars, now)
			if c.Error != "" {
				require.Error(t, err, c.Template)
				require.NotContains(t, err.Error(), "runtime error", c.Template)
				return
			}
			require.NoError(t, err, c.Template)
			require.Equal(t, c.Prompt, prompt, c.Template)
		})
	}
}

func TestErrorsNameTheLineAndCause(t *testing.T) {
	for source, message := range map[string]string{
		"{# a\nb #}\n{{ 'U:' + [] }}":                           "line 3: cannot apply + to str and list",
		"{% macro f() %}\n{{ a.b }}\n{% endmacro %}\n{{ f() }}": "line 2: cannot read b of an undefined value",
		"{% macro f() %}\na\n{% endmacro %}\n{{ f() + 1 }}":     "line 4: cannot apply +",
		"\n{% for a in b %}\n":                                  "line 2: the for block is not closed",
		"{{ __print }}":                                         "reserved",
		"{{ [].append(1) }}":                                    "append would change a list",
		"{{ 2 ** 64 }}":                                         "beyond 64 bits",
		"{{ [1]|select }}":                                      "cannot print a generator",
		"{{ 'a'|wordwrap }}":                                    "wordwrap is unknown or not supported",
		"{{ f(*a) }}":                                           "not supported",
		"{% for a in b recursive %}{% endfor %}":                "not supported",
		"{% for a in b %}{{ loop.depth }}{% endfor %}":          "not supported",
		"{% macro f() %}{{ varargs }}{% endmacro %}":            "not supported",
		"{% include 'testdata/cases.json' ignore missing %}":    "include is not supported",
	} {
		_, err := render(source, nil, time.Time{})
		require.ErrorContains(t, err, message, source)
	}
}

func TestRunawayTemplatesStop(t *testing.T) {
	// grown repeats an assignment to s.x, and then prints an expression.
	grown := func(start, step, times, use string) string {
		return "{% set s = namespace(x=" + start + ") %}{% for i in range(" + times + ") %}{% set s.x = " + step + " %}{% endfor %}{{ " + use + " }}"
	}
	const work, huge = "than the limit", "999999999999999999"
	for source, message := range map[string]string{
		"{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}":                    work,
		"{% macro f(n) %}{% if n %}{% set a = f(n - 1) + f(n - 1) %}{% endif %}{% endmacro %}{{ f(60) }}": work,
		"{% for a in range(9999) %}" + strings.Repeat("x", 9999) + "{% endfor %}":                         work,
		grown("'a'", "s.x + s.x", "60", "1"):                                                              work,
		grown("'a'", "s.x ~ s.x", "60", "1"):                                                              work,
		grown("'aa'", "s.x.replace('a', s.x)", "60", "1"):                                                 work,
		grown("'%s%s'", "s.x|tojson", "60", "1"):                                                          work,
		grown("[1]", "s.x + s.x", "60", "1"):                                                              work,
		grown("1", "[s.x, s.x]", "60", "s.x"):                                                             work,
		grown("1", "[s.x, s.x]", "60", "s.x|tojson"):                                                      work,
		grown("1", "[s.x, s.x]", "60", "s.x == s.x"):                                                      work,
		grown("1", "[s.x]", "999", "s.x"):                                                                 "values nest",
		grown("1", "s", "1", "s"):                                                                         "values nest",
		"{{ 'a' * " + huge + " }}":                                                                        work,
		"{{ [1] * " + huge + " }}":                                                                        work,
		"{{ 'a'.center(" + huge + ") }}":                                                                  work,
		"{{ '%" + huge + "9s' % 1 }}":                                                                     work,
		"{{ '%." + huge + "f' % 1 }}":                                                                     "precision",
		"{{ [1]|tojson(indent=" + huge + ") }}":                                                           work,
		"{{ [1]|batch(" + huge + ", 0) }}":                                                                work,
		"{{ 9 ** " + huge + " }}":                                                                         "beyond 64 bits",
		"{% macro f(a=f()) %}{% endmacro %}{{ f() }}":                                                     "macros nest",
		"{% macro f() %}{% call f() %}{{ caller() }}{% endcall %}{% endmacro %}{{ f() }}":                 "macros nest",
		"{{ " + strings.Repeat("(", 60_000) + " }}":                                                       "brackets nest",
		"{{ 1" + strings.Repeat("+1", 60_000) + " }}":                                                     "expression nests",
		"{{ " + strings.Repeat("-", 120_000) + "1 }}":                                                     "expression nests",
		strings.Repeat("{% if 1 %}", 10_000):                                                              "blocks nest",
	} {
		_, err := render(source, nil, time.Time{})
		require.ErrorContains(t, err, message, "%.200s", source)
	}
}

func TestStepsGrowWithTheConversation(t *testing.T) {
	const search = "{% for m in messages %}{% for n in messages if n.role == m.content %}{% endfor %}{% endfor %}"
	messages := Messages(slices.Repeat([]Turn{{"user", "Hello"}}, 120))
	_, err := render(search, map[string]Value{"messages": messages}, time.Time{})
	require.NoError(t, err)
	_, err = render(strings.ReplaceAll(search, "messages", "others"), map[string]Value{"others": messages}, time.Time{})
	require.ErrorContains(t, err, "more steps")
}

func TestTextStaysText(t *testing.T) {
	template, err := Compile("{{ text }}|{{ (text ~ '')[:] + '' }}|{{ {text: [text]}|tojson(ensure_ascii=ascii, indent=indent) }}")
	require.NoError(t, err)
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.OneOf(rapid.String(), rapid.StringMatching(`[{}%#"'\\\n a-]*`)).Draw(t, "text")
		vars := map[string]Value{}
		for name, v := range map[string]any{"text": text, "ascii": rapid.Bool().Draw(t, "ascii"), "indent": rapid.Ptr(rapid.IntRange(0, 4), true).Draw(t, "indent")} {
			vars[name], err = ValueOf(v)
			require.NoError(t, err)
		}
		prompt, err := template.Render(vars, time.Time{})
		require.NoError(t, err)
		written, found := strings.CutPrefix(prompt, text+"|"+text+"|")
		require.True(t, found, prompt)
		var read map[string][]string
		require.NoError(t, json.Unmarshal([]byte(written), &read))
		require.Equal(t, map[string][]string{text: {text}}, read)
	})
}

func TestGoroutinesShareTemplatesAndValues(t *testing.T) {
	cases, vars, now := readCases(t)
	for _, c := range cases {
		if c.Error != "" {
			continue
		}
		template, err := Compile(c.Template)
		require.NoError(t, err)
		var group sync.WaitGroup
		for range 3 {
			group.Go(func() {
				prompt, err := template.Render(vars, now)
				assert.NoError(t, err)
				assert.Equal(t, c.Prompt, prompt)
			})
		}
		group.Wait()
	}
}

func FuzzRender(f *testing.F) {
	cases, vars, now := readCases(f)
	for _, c := range cases {
		f.Add(c.Template)
	}
	f.Fuzz(func(t *testing.T, source string) {
		_, err := render(source, vars, now)
		if err != nil && !strings.Contains(source, "raise_exception") {
			require.NotContains(t, err.Error(), "runtime error")
			require.NotContains(t, err.Error(), "interface conversion")
			require.NotRegexp(t, "^jinja (scan|parse)", err.Error(), "the engine refuses the rewritten source")
		}
	})
}
