package main

import (
	"bytes"
	"errors"
	"flag"
	"io"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
	utf "golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/vkattn/vkattn/model/tokenizer"
)

func loadTokenizer(t *testing.T, name string) *tokenizer.Tokenizer {
	words, err := tokenizer.Load(filepath.Join("../../model/tokenizer/testdata", name))
	require.NoError(t, err)
	return words
}

func TestTheStartHasTheIDsOfTheWholeText(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		require.NoError(t, flag.Set("rapid.seed", "1"))
	}
	parts := []string{"the", " the", " lighthouse", "a", " ", "\n", "\t", "1", "'ll", ".", "e\u0301", "\u0301", "灯台", "\u3000", "🙂", "</s>", "<|im_end|>"}
	repeats := []int{1, 1, 1, 2, 3, 7, 150}
	for _, name := range []string{"gpt2", "smollm2", "llama2", "llama3", "mistral", "qwen", "t5", "unigram_bytes"} {
		words := loadTokenizer(t, name)
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			var text strings.Builder
			for range 25 {
				text.WriteString(strings.Repeat(rapid.SampledFrom(parts).Draw(t, "part"), rapid.SampledFrom(repeats).Draw(t, "repeats")))
			}
			want, err := words.Encode(text.String(), tokenizer.WithSpecial)
			require.NoError(t, err)

			lineEnd := rapid.SampledFrom([]string{"\n", "\r\n", "\r"}).Draw(t, "line end")
			file := []byte(strings.ReplaceAll(text.String(), "\n", lineEnd))
			if rapid.Bool().Draw(t, "UTF-16") {
				file, err = utf.UTF16(utf.LittleEndian, utf.UseBOM).NewEncoder().Bytes(file)
				require.NoError(t, err)
			}
			count := rapid.IntRange(2, len(want)+2).Draw(t, "count")
			got, err := encodeStart(words, bytes.NewReader(file), count, rapid.Int64Range(1, 300).Draw(t, "first read"))
			require.NoError(t, err)
			require.Equal(t, want[:min(count, len(want))], got)
		}))
	}
}

func TestTheRestOfAHugeTextIsNotRead(t *testing.T) {
	words, tooFar := loadTokenizer(t, "smollm2"), errors.New("read too far")
	for _, line := range []string{"The keeper climbed the stairs. ", "灯台守は階段を上った。\n"} {
		start := strings.Repeat(line, 4*firstReadBytes/len(line))
		ids, err := encodeStart(words, io.MultiReader(strings.NewReader(start), iotest.ErrReader(tooFar)), 100, firstReadBytes)
		require.NoError(t, err)
		require.Len(t, ids, 100)
	}
	_, err := encodeStart(words, iotest.ErrReader(tooFar), 100, firstReadBytes)
	require.ErrorIs(t, err, tooFar)
}
