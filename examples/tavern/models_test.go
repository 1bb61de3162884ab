//go:build models

package main

import (
	"os/exec"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRealModelsAnswerInTheTavern(t *testing.T) {
	output, err := exec.CommandContext(t.Context(), "go", "run", ".").CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Len(t, regexp.MustCompile(`(?m)^  \w+ \((friendly|wary|angry)\): .`).FindAll(output, -1), 6, "%s", output)
}
