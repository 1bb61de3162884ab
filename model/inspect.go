package model

import "github.com/vkattn/vkattn/paged"

// Cache returns the generator's cache, to look at its blocks and tensors. It stays the
// generator's own: do not write to it or close it.
func (g *Generator) Cache() *paged.Cache { return g.cache }
