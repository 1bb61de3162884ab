package main

import (
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheManualQuotesThisProgram(t *testing.T) {
	program, err := os.ReadFile("main.go")
	require.NoError(t, err)
	page, err := os.ReadFile("../../docs/generator.md")
	require.NoError(t, err)
	quoted := regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindSubmatch(page)
	require.NotNil(t, quoted)
	require.Contains(t, string(program), string(quoted[1]))
}
