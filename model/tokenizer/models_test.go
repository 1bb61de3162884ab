//go:build models

package tokenizer_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/model/hub"
)

func TestRealModelsMatchHuggingFace(t *testing.T) {
	type realModel struct {
		Model string
		Cases []textCase
		Chats []chatCase
	}
	for _, m := range readJSON[[]realModel](t, "models.json") {
		t.Run(m.Model, func(t *testing.T) {
			dir, err := hub.Resolve(t.Context(), m.Model, hub.Options{})
			require.NoError(t, err)
			tok := load(t, dir)
			checkCases(t, tok, m.Cases)
			checkChats(t, tok, m.Chats)
		})
	}
}
