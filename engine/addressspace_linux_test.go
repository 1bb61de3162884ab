package engine_test

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
)

// The limit holds for a whole process, so the test runs itself again in one of its own.
func TestUnderAnAddressSpaceLimit(t *testing.T) {
	const variable = "VKATTN_TEST_LIMITED"
	if os.Getenv(variable) == "" {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.v")
		child.Env = append(os.Environ(), variable+"=1")
		out, err := child.CombinedOutput()
		require.NoError(t, err, "%s", out)
		require.Contains(t, string(out), "--- PASS: "+t.Name())
		return
	}
	devices := []*engine.Device{enginetest.Open(t, engine.Options{}), enginetest.Open(t, engine.Options{Baseline: true})}
	for _, dev := range devices { // the drivers' threads reserve their space at first use
		require.NoError(t, workload(t.Context(), dev))
	}
	const room = 512 << 20
	limitAddressSpace(t, room)
	for _, dev := range devices {
		// The driver itself fails at the first size. The others take all that may be taken.
		var tensors []*engine.Tensor
		for _, size := range []int{room + 128<<20, 32 << 20, 1 << 20} {
			for taken := 0; ; taken += size {
				require.Less(t, taken, 2*room, "the limit does not hold")
				tensor, err := dev.NewTensor(engine.U8, size)
				if err != nil {
					require.ErrorIs(t, err, engine.ErrOutOfMemory)
					break
				}
				tensors = append(tensors, tensor)
			}
		}
		require.NotEmpty(t, tensors)
		rec := dev.Record()
		rec.Scratch(room)
		require.ErrorIs(t, rec.Submit(t.Context()), engine.ErrOutOfMemory)
		require.NoError(t, rec.Close())

		runtime.KeepAlive(make([]byte, 32<<20)) // Go can still grow
		for _, tensor := range tensors {
			require.NoError(t, tensor.Close())
		}
		require.NoError(t, workload(t.Context(), dev))
		require.NoError(t, dev.Close())
	}
}

func limitAddressSpace(t *testing.T, more uint64) {
	t.Helper()
	statm, err := os.ReadFile("/proc/self/statm")
	require.NoError(t, err)
	var pages uint64
	require.NoError(t, second(fmt.Sscan(string(statm), &pages)))
	limit := pages*uint64(os.Getpagesize()) + more
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_AS, &syscall.Rlimit{Cur: limit, Max: limit}))
}
