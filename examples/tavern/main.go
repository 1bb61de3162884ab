// Command tavern has three characters answer a player from a frame loop. docs/generator.md explains it.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"time"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/model"
	"github.com/vkattn/vkattn/model/hub"
	"github.com/vkattn/vkattn/model/tokenizer"
)

const (
	world  = "You are in the Gull, a tavern by the sea, on a stormy night. Answer in one short sentence. "
	schema = `{"type": "object", "required": ["says", "mood"], "properties": {
		"says": {"type": "string", "minLength": 10, "maxLength": 200},
		"mood": {"enum": ["friendly", "wary", "angry"]}}}`
)

type character struct {
	name  string
	talk  *model.Conversation
	reply *model.Stream // nil while silent
	heard string        // of the reply so far; a game would draw it as it grows
}

func main() {
	ctx := context.Background()
	dir := must(hub.Resolve(ctx, "HuggingFaceTB/SmolLM2-135M-Instruct", hub.Options{}))
	dev := must(engine.Open(engine.Options{}))
	defer dev.Close() //nolint:errcheck // the program ends
	m := must(model.Load(ctx, dev, dir, model.Options{}))
	generator := must(m.NewGenerator(model.GeneratorConfig{Tokenizer: must(tokenizer.Load(dir)), BlockSize: 16}))
	defer generator.Close() //nolint:errcheck // the program ends

	// The loading screen. The world is computed once, and the characters share its blocks.
	cast := []*character{{name: "innkeeper"}, {name: "sailor"}, {name: "smuggler"}}
	for _, c := range cast {
		c.talk = must(generator.NewConversation(model.ConversationConfig{System: world + "You are the " + c.name + "."}))
		check(c.talk.Prefill(ctx))
	}

	script := []string{"Is the sea safe tonight?", "Where can I sleep?"}
	speaking := 0
	for range time.Tick(time.Second / 60) { // nothing in a frame waits for the model
		if speaking == 0 {
			if len(script) == 0 {
				return
			}
			fmt.Println("player:", script[0])
			for i, c := range cast { // the three replies share each step
				options := model.Request{Schema: []byte(schema), Temperature: 0.5, MinP: 0.1, Seed: uint64(i)}
				c.reply, c.heard = must(c.talk.Say(ctx, script[0], options)), ""
			}
			script, speaking = script[1:], len(cast)
		}
		for _, c := range cast {
			if c.reply != nil && c.listen() {
				speaking--
			}
		}
	}
}

// listen takes the text that has come since the last frame, and reports whether the reply is over.
func (c *character) listen() bool {
	events, done, err := c.reply.Poll()
	check(err)
	for _, e := range events {
		c.heard += e.Text
	}
	if done {
		var line struct{ Says, Mood string }
		check(json.Unmarshal([]byte(c.heard), &line))
		fmt.Printf("  %s (%s): %s\n", c.name, line.Mood, line.Says)
		c.reply = nil
	}
	return done
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
