package live

import (
	"errors"
	"fmt"
	"strings"

	"github.com/vkattn/vkattn/model/tokenizer"
)

// Every request starts with this, so that all share its blocks.
const system = "You are a patient teacher. Answer in plain words and full sentences, for a curious reader who is new to the subject."

// question returns the nth of a few prompts, in turn.
func question(n int) string {
	questions := []string{
		"Why is the sky blue by day but red at sunset?",
		"Tell a short story about a lighthouse keeper and her cat.",
		"How does a bee find its way home?",
		"What should I know before baking my first loaf of bread?",
		"How does a computer draw a picture?",
		"Why does the sea have tides?",
	}
	return questions[n%len(questions)]
}

// longQuestion has about 700 tokens.
func longQuestion() string {
	var log strings.Builder
	for day := range 30 {
		weather := []string{"fog", "sunshine", "light rain", "a north wind"}[day%4]
		fmt.Fprintf(&log, "On day %d the ferry left the harbour in %s, with %d passengers. ", day+1, weather, 12+day*7%31)
	}
	return log.String() + "What is this log about?"
}

// encode puts a question in the model's chat form, or else leaves it as text to continue.
func encode(tok *tokenizer.Tokenizer, question string) ([]int32, error) {
	chat, err := tok.RenderChat([]tokenizer.Message{{Role: "system", Content: system}, {Role: "user", Content: question}}, nil)
	if errors.Is(err, tokenizer.ErrNoTemplate) {
		return tok.Encode(system+"\nQuestion: "+question+"\nAnswer:", tokenizer.WithSpecial)
	}
	if err != nil {
		return nil, err
	}
	return tok.Encode(chat, tokenizer.WithoutSpecial)
}
