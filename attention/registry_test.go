package attention_test

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/paged"
)

// filler is a user's implementation: causal only, it fills Out with one word.
type filler struct {
	name string
	word uint32
}

func (f filler) Name() string { return f.name }

func (filler) Supports(c attention.Config) error {
	if c.Masking != attention.Causal {
		return errors.New("causal only")
	}
	return nil
}

func (f filler) New(_ *engine.Device, _ attention.Config, o attention.Options) (attention.Implementation, error) {
	f.word, _ = o["word"].(uint32)
	return f, nil
}

func (filler) KVBlockSize() int { return 32 }
func (filler) QBlockSize() int  { return 2 }

func (f filler) BuildAtoms(atoms []attention.Atom, plan *attention.Plan) []attention.Atom {
	for i := range plan.Len() {
		atoms = plan.AppendAtoms(atoms, i, f.QBlockSize())
	}
	return atoms
}

func (f filler) Forward(rec *engine.Recording, _ *attention.Plan, args attention.Args) error {
	rec.Fill(args.Out.Range(), f.word)
	return nil
}

func TestRegistry(t *testing.T) {
	dev := enginetest.Device(t)
	name := fmt.Sprint("filler", len(attention.Names()))
	require.NoError(t, attention.Register(filler{name: name}))
	require.ErrorIs(t, attention.Register(filler{name: name}), attention.ErrDuplicateImplementation)
	require.ErrorIs(t, attention.Register(filler{name: attention.Tuned}), attention.ErrDuplicateImplementation)
	require.ErrorIs(t, attention.Register(filler{}), engine.ErrInvalid)
	require.ErrorIs(t, attention.Register(nil), engine.ErrInvalid)
	assert.Subset(t, attention.Names(), []string{name, attention.Tuned, attention.Reference})
	assert.True(t, slices.IsSorted(attention.Names()))

	config, implementation := attention.Classes()
	assert.Equal(t, reflect.TypeOf(small), config)
	assert.True(t, reflect.TypeFor[filler]().Implements(implementation))

	_, err := attention.Instantiate(dev, "absent", small, nil)
	require.ErrorIs(t, err, attention.ErrUnknownImplementation)
	assert.ErrorContains(t, err, "paged")
	unmasked := small
	unmasked.Masking = attention.NoMasking
	_, err = attention.Instantiate(dev, name, unmasked, nil)
	require.ErrorIs(t, err, attention.ErrUnsupportedConfig)
	assert.ErrorContains(t, attention.Supports(name, unmasked), "causal only")
	require.NoError(t, attention.Supports(name, small))

	attn, err := attention.Instantiate(dev, name, small, attention.Options{"word": uint32(0x40000000)})
	require.NoError(t, err)
	assert.Equal(t, name, attn.Name())
	assert.Equal(t, attention.Options{"word": uint32(0x40000000)}, attn.Options())
	assert.InEpsilon(t, 0.35355339, attn.Config().Scale, 1e-6)
	assert.Equal(t, []int{32, 2}, []int{attn.KVBlockSize(), attn.QBlockSize()})

	plan, err := attn.PlanLengths([]paged.Entry{appended(31, 3)})
	require.NoError(t, err)
	assert.Equal(t, []attention.Atom{{Len: 2, Position: 31, Extent: 33, Blocks: 2}, {Start: 2, Len: 1, Position: 33, Extent: 34, Blocks: 2}}, plan.Atoms())
	out := enginetest.Tensor(t, dev, engine.F32, nil, 3)
	enginetest.Run(t, dev, func(rec *engine.Recording) { attn.Forward(rec, plan, attention.Args{Out: out}) })
	assert.Equal(t, repeat(2, 3), enginetest.Floats(t, out))
}
