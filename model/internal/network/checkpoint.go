package network

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/vkattn/vkattn/internal/family"
	"github.com/vkattn/vkattn/internal/hfconfig"
	"github.com/vkattn/vkattn/model/internal/source"
)

// textModel is the module of a multimodal model that holds its text model.
const textModel = "language_model."

// A checkpoint finds a diagram's tensors among a source's weights, and notes which were wanted.
type checkpoint struct {
	source.Weights
	diagram *family.Diagram
	config  string          // its name, for messages
	used    map[string]bool // has a key for every tensor
}

func newCheckpoint(weights source.Weights, d *family.Diagram, config string) *checkpoint {
	c := &checkpoint{Weights: weights, diagram: d, config: config, used: map[string]bool{}}
	for _, name := range weights.Names() {
		c.used[name] = false
	}
	return c
}

// resolve returns the name under which a tensor is stored, if it is.
func (c *checkpoint) resolve(name string) (stored string, found bool) {
	prefix := c.diagram.Prefix
	bare := strings.TrimPrefix(name, prefix)
	for _, stored := range []string{name, bare, prefix + name, prefix + textModel + bare, textModel + name, textModel + bare} {
		if _, found := c.used[stored]; found {
			return stored, true
		}
	}
	return "", false
}

// find returns a tensor, which must have that shape.
func (c *checkpoint) find(name string, shape ...int) (source.Tensor, error) {
	stored, found := c.resolve(name)
	if !found {
		return nil, fmt.Errorf("%w: the weights have no tensor %s", hfconfig.ErrFormat, c.Spelling(name))
	}
	c.used[stored] = true
	t, err := c.Tensor(stored)
	if err == nil && !slices.Equal(t.Shape(), shape) {
		err = fmt.Errorf("%w: tensor %s has the shape %v, and %s implies %v", hfconfig.ErrFormat, c.Spelling(stored), t.Shape(), c.config, shape)
	}
	return t, err
}

// choose returns the first of a table's modules that is stored, or else the first of all.
// The rest count as wanted, since a checkpoint may save a tied matrix under each name.
func (c *checkpoint) choose(table family.Table) string {
	chosen := table[0]
	for _, module := range slices.Backward(table) {
		if stored, found := c.resolve(module + ".weight"); found {
			chosen, c.used[stored] = module, true
		}
	}
	return chosen
}

// layerPath matches the start of a name up to its first index, such as "model.layers.2.".
var layerPath = regexp.MustCompile(`^.*?\.\d+\.`)

// unused describes the tensors that were never wanted, or returns nil.
func (c *checkpoint) unused() error {
	var names []string
	usedLayers, extraLayers := map[string]bool{"": true}, map[string]bool{}
	for name, used := range c.used {
		if used {
			usedLayers[layerPath.FindString(c.Spelling(name))] = true
		} else if !c.harmless(name) {
			names = append(names, c.Spelling(name))
		}
	}
	if len(names) == 0 {
		return nil
	}
	for _, name := range names {
		if path := layerPath.FindString(name); !usedLayers[path] {
			extraLayers[strings.TrimSuffix(path, ".")] = true
		}
	}
	if len(extraLayers) > 0 {
		return fmt.Errorf("model: the weights have more layers than %s gives, so the text may be wrong; unused: %s",
			c.config, firstFew(slices.Collect(maps.Keys(extraLayers))))
	}
	return fmt.Errorf("model: the weights have tensors that %s has no use for, so the text may be wrong; unused: %s", c.config, firstFew(names))
}

// harmless reports whether a tensor is one that transformers would not use for text either.
func (c *checkpoint) harmless(name string) bool {
	if c.diagram.Companion != "" && strings.HasPrefix(strings.TrimPrefix(name, c.diagram.Prefix), c.diagram.Companion) {
		return true
	}
	if c.diagram.Multimodal && !strings.Contains(name, textModel) {
		return true
	}
	return slices.ContainsFunc(c.diagram.Leftovers, func(ending string) bool { return strings.HasSuffix(name, ending) })
}

func firstFew(names []string) string {
	const few = 3
	slices.Sort(names)
	if len(names) <= few {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:few], ", "), len(names)-few)
}
