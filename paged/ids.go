package paged

// SetIDs gives an entry the ids of its new tokens, as if its extent had come from [Sequence.IDs].
// So a step can be queued while the device is still choosing its tokens, and its blocks
// can be found by [Cache.Match] all the same. Call it before Keep and Commit.
func (b *Batch) SetIDs(entry int, ids []int32) error {
	c := b.Cache()
	if err := c.usable(); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return translate(b.step.SetIDs(entry, ids))
}
