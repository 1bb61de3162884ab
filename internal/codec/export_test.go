package codec

import "testing"

// Add lists a codec until the test ends.
func Add(t *testing.T, c Codec, d Definition) Codec {
	list[c] = &d
	t.Cleanup(func() { list[c] = nil })
	return c
}
