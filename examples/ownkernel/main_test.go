package main

import (
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/internal/harness/enginetest"
)

func TestMain(m *testing.M) { enginetest.Main(m) }

func Example() {
	main()
	// Output: vulkan, vulkan, vulkan
}

func TestOneRecordingServesSeveralBlocks(t *testing.T) {
	text := extend(t.Context(), enginetest.Device(t), []byte("<shader~s"), 37)
	assert.Equal(t, "<shader~shader~shader~shader~shader~s", string(text))
}

func TestTheManualQuotesThisProgram(t *testing.T) {
	program, err := os.ReadFile("main.go")
	require.NoError(t, err)
	page, err := os.ReadFile("../../docs/own-kernels.md")
	require.NoError(t, err)
	quotes := regexp.MustCompile("(?s)```(?:go|glsl)\r?\n(.*?)```").FindAllSubmatch(page, -1)
	require.NotEmpty(t, quotes)
	for _, quote := range quotes {
		assert.Contains(t, string(program)+string(projectSource), string(quote[1]))
	}
}
