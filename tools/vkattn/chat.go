package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"strings"

	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/model"
	"github.com/vkattn/vkattn/model/tokenizer"
	"github.com/vkattn/vkattn/paged"
)

const defaultChatContext = 8192

type chatFlags struct {
	generateFlags
	file    string
	context int
}

func setupChat(flags *flag.FlagSet) action {
	f := &chatFlags{context: defaultChatContext}
	f.declareGenerate(flags)
	f.request.MaxTokens = 512
	for name, usage := range map[string]string{
		"prompt":      "a message to start with, as `TEXT`; may be repeated",
		"prompt-file": "a message to start with, from `FILE`, or all of standard input for -; may be repeated",
		"prompt-ids":  "a message to start with, as token ids such as `1,2,3`; may be repeated",
		"chat":        "is always on",
		"max-tokens":  "end a reply after `N` tokens (default: 512)",
		"seed":        "the seed `N` of the first reply's draws; each further reply adds 1 (default: 0)",
	} {
		flags.Lookup(name).Usage = usage
	}
	flags.StringVar(&f.file, "conversation", "", "resume the conversation in `FILE`, or start it, and save it after each turn")
	countFlag(flags, &f.context, "context", 1, mostTokens, "keep up to `N` tokens, in whole blocks, and drop older turns (default: 8192)")
	return f.run
}

func (f *chatFlags) run(ctx context.Context, inv *invocation) (err error) {
	if inv.given("conversation") && f.file == "" {
		return usagef("--conversation is empty, want a file's name")
	}
	if err := f.checkRequest(ctx, inv); err != nil {
		return err
	}
	if err := f.readPrompts(ctx, inv); err != nil {
		return err
	}
	g, words, err := f.newGenerator(ctx, inv)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, g.Close()) }()
	conversation, err := f.open(ctx, inv, g)
	if err != nil {
		return err
	}

	// From here on Ctrl-C is the chat's, and no longer ends ctx.
	interrupts := make(chan os.Signal, 1)
	signal.Reset(os.Interrupt)
	signal.Notify(interrupts, os.Interrupt)
	defer signal.Stop(interrupts)

	c := &chat{chatFlags: f, inv: inv, conversation: conversation, interrupts: interrupts, turns: []turn{}}
	for _, p := range f.prompts {
		if err := c.say(ctx, cmp.Or(p.text, words.Decode(p.ids, tokenizer.WithSpecial))); err != nil {
			return err
		}
	}
	if !inv.readStdin {
		if err := c.converse(ctx, os.Stdin); err != nil {
			return err
		}
	}
	err = inv.print(c.turns, func(io.Writer) {})
	if err == nil && c.failed > 0 {
		err = fmt.Errorf("%d of the messages got no reply", c.failed)
	}
	return err
}

func (f *chatFlags) newGenerator(ctx context.Context, inv *invocation) (*model.Generator, *tokenizer.Tokenizer, error) {
	dir, err := f.resolve(ctx, inv)
	if err != nil {
		return nil, nil, err
	}
	config := f.generatorConfig()
	config.Tokenizer, err = tokenizer.Load(dir)
	if err != nil {
		return nil, nil, err
	}
	m, err := f.load(ctx, inv, dir)
	if err != nil {
		return nil, nil, err
	}
	config.DraftModel, err = f.loadDraft(ctx, inv, f.modelFlags)
	if err != nil {
		return nil, nil, err
	}
	config.Blocks = kernel.CeilDiv(min(f.context, m.Info().Context), f.blockSize)
	room, _ := m.Room(config) // NewGenerator meets the same error
	if room > 0 && room < config.Blocks && !f.overcommit {
		config.Blocks = room
		inv.warnf("the device has room for a context of %d tokens; a smaller --kv type holds more", room*f.blockSize)
	}
	g, err := m.NewGenerator(config)
	inv.warnOfModel(m)
	return g, config.Tokenizer, err
}

// open resumes the file's conversation if there is one. A file that cannot be resumed is left as it is.
func (f *chatFlags) open(ctx context.Context, inv *invocation, g *model.Generator) (*model.Conversation, error) {
	if f.file == "" {
		return g.NewConversation(model.ConversationConfig{System: f.system})
	}
	info, err := os.Stat(f.file)
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.Mode().IsRegular() && info.Size() == 0 { // as mktemp leaves it
		c, err := g.NewConversation(model.ConversationConfig{System: f.system})
		if err == nil {
			err = c.SaveFile(ctx, f.file) // now, so that a wrong path costs no turn
		}
		return c, err
	}
	c, err := g.RestoreConversationFile(ctx, f.file)
	switch {
	case errors.Is(err, paged.ErrMismatch):
		return nil, fmt.Errorf("%w\ngive the --model, --quantize and --kv that it was saved with, or another --conversation", err)
	case errors.Is(err, paged.ErrOutOfBlocks):
		return nil, fmt.Errorf("%w\ngive the --context that it was saved with", err)
	case err != nil:
		return nil, err
	}
	messages := c.Messages()
	fmt.Fprintf(inv.stderr, "resumed %s, with %d messages\n", f.file, len(messages))
	f.request.Seed += uint64(len(messages) / 2) // as if the run had gone on
	if f.system != "" && (len(messages) == 0 || messages[0] != tokenizer.Message{Role: "system", Content: f.system}) {
		inv.warnf("--system is ignored: the conversation keeps the one that it began with")
	}
	return c, nil
}

// A chat is a conversation with whoever is at the terminal.
type chat struct {
	*chatFlags
	inv          *invocation
	conversation *model.Conversation
	interrupts   <-chan os.Signal

	turns  []turn // of this run
	failed int
}

// A turn is a message and its reply.
type turn struct {
	Message string `json:"message"`
	completion
	PromptIDs []int32 `json:"prompt_ids,omitempty"` // hides the completion's: a turn has no prompt of its own
}

const finishInterrupted model.FinishReason = "interrupted"

// converse takes each line as a message, until the input ends or the user leaves.
func (c *chat) converse(ctx context.Context, input *os.File) error {
	hints := io.Discard
	if info, err := input.Stat(); err == nil && info.Mode()&fs.ModeCharDevice != 0 {
		hints = c.inv.stderr
	}
	fmt.Fprintln(hints, "Ctrl-C ends a reply. /undo takes back a turn, and /exit leaves.")
	lines, readErr := readLines(ctx, input)
	for warned := false; ; {
		fmt.Fprint(hints, "> ")
		var err error
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-c.interrupts: // the first may have been meant for a reply that just ended
			if warned {
				return nil
			}
			fmt.Fprintln(c.inv.stderr, "\nPress Ctrl-C again to leave.")
			warned = true
			continue
		case line, more := <-lines:
			switch command := strings.TrimSpace(line); {
			case !more:
				fmt.Fprintln(hints)
				return readErr()
			case command == "/exit":
				return nil
			case command == "/undo":
				err = c.undo(ctx)
			case command != "":
				err = c.say(ctx, line)
			}
		}
		if err != nil {
			return err
		}
		warned = false
	}
}

// readLines sends the lines of a text, and then closes the channel. After that, err says why.
func readLines(ctx context.Context, input io.Reader) (_ <-chan string, err func() error) {
	lines, scanner := make(chan string), bufio.NewScanner(decoded(input))
	scanner.Buffer(nil, mostTextBytes)
	go func() {
		for scanner.Scan() {
			select {
			case lines <- scanner.Text():
			case <-ctx.Done():
				return
			}
		}
		close(lines)
	}()
	return lines, func() error {
		if errors.Is(scanner.Err(), bufio.ErrTooLong) {
			return fmt.Errorf("a line of standard input has over %s", mebibytes(mostTextBytes))
		}
		return scanner.Err()
	}
}

// say takes a turn. One that fails is reported, and the chat goes on.
func (c *chat) say(ctx context.Context, text string) error {
	t, err := c.reply(ctx, text)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, context.Canceled):
		t.FinishReason = finishInterrupted
	case err != nil:
		c.failed++
		fmt.Fprintf(c.inv.stderr, "no reply: %s\n", message(err))
		return nil
	case t.FinishReason == model.FinishLength:
		c.inv.warnf("the reply is cut short; --max-tokens allows more")
	case t.FinishReason == model.FinishContext:
		c.inv.warnf("the reply is cut short, since it filled the context")
	}
	c.turns = append(c.turns, t)
	return c.save(ctx)
}

// reply streams the answer to a message, until it ends or Ctrl-C comes.
func (c *chat) reply(ctx context.Context, text string) (turn, error) {
	t, request := turn{Message: text}, c.request
	c.request.Seed++
	stream, err := c.conversation.Say(ctx, text, request)
	if err != nil {
		return t, err
	}
	live := c.inv.stdout
	if c.inv.json {
		live = io.Discard
	}
	read := make(chan error)
	go func() { read <- t.read(stream.Events(), true, request.LogProbs, live) }()
	select {
	case err = <-read:
	case <-c.interrupts:
		stream.Cancel()
		err = <-read
	}
	return t, err
}

func (c *chat) undo(ctx context.Context) error {
	if !c.conversation.Undo() {
		fmt.Fprintln(c.inv.stderr, "There is no turn to take back.")
		return nil
	}
	fmt.Fprintln(c.inv.stderr, "The last turn is taken back.")
	return c.save(ctx)
}

func (c *chat) save(ctx context.Context) error {
	if c.file == "" {
		return nil
	}
	return c.conversation.SaveFile(ctx, c.file)
}
