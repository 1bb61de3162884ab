package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// gracePeriod is how long an interrupted program has to save its results before it is killed.
const gracePeriod = 3 * time.Second

func (k *kit) path(name string) string { return filepath.Join(k.home, name) }

// execute runs a program with more variables, and returns what it printed, even
// beside an error. The error quotes the program's last messages.
func (k *kit) execute(ctx context.Context, env []string, program string, args ...string) ([]byte, error) {
	const quotedLines = 20
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(os.Environ(), env...)
	cmd.Stdout, cmd.Stderr = &stdout, io.MultiWriter(&stderr, k.log)
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = gracePeriod
	err := cmd.Run()
	fmt.Fprint(k.log, stdout.String())
	if err != nil {
		lines := strings.Split(strings.TrimSpace(stderr.String()), "\n")
		last := strings.Join(lines[max(len(lines)-quotedLines, 0):], "\n")
		err = fmt.Errorf("%s: %w\n%s", filepath.Base(program), err, last)
	}
	return stdout.Bytes(), err
}

// decodeLines returns the JSON values of a program's output, up to the first that is damaged.
func decodeLines[T any](output []byte) (values []T, err error) {
	for decoder := json.NewDecoder(bytes.NewReader(output)); decoder.More(); {
		var value T
		err = decoder.Decode(&value)
		if err != nil {
			return values, fmt.Errorf("reading the program's results: %w", err)
		}
		values = append(values, value)
	}
	return values, nil
}

func writeJSON(path string, value any) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o666)
}
