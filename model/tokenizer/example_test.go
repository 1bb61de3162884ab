package tokenizer_test

import (
	"encoding/json"
	"fmt"
	"log"

	"github.com/vkattn/vkattn/model/tokenizer"
)

func Example() {
	tok, err := tokenizer.Load("testdata/llama2")
	if err != nil {
		log.Fatal(err)
	}
	ids, err := tok.Encode("The cache is full.", tokenizer.WithSpecial)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(tok.Decode(ids, tokenizer.WithSpecial))
	fmt.Println(tok.Decode(ids, tokenizer.WithoutSpecial))
	// Output:
	// <s> The cache is full.
	// The cache is full.
}

func ExampleStream() {
	tok, err := tokenizer.Load("testdata/smollm2")
	if err != nil {
		log.Fatal(err)
	}
	ids, err := tok.Encode("한", tokenizer.WithoutSpecial) // one token for each of three bytes
	if err != nil {
		log.Fatal(err)
	}
	stream := tok.NewStream(nil, tokenizer.WithoutSpecial)
	for _, id := range ids {
		fmt.Printf("%q ", stream.Add(id))
	}
	fmt.Printf("%q\n", stream.Flush())
	// Output: "" "" "한" ""
}

func ExampleTokenizer_RenderChat() {
	tok, err := tokenizer.Load("testdata/smollm2")
	if err != nil {
		log.Fatal(err)
	}
	prompt, err := tok.RenderChat([]tokenizer.Message{{Role: "user", Content: "Hello"}}, nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(prompt) // encode it WithoutSpecial
	// Output:
	// <|im_start|>user
	// Hello<|im_end|>
	// <|im_start|>assistant
}

func ExampleTokenizer_RenderChat_tools() {
	tok, err := tokenizer.Load("testdata/qwen")
	if err != nil {
		log.Fatal(err)
	}
	type tool struct {
		Name       string          `json:"name"`
		Parameters json.RawMessage `json:"parameters"`
	}
	prompt, err := tok.RenderChat(nil, map[string]any{
		"tools": []tool{{Name: "forecast", Parameters: []byte(`{"type":"object","properties":{}}`)}},
		"messages": json.RawMessage(`[
			{"role": "user", "content": "Is it wet?"},
			{"role": "assistant", "tool_calls": [{"name": "forecast", "arguments": {}}]},
			{"role": "tool", "content": "Rain"}]`),
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(prompt)
	// Output:
	// tools: [{"name": "forecast", "parameters": {"type": "object", "properties": {}}}]
	// user: Is it wet?
	// assistant: [{"name": "forecast", "arguments": {}}]
	// tool: Rain
	// assistant:
}
