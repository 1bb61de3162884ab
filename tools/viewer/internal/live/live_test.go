package live_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/tools/viewer/internal/live"
	"github.com/vkattn/vkattn/tools/viewer/internal/scene"
)

func TestMain(m *testing.M) { enginetest.Main(m) }

// vowels is a tokenizer that skips every other character, so that prompts fit a tiny model.
const vowels = `{"model": {"type": "BPE", "vocab": {"a": 0, "e": 1, "i": 2, "o": 3, "u": 4}, "merges": []}}`

func TestRequestsShareForkAndLeave(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("../../../../model/testdata/tiny/llama")))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "tokenizer.json"), []byte(vowels), 0o600))
	l, err := live.New(t.Context(), enginetest.Device(t), "tiny", dir)
	require.NoError(t, err)
	defer func() { assert.NoError(t, l.Close()) }()
	finish := func() scene.Scene {
		for {
			require.NoError(t, l.Tick(t.Context()))
			if s := l.Scene(); s.Running() == 0 {
				require.NoError(t, l.Tick(t.Context())) // drops a request that failed since the last
				return l.Scene()
			}
			time.Sleep(time.Millisecond)
		}
	}

	l.Add(false)
	l.Add(false)
	first := finish()
	require.Len(t, first.Requests, 2, first.Notice)
	assert.Positive(t, first.Generated)
	assert.EqualValues(t, 40, first.Stats.Hit, "the second finds the full blocks of the 41 vowels before the question")

	l.Fork(1)
	l.Drop(2)
	forked := finish()
	require.Len(t, forked.Requests, 2)
	assert.Equal(t, 1, forked.Requests[1].Parent)
	assert.GreaterOrEqual(t, forked.Stats.Hit-first.Stats.Hit, int64(48), "the fork finds its parent's question too")
	assert.Zero(t, forked.Stats.Used)

	l.Add(true)
	refused := finish()
	assert.Len(t, refused.Requests, 2)
	assert.Contains(t, refused.Notice, "context holds 128")
}
