// Package template renders chat templates as transformers does: in Python's Jinja, sandboxed and
// immutable, with trim_blocks, lstrip_blocks and loop controls.
//
// The engine is github.com/ardanlabs/jinja. It runs the loops, conditions, scopes and macros, but
// its values do not behave as Python's: it adds text to a list, and prints None as nothing. Its one
// hook is the callable variable. So Compile rewrites each operator, lookup, filter and test as a
// call to such a hook, and the hooks give Python's result:
//
//	{{ 'U:' + m.content }}  becomes  {{ __print(__binary("+", __text0, __attribute(m, "content"))) }}
//
// The hooks also bound a rendering's time and memory. Inside the package,
// fail reports an error by a panic, which Compile and Render recover.
package template

import (
	"fmt"
	"maps"
	"time"

	"github.com/ardanlabs/jinja"
)

// The engine parses and runs by recursion, and Go cannot recover from a full stack.
const (
	maxSourceBytes = 128 << 10
	maxNesting     = 100 // of blocks, of brackets, of calls and of values
	maxCodeNesting = 500 // of a rewritten expression, where each operator adds a level
)

// A rendering has two budgets. Bytes bound its memory: they count all that it makes, freed or not.
// Steps bound the time that it spends on anything else, and grow with the square of the number of
// messages, since real templates search all messages for each one.
const (
	maxBytes     = 1 << 30
	maxTextBytes = 64 << 20
	itemBytes    = 64  // of an item of a list
	boxBytes     = 512 // of a dict, a tuple or a scope
	letterBytes  = 8   // that a filter or a method may make of one byte

	maxSteps     = 1 << 23 // a step is about one token of a tag
	pairSteps    = 256     // more, for each pair of messages
	bytesPerStep = 64      // of text that is only read
)

// Template is a compiled template. Goroutines may share it.
type Template struct {
	program            *jinja.Template
	constants          map[string]Value
	maxBytes, maxSteps int // of one rendering
}

// Compile checks a template's syntax and prepares it for Render.
func Compile(source string) (t *Template, err error) {
	w := &rewriter{constants: map[string]Value{}}
	defer catch(&err, &w.line)
	if len(source) > maxSourceBytes {
		fail("it has %d bytes, and the limit is %d", len(source), maxSourceBytes)
	}
	program, err := jinja.Compile(w.rewrite(source))
	if err != nil {
		return nil, err
	}
	return &Template{program: program, constants: w.constants, maxBytes: maxBytes, maxSteps: maxSteps}, nil
}

// Render runs the template, which cannot change vars. strftime_now formats the time now.
func (t *Template) Render(vars map[string]Value, now time.Time) (text string, err error) {
	r := &run{now: now, bytesLeft: t.maxBytes, stepsLeft: t.maxSteps, filters: filters, tests: tests}
	defer catch(&err, &r.line)
	if vars["messages"].IsList() {
		count := vars["messages"].AsList().Len()
		r.stepsLeft += count * count * pairSteps
	}
	scope := maps.Clone(t.constants)
	for name, function := range globals {
		scope[name] = r.callable(function)
	}
	for name, value := range vars {
		if !isReserved(name) {
			scope[engineName(name)] = value
		}
	}
	for name, hook := range hooks {
		scope[hookPrefix+name] = jinja.NewCallable(name, func(a []Value, _ map[string]Value) (Value, error) {
			return hook(r, a), nil
		})
	}
	scope[hookPrefix+"call"] = jinja.NewCallable("call", r.call)
	return t.program.RenderValues(scope)
}

// hooks are what rewritten code calls, by these names behind hookPrefix.
var hooks = map[string]func(r *run, a []Value) Value{
	// at starts each tag. It is false, so that "__at(line, tokens) or x" has the value of x.
	"at": func(r *run, a []Value) Value {
		r.line = int(a[0].AsInt())
		r.step(int(a[1].AsInt()))
		return jinja.NewBool(false)
	},
	"print": func(r *run, a []Value) Value {
		text := r.str(a[0])
		r.charge(len(text), letterBytes)
		return jinja.NewString(text)
	},
	"iterate": func(r *run, a []Value) Value { return jinja.NewList(r.iterate(a[0])) },
	"unpack":  func(r *run, a []Value) Value { return jinja.NewList(r.unpack(a[0], toInt(a[1]))) },
	"assign":  func(_ *run, a []Value) Value { return assign(a[0], a[1].AsString(), a[2]) },
	"macro":   func(r *run, a []Value) Value { return r.macro(a[0], a[1].AsString()) },
	"list": func(r *run, a []Value) Value {
		r.charge(1+len(a), itemBytes)
		return jinja.NewList(a)
	},
	"tuple": func(r *run, a []Value) Value {
		r.charge(1, boxBytes+len(a)*itemBytes)
		return tuple(a...)
	},
	"dict":      func(r *run, a []Value) Value { return r.dictOfPairs(jinja.NewList(a)) },
	"attribute": func(r *run, a []Value) Value { return r.attribute(a[0], a[1].AsString()) },
	"method":    func(r *run, a []Value) Value { return r.calledAttribute(a[0], a[1].AsString()) },
	"item":      func(r *run, a []Value) Value { return r.item(a[0], a[1]) },
	"slice":     func(r *run, a []Value) Value { return r.slice(a[0], a[1], a[2], a[3]) },
	"sign":      func(r *run, a []Value) Value { return r.binary("*", number(a[0]), a[1]) },
	"binary":    func(r *run, a []Value) Value { return r.binary(a[0].AsString(), a[1], a[2]) },
	"concat":    func(r *run, a []Value) Value { return jinja.NewString(r.join(a, "", r.str)) },
	"compare":   (*run).compareChain,
	"filter":    func(r *run, a []Value) Value { return r.filter(a[0].AsString(), a[1].AsList().Items, a[2].AsDict()) },
	"test":      func(r *run, a []Value) Value { return r.test(a[0].AsString(), a[1].AsList().Items, a[2].AsDict()) },
}

// run is the state of one rendering.
type run struct {
	now                  time.Time
	filters, tests       map[string]function // as fields, since filters that apply filters would be an initialization cycle
	line                 int                 // of the tag that runs
	bytesLeft, stepsLeft int
	calls                int // in progress
}

// charge counts bytes before they are made.
func (r *run) charge(count, each int) {
	if count <= 0 || each <= 0 {
		return
	}
	if count > r.bytesLeft/each {
		fail("it makes more data than the limit of %d MiB", maxBytes>>20)
	}
	r.bytesLeft -= count * each
}

func (r *run) step(count int) {
	r.stepsLeft -= count
	if r.stepsLeft < 0 {
		fail("it runs for more steps than the limit")
	}
}

// read counts the steps of scanning a text.
func (r *run) read(bytes int) { r.step(1 + bytes/bytesPerStep) }

// reserve counts text before it is made.
func (r *run) reserve(count, each int) {
	r.charge(count, each)
	checkSize(max(count, 0) * max(each, 0))
}

func checkSize(bytes int) {
	if bytes > maxTextBytes {
		fail("it makes a text above the limit of %d MiB", maxTextBytes>>20)
	}
}

func checkDepth(depth int, what string) {
	if depth > maxNesting {
		fail("%s nest more than %d deep", what, maxNesting)
	}
}

func fail(format string, args ...any) {
	panic(fmt.Errorf(format, args...))
}

// catch turns a panic, from fail or from the engine, into an error.
func catch(err *error, line *int) {
	failure := recover()
	switch {
	case failure == nil:
	case *line > 0:
		*err = fmt.Errorf("line %d: %v", *line, failure)
	default:
		*err = fmt.Errorf("%v", failure)
	}
}
