package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	utf "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// mostTextBytes bounds a file that is read whole. No context holds a longer prompt.
const mostTextBytes = 16 << 20

// lineEnds makes a text the same on every system.
var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// decoded reads UTF-8, or UTF-16 with a byte-order mark, as UTF-8 without one.
func decoded(file io.Reader) io.Reader {
	return transform.NewReader(file, utf.BOMOverride(transform.Nop))
}

// open opens a file, or standard input for "-". That can be read only once.
func (inv *invocation) open(ctx context.Context, path string) (io.ReadCloser, error) {
	switch {
	case path != "-":
		return interruptible(ctx, func() (io.ReadCloser, error) { return os.Open(path) })
	case inv.readStdin:
		return nil, usagef("only one file can be - for standard input")
	}
	inv.readStdin = true
	return io.NopCloser(os.Stdin), nil
}

// readText returns all of a text file, with "\n" for its line ends.
func (inv *invocation) readText(ctx context.Context, path string) (string, error) {
	file, err := inv.open(ctx, path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }() // it was only read
	data, err := interruptible(ctx, func() ([]byte, error) { return io.ReadAll(io.LimitReader(decoded(file), mostTextBytes+1)) })
	switch {
	case err != nil:
		return "", err
	case len(data) > mostTextBytes:
		return "", fmt.Errorf("%s has over %s", path, mebibytes(mostTextBytes))
	case !utf8.Valid(data):
		return "", fmt.Errorf("%s is not text in UTF-8, or in UTF-16 with a byte-order mark", path)
	}
	return lineEnds.Replace(string(data)), nil
}
