package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/bench"
	"github.com/vkattn/vkattn/internal/tuning"
)

var renew = flag.Bool("renew", false, "rewrite the last release's flags and JSON fields from this build")

// A surface is what scripts rely on: facts, each a word, about subjects such as "run --kv".
type surface map[string][]string

func (s surface) add(subject string, facts ...string) {
	facts = append(s[subject], facts...)
	slices.Sort(facts)
	s[subject] = slices.Compact(facts)
}

// keeps wants every fact in a file to hold still. New ones are welcome.
func (s surface) keeps(t *testing.T, path string) {
	if *renew {
		var text strings.Builder
		for _, subject := range slices.Sorted(maps.Keys(s)) {
			fmt.Fprintf(&text, "%s: %s\n", subject, strings.Join(s[subject], " "))
		}
		require.NoError(t, os.WriteFile(path, []byte(text.String()), 0o644))
	}
	released, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NotEmpty(t, released)
	for line := range strings.Lines(string(released)) {
		subject, facts, _ := strings.Cut(line, ": ")
		assert.Subset(t, s[subject], strings.Fields(facts), "%q is gone or has changed since the last release", subject)
	}
}

// probes are offered to every flag. Those that it accepts show its kind, its range and its choices.
var probes = strings.Fields(`-1 0 1 0.5 128 576 1024 4096 32768 1048576 268435456 1,2 1s a=1 true false
	f32 f16 bf16 e4m3 e5m2 hnd nhd hdn half interleaved paged reference`)

var (
	helpLine    = regexp.MustCompile(`(?m)^  (--?[\w-]+) (\S*) +(.*)$`) // the flag, its value's name and its usage
	helpDefault = regexp.MustCompile(`\(default: (\S+)\)$`)
)

func TestReleasedFlagsAreKept(t *testing.T) {
	found := surface{}
	for _, c := range commands() {
		for _, line := range helpLine.FindAllStringSubmatch(call(t, "help", c.name).stdout, -1) {
			name, value, usage := line[1], line[2], line[3]
			subject := c.name + " " + name
			// Flags are parsed in order, so --help is reached only after a good value.
			accepted := slices.DeleteFunc(slices.Clone(probes), func(probe string) bool {
				return call(t, c.name, name+"="+probe, "--help").code != exitOK
			})
			if len(accepted) == len(probes) {
				found.add(subject, "(any)")
			}
			if len(accepted) < len(probes) || !*renew {
				found.add(subject, accepted...)
			}
			if value == "" {
				found.add(subject, "(switch)")
			} else {
				found.add(subject, "(value)")
			}
			if match := helpDefault.FindStringSubmatch(usage); match != nil {
				found.add(subject, "(default:"+match[1]+")")
			}
		}
	}
	found.keeps(t, "testdata/released-flags.txt")
}

// addJSON notes the type of a decoded value and of everything in it.
func (s surface) addJSON(subject string, value any) {
	switch value := value.(type) {
	case map[string]any:
		s.add(subject, "object")
		for name, field := range value {
			if name == "options" { // its keys are whichever won
				field = emptied(field)
			}
			s.addJSON(subject+"."+name, field)
		}
	case []any:
		s.add(subject, "array")
		for _, element := range value {
			s.addJSON(subject+"[]", element)
		}
	case float64:
		s.add(subject, "number")
	case nil:
		s.add(subject, "null")
	default:
		s.add(subject, fmt.Sprintf("%T", value))
	}
}

func emptied(value any) any {
	if object, ok := value.(map[string]any); ok {
		clear(object)
	}
	return value
}

// shortCheck returns the JSON of a check that passes one case, fails one, warns, and times a tiny shape.
func shortCheck(t *testing.T) (value any) {
	good := checkCases()[6]
	good.Config.HeadDim = 8
	bad := checkCase{"impossible", good.Case}
	bad.Type = engine.I32
	tiny := bench.Shape{Name: "tiny", QHeads: 2, KVHeads: 2, HeadDim: 8, Type: engine.F16, Groups: []bench.Group{{Batch: 1, KVLen: 9, QLen: 1}}}
	c := checker{path: "portable", cases: []checkCase{good, bad}, shapes: []bench.Shape{tiny}}
	warned := func(ctx context.Context, inv *invocation) error {
		inv.warnOnce(errors.New("a warning"))
		return c.run(ctx, inv)
	}

	var output bytes.Buffer
	err := command{setup: func(*flag.FlagSet) action { return warned }}.run(t.Context(), []string{"--json"}, &output, io.Discard)
	require.ErrorContains(t, err, "checks failed")
	require.NoError(t, json.Unmarshal(output.Bytes(), &value))
	return value
}

// The shapes are those of the other tests, so that the driver compiles their pipelines once.
func TestReleasedJSONIsKept(t *testing.T) {
	t.Setenv(tuning.Variable, t.TempDir())
	model := tinyWithTokenizer(t)
	text := filepath.Join(model, "text.txt")
	require.NoError(t, os.WriteFile(text, []byte("abcd"), 0o600))

	pipeIn(t, "")
	found := surface{}
	found.addJSON("check", shortCheck(t))
	for _, args := range [][]string{
		{"version"},
		{"devices"},
		{"run", "../../testdata/smollm2_layer.safetensors"},
		{"bench", "--shapes", "decode-small", "--time", "0"},
		{"bench", "--batch", "2", "--q-heads", "2", "--head-dim", "8", "--kv-len", "70", "--shared-prefix", "64", "--time", "0"},
		{"tune", "--q-heads", "2", "--kv-heads", "1", "--head-dim", "8", "--kv-len", "64"},
		{"generate", "--model", model, "--kv", "f32", "--max-tokens", "2", "--prompt", "ab", "--logprobs", "1"},
		tinyChat(t, "--prompt", "hi"),
		{"perplexity", "--model", model, "--kv", "f32", "--text", text, "--against", "f32"},
	} {
		found.addJSON(args[0], callJSON[any](t, args...))
	}
	for _, c := range commands() {
		if *renew {
			require.Contains(t, found, c.name, "run the new command above")
		}
	}
	found.keeps(t, "testdata/released-json.txt")
}
