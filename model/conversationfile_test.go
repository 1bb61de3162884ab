package model_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/model"
	"github.com/vkattn/vkattn/model/tokenizer"
	"github.com/vkattn/vkattn/paged"
)

var renew = flag.Bool("renew", false, "save the released conversation if it has no file yet")

const releasedConversation = "testdata/chat/version1.conversation"

// visitTheInn holds the released conversation, which has dropped its first turn.
func visitTheInn(t *testing.T, g *model.Generator) *model.Conversation {
	c := converse(t, g, model.ConversationConfig{System: "be kind", Context: 60, Vars: map[string]any{"unused": []int{1}}})
	for _, text := range []string{"hi", "ale", "gum", "fig"} {
		say(t, c, text, saying("cup"))
	}
	return c
}

func TestSavedConversationsResumeWithNoPrefill(t *testing.T) {
	original := visitTheInn(t, chatGenerator(t, "testdata/tiny/llama", 0))
	if _, err := os.Stat(releasedConversation); *renew && errors.Is(err, fs.ErrNotExist) {
		require.NoError(t, original.SaveFile(t.Context(), releasedConversation))
	}
	today := filepath.Join(t.TempDir(), "inn")
	require.NoError(t, original.SaveFile(t.Context(), today))
	messages := original.Messages()
	require.Equal(t, []tokenizer.Message{{Role: "system", Content: "be kind"}, {Role: "user", Content: "ale"}}, messages[:2])
	want := say(t, original, "cod", talkative(3))

	for _, path := range []string{today, releasedConversation} {
		g := chatGenerator(t, "testdata/tiny/llama", 0)
		c, err := g.RestoreConversationFile(t.Context(), path)
		require.NoError(t, err)
		assert.Equal(t, messages, c.Messages())
		got := say(t, c, "cod", talkative(3))
		assert.Equal(t, want.ids, got.ids)
		assert.InDeltaSlice(t, want.logProbs, got.logProbs, 1e-3)
		assert.EqualValues(t, len("cod")+4+2, g.Stats().Computed, "the message, the template's tokens after it, and the reply")
		assert.Equal(t, original.Messages(), c.Messages())
	}
}

func TestSavingWaitsForTheReply(t *testing.T) {
	g := chatGenerator(t, "testdata/tiny/llama", 0)
	c := converse(t, g, model.ConversationConfig{})
	path := filepath.Join(t.TempDir(), "inn")
	require.NoError(t, c.SaveFile(t.Context(), path))
	saved := func() []tokenizer.Message {
		restored, err := g.RestoreConversationFile(t.Context(), path)
		require.NoError(t, err)
		return restored.Messages()
	}

	_, _, resume := paused(t, c)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	assert.ErrorIs(t, c.SaveFile(ctx, path), context.Canceled)
	assert.Empty(t, saved())
	go resume()
	require.NoError(t, c.SaveFile(t.Context(), path))
	assert.Len(t, saved(), 2)
}

func TestARequestThatWaitsForASaveCanBeCancelled(t *testing.T) {
	g := chatGenerator(t, "testdata/tiny/llama", 16)
	c := converse(t, g, model.ConversationConfig{System: innkeeper})
	disk, file := io.Pipe()
	defer func() { _ = disk.Close() }() // a failed test must not leave the save waiting
	go func() { _ = file.CloseWithError(c.Save(t.Context(), file)) }()
	_, err := disk.Read(make([]byte, 1))
	require.NoError(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	submit := func(tokens int) *model.Stream {
		streams, err := g.Submit(ctx, model.Request{Prompt: slices.Repeat([]int32{7}, tokens), MaxTokens: 1})
		require.NoError(t, err)
		return streams[0]
	}
	needAllBlocks := func() *model.Stream {
		s := submit(62)
		require.Eventually(t, func() bool { return g.Stats().Running == 1 }, time.Minute, time.Millisecond)
		return s
	}
	needAllBlocks().Cancel()
	require.NoError(t, hear(submit(2)).err)

	waiting := needAllBlocks()
	_, err = io.Copy(io.Discard, disk)
	require.NoError(t, err)
	assert.NoError(t, hear(waiting).err)
}

func TestBadConversationFiles(t *testing.T) {
	file, err := os.ReadFile(releasedConversation)
	require.NoError(t, err)
	restore := func(g *model.Generator, data []byte) error {
		_, err := g.RestoreConversation(t.Context(), bytes.NewReader(data))
		assert.Zero(t, g.Stats().Cache.Used)
		return err
	}

	g := chatGenerator(t, "testdata/tiny/llama", 0)
	for at := 0; at < len(file); at += 1 + at/40 {
		assert.ErrorIs(t, restore(g, file[:at]), paged.ErrDamaged, "cut at %d", at)
		flipped := slices.Clone(file)
		flipped[at] ^= 0x10
		err := restore(g, flipped)
		assert.True(t, errors.Is(err, paged.ErrDamaged) || errors.Is(err, paged.ErrVersion), "flipped at %d: %v", at, err)
	}
	longer := filepath.Join(t.TempDir(), "longer")
	require.NoError(t, os.WriteFile(longer, append(slices.Clip(file), '\n'), 0o600))
	_, err = g.RestoreConversationFile(t.Context(), longer)
	assert.ErrorIs(t, err, paged.ErrDamaged)
	newer := slices.Clone(file)
	newer[8] = 2
	assert.ErrorIs(t, restore(g, newer), paged.ErrVersion)
	assert.ErrorIs(t, restore(chatGenerator(t, "testdata/tiny/llama", 2), file), paged.ErrOutOfBlocks)

	tuned := variant(t, "llama", nil)
	rewrite(t, filepath.Join(tuned, "model.safetensors"), func(data []byte) []byte {
		data[len(data)-200] ^= 1
		return data
	})
	err = restore(chatGenerator(t, tuned, 0), file)
	assert.ErrorIs(t, err, paged.ErrMismatch)
	assert.ErrorContains(t, err, "weights")
}

func FuzzRestoreConversation(f *testing.F) {
	file, err := os.ReadFile(releasedConversation)
	require.NoError(f, err)
	f.Add(file)
	g := chatGenerator(f, "testdata/tiny/llama", 0)
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := g.RestoreConversation(t.Context(), bytes.NewReader(data))
		if err == nil {
			require.NoError(t, c.Close())
		}
		require.Zero(t, g.Stats().Cache.Used)
	})
}
