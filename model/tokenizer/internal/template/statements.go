package template

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// rewriter turns a template into source for the engine.
type rewriter struct {
	out       []string
	constants map[string]Value // the template's texts, which so escape the engine's reading of strings
	blocks    []*block         // that are open, outermost first
	temps     int
	loopAlias string // what "loop" is rewritten as, if anything

	line   int      // of the current tag
	tokens []string // what is left of it
	at     string   // the code that reports it to the "at" hook
}

// block is an open statement, such as "for".
type block struct {
	keyword string
	line    int
	end     func() // writes what closes it
	hasElse bool

	// Jinja starts each turn of a loop afresh and keeps a block's variables inside it. The engine
	// does neither, so the block saves the names that it assigns and restores them.
	assigned     []string
	save, reset  int  // places in out; reset is for loops
	usesLoopInfo bool // its body reads "loop"
}

func (w *rewriter) emit(format string, args ...any) {
	w.out = append(w.out, fmt.Sprintf(format, args...))
}

// placeholder reserves a place in the output for code that is known only later.
func (w *rewriter) placeholder() int {
	w.out = append(w.out, "")
	return len(w.out) - 1
}

func (w *rewriter) temp(purpose string) string {
	w.temps++
	return fmt.Sprint(hookPrefix, purpose, w.temps)
}

func (w *rewriter) constant(value Value) string {
	name := w.temp("text")
	w.constants[name] = value
	return name
}

// counted makes code report its tag before it runs.
func (w *rewriter) counted(code string) string { return w.at + " or " + code }

func (w *rewriter) print(code string) { w.emit("{{ %s }}", w.counted(hook("print", code))) }

func (w *rewriter) text(text string) {
	if text != "" {
		w.at = hook("at", w.line, 1)
		w.print(w.constant(jinja.NewString(text)))
	}
}

func (w *rewriter) finish() string {
	if len(w.blocks) > 0 {
		w.line = w.top().line
		fail("the %s block is not closed", w.top().keyword)
	}
	return strings.Join(w.out, "")
}

func (w *rewriter) top() *block {
	if len(w.blocks) == 0 {
		return &block{}
	}
	return w.blocks[len(w.blocks)-1]
}

func (w *rewriter) open(keyword string) *block {
	b := &block{keyword: keyword, line: w.line, save: w.placeholder(), end: func() {}}
	w.blocks = append(w.blocks, b)
	checkDepth(len(w.blocks), "blocks")
	return b
}

// restore writes the code that saves b's variables, and returns the code that restores them.
func (w *rewriter) restore(b *block) string {
	var save, restore strings.Builder
	slices.Sort(b.assigned)
	for _, name := range slices.Compact(b.assigned) {
		saved := w.temp("saved")
		fmt.Fprintf(&save, "{%% set %s = %s %%}", saved, name)
		fmt.Fprintf(&restore, "{%% set %s = %s %%}", name, saved)
	}
	count := "{{ " + hook("at", b.line, len(b.assigned)) + ` or "" }}`
	w.out[b.save] = count + save.String()
	return count + restore.String()
}

func (w *rewriter) statement() {
	keyword := w.next()
	switch keyword {
	case "if":
		w.open(keyword).end = func() { w.emit("{%% endif %%}") }
		w.emit("{%% if %s %%}", w.counted(w.tuple(w.or)))
	case "elif", "else":
		w.branch(keyword)
	case "for":
		w.loop()
	case "break", "continue":
		w.leave(keyword)
	case "set":
		w.set()
	case "with":
		w.with()
	case "macro":
		w.macro()
	case "call":
		w.callBlock()
	case "filter":
		w.capture(keyword, w.print)
	case "generation":
		b := w.open(keyword)
		b.end = func() { w.emit("%s", w.restore(b)) }
	case "include", "import", "from", "extends", "block", "autoescape":
		fail("%s is not supported", keyword)
	default:
		b := w.top()
		if b.keyword == "" || keyword != "end"+b.keyword {
			fail("unexpected %q", keyword)
		}
		w.blocks = w.blocks[:len(w.blocks)-1]
		b.end()
	}
}

func (w *rewriter) branch(keyword string) {
	b := w.top()
	if b.hasElse || b.keyword != "if" && (b.keyword != "for" || keyword != "else") {
		fail("unexpected %q", keyword)
	}
	if keyword == "elif" {
		w.emit("{%% elif %s %%}", w.counted(w.tuple(w.or)))
		return
	}
	b.hasElse = true
	w.emit("{%% else %%}")
}

func (w *rewriter) leave(keyword string) {
	for _, b := range slices.Backward(w.blocks) {
		if b.keyword == "for" && !b.hasElse {
			w.emit("{%% %s %%}", keyword)
			return
		}
		if b.keyword == "macro" || b.keyword == "call" {
			break
		}
	}
	fail("%s is outside a loop", keyword)
}

func (w *rewriter) loop() {
	store := w.targets()
	w.expect("in")
	items := w.counted(hook("iterate", w.tuple(w.or)))
	condition := ""
	if w.accept("if") {
		// In the condition, "loop" is still the outer loop.
		w.loopAlias = w.temp("outer")
		w.emit("{%% set %s = loop %%}", w.loopAlias)
		condition = w.counted(w.expression())
		w.loopAlias = ""
	}
	if w.accept("recursive") {
		fail("recursive loops are not supported")
	}

	b := w.open("for")
	item := w.temp("item")
	header := w.placeholder()
	b.reset = w.placeholder()
	first := len(w.out)
	store(w.counted(item))
	stores := strings.Join(w.out[first:], "")
	skip := w.placeholder()

	b.end = func() {
		restore := w.restore(b)
		w.out[b.reset] = restore
		switch {
		case condition == "":
		case b.usesLoopInfo || b.hasElse:
			// "loop" counts only the items that pass, so they are picked first.
			kept := w.temp("kept")
			w.out[header] = fmt.Sprintf("{%% set %[1]s = [] %%}{%% for %[2]s in (%[3]s) %%}%[4]s"+
				"{%% if %[5]s %%}{{ %[1]s.append(%[2]s) }}{%% endif %%}{%% endfor %%}", kept, item, items, stores, condition)
			items = kept
		default:
			w.out[skip] = fmt.Sprintf("{%% if not (%s) %%}{%% continue %%}{%% endif %%}", condition)
		}
		w.out[header] += fmt.Sprintf("{%% for %s in (%s) %%}", item, items)
		w.emit("{%% endfor %%}%s", restore)
	}
}

// targets reads what is assigned to, and returns the function that writes the assignment.
func (w *rewriter) targets() func(code string) {
	stores := []func(string){w.target()}
	if w.peek() != "," {
		return stores[0]
	}
	for w.accept(",") && !slices.Contains([]string{"in", "=", ")"}, w.peek()) {
		stores = append(stores, w.target())
	}
	return func(code string) {
		parts := w.temp("parts")
		w.emit("{%% set %s = %s %%}", parts, hook("unpack", code, len(stores)))
		for i, store := range stores {
			store(fmt.Sprintf("%s[%d]", parts, i))
		}
	}
}

func (w *rewriter) target() func(code string) {
	if w.accept("(") {
		store := w.targets()
		w.expect(")")
		return store
	}
	name := w.variable()
	if w.accept(".") {
		field := quote(w.name())
		return func(code string) { w.emit("{{ %s }}", hook("assign", name, field, code)) }
	}
	return func(code string) {
		for _, b := range slices.Backward(w.blocks) {
			// Up to the loop, since "continue" skips the end of the blocks inside it.
			b.assigned = append(b.assigned, name)
			if slices.Contains([]string{"for", "macro", "call"}, b.keyword) {
				break
			}
		}
		w.emit("{%% set %s = %s %%}", name, code)
	}
}

func (w *rewriter) set() {
	store := w.targets()
	if w.accept("=") {
		store(w.counted(w.tuple(w.expression)))
		return
	}
	w.capture("set", store)
}

// capture opens a block whose text goes through the tag's filters, and then to use.
func (w *rewriter) capture(keyword string, use func(code string)) {
	text := w.temp("block")
	code := text
	if keyword == "filter" {
		code = w.filter(code)
	}
	for w.accept("|") {
		code = w.filter(code)
	}
	code = w.counted(code)
	b := w.open(keyword)
	w.emit("{%% set %s %%}", text)
	b.end = func() {
		w.emit("{%% endset %%}%s", w.restore(b))
		use(code)
	}
}

func (w *rewriter) with() {
	b := w.open("with")
	b.end = func() { w.emit("%s", w.restore(b)) }
	// Every value is computed before the first is assigned.
	var stores []func()
	w.list("", func() {
		store := w.target()
		w.expect("=")
		value := w.temp("value")
		w.emit("{%% set %s = %s %%}", value, w.counted(w.expression()))
		stores = append(stores, func() { store(value) })
	})
	for _, store := range stores {
		store()
	}
}

// macro gives the engine a macro of one parameter: the arguments by name, as the "macro" hook binds them.
func (w *rewriter) macro() {
	store := w.target()
	body := w.temp("macro")
	w.emit("{%% macro %s(__arguments) %%}", body)
	b := w.open("macro")
	w.emit(`{%% set caller = __arguments["caller"] %%}`)

	var names []string
	w.expect("(")
	w.list(")", func() {
		name := w.peek()
		variable := w.variable()
		fallback := hookPrefix + "undefined"
		if w.accept("=") {
			fallback = w.expression()
		}
		names = append(names, name)
		w.emit("{%% set %s = %s %%}", variable,
			w.counted(fmt.Sprintf("(__arguments[%[1]s] if %[1]s in __arguments else %[2]s)", quote(name), fallback)))
	})
	b.end = func() {
		w.emit("{%% endmacro %%}")
		store(hook("macro", body, quote(strings.Join(names, " "))))
	}
}

func (w *rewriter) callBlock() {
	var names []string
	if w.accept("(") {
		w.list(")", func() { names = append(names, w.variable()) })
	}
	call := w.expression()
	if !strings.HasPrefix(call, hookPrefix+"call(") {
		fail("call needs a macro and its arguments")
	}
	w.emit(`{{ %s }}{%% call(%s) %s %%}`, w.counted(`""`), strings.Join(names, ", "), call)
	w.open("call").end = func() { w.emit("{%% endcall %%}") }
}
