package stops_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"

	"github.com/vkattn/vkattn/model/internal/stops"
)

// before reads a text a byte at a time, until it ends with a stop string.
func before(text string, list []string) (kept string, stopped bool) {
	for end := range len(text) + 1 {
		longest := 0
		for _, stop := range list {
			if strings.HasSuffix(text[:end], stop) {
				longest = max(longest, len(stop))
			}
		}
		if longest > 0 {
			return text[:end-longest], true
		}
	}
	return text, false
}

func TestTheTextEndsAtOnePlaceHoweverItIsCut(t *testing.T) {
	letters := rapid.RuneFrom([]rune("abé"))
	rapid.Check(t, func(t *rapid.T) {
		list := rapid.SliceOfN(rapid.StringOfN(letters, 1, 5, -1), 0, 3).Draw(t, "stops")
		parts := rapid.SliceOf(rapid.StringOfN(letters, 0, 4, -1)).Draw(t, "parts")
		f, got, stopped := stops.New(list), "", false
		for i := 0; i < len(parts) && !stopped; i++ {
			var safe string
			safe, stopped = f.Add(parts[i])
			got += safe
		}
		want, wantStopped := before(strings.Join(parts, ""), list)
		assert.Equal(t, want, got+f.Held())
		assert.Equal(t, wantStopped, stopped)
	})
}

func TestOnlyThePossibleStartOfAStopIsHeld(t *testing.T) {
	f := stops.New([]string{"\nUser:"})
	for _, c := range [][2]string{{"Hi.\n", "Hi."}, {"Us", ""}, {"e it\n\n", "\nUse it\n"}} {
		safe, stopped := f.Add(c[0])
		assert.Equal(t, c[1], safe)
		assert.False(t, stopped)
	}
}
