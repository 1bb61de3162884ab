//go:build linux

package roofline

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
)

// A card is a Radeon as AMD specifies it. The clock is its game clock, which is below its peak.
type card struct {
	name                  string
	computeUnits          float64
	hertz, bytesPerSecond float64
}

// cards are by RADV's name for their chip.
var cards = map[string]card{
	"navi21": {"RX 6800", 60, 1815e6, 512e9},
	"navi31": {"RX 7900 XTX", 96, 2300e6, 960e9},
}

// budget returns the instructions of one lane that the card issues while a byte arrives.
func (c card) budget() float64 {
	const unitLanes = 64
	return c.computeUnits * unitLanes * c.hertz / c.bytesPerSecond
}

// A Kernel is a pipeline whose speed memory should limit.
type Kernel struct {
	Name string
	// Compile must be the first to compile it.
	Compile func() (*engine.Pipeline, error)
	// Bytes is how much of the keys, values or weights a lane loads in a pass of the main
	// loop, and Readers is how many lanes load each such byte.
	Bytes   float64
	Readers int
	// Target is the share of the card's budget that it may use.
	Target float64
}

// Hold prints a kernel's row of the table, and fails the test if it misses its target.
// The device is RADV for a chip in cards, with RADV_DEBUG=shaders. No other test may be running.
func Hold(t *testing.T, k Kernel) {
	t.Helper()
	c, known := cards[os.Getenv("RADV_FORCE_FAMILY")]
	require.True(t, known, "run `make roofline`")
	l, err := mainLoop(printedBy(t, k.Compile))
	require.NoError(t, err, k.Name)
	require.GreaterOrEqual(t, float64(l.loadedBytes), k.Bytes, "%s: the loop loads less than it is credited with", k.Name)

	bytes := k.Bytes / float64(k.Readers)
	perByte := float64(l.slots) / bytes
	share := perByte / c.budget()
	fmt.Printf("|%s|%s|%d|%g|%.2f|%.1f|%.0f%%|%.0f%%|\n", c.name, k.Name, l.slots, bytes, perByte, c.budget(), 100*share, 100*k.Target)
	assert.LessOrEqual(t, share, k.Target, "%s misses its target on an %s", k.Name, c.name)
}

// printedBy returns what the driver writes to standard error while it compiles.
func printedBy(t *testing.T, compile func() (*engine.Pipeline, error)) string {
	file, err := os.Create(filepath.Join(t.TempDir(), "listing"))
	require.NoError(t, err)
	saved, err := syscall.Dup(syscall.Stderr)
	require.NoError(t, err)
	require.NoError(t, syscall.Dup3(int(file.Fd()), syscall.Stderr, 0))
	_, err = compile()
	require.NoError(t, syscall.Dup3(saved, syscall.Stderr, 0))
	require.NoError(t, syscall.Close(saved))
	require.NoError(t, file.Close())
	require.NoError(t, err)
	listing, err := os.ReadFile(file.Name())
	require.NoError(t, err)
	return string(listing)
}
