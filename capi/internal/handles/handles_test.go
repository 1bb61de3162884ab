package handles

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

type closer func() error

func (c closer) Close() error { return c() }

func TestAnErrorDoesNotStopClosing(t *testing.T) {
	var (
		table  Table
		closed []string
	)
	failure := errors.New("failure")
	add := func(owner ID, name string, result error) ID {
		id, err := table.Add(owner, closer(func() error {
			closed = append(closed, name)
			return result
		}))
		require.NoError(t, err)
		return id
	}
	device := add(None, "device", nil)
	cache := add(device, "cache", nil)
	add(device, "recording", failure)
	add(cache, "sequence", nil)

	assert.ErrorIs(t, table.Close(device), failure)
	assert.Equal(t, []string{"recording", "sequence", "cache", "device"}, closed)
	assert.Empty(t, table.entries)
}

func TestAnObjectIsOpenUntilItOrAnOwnerCloses(t *testing.T) {
	type node struct {
		id       ID
		owner    *node
		named    bool // in a call of Close
		closings int
	}
	open := func(n *node) bool {
		for ; n != nil; n = n.owner {
			if n.named {
				return false
			}
		}
		return true
	}
	rapid.Check(t, func(t *rapid.T) {
		var (
			table Table
			nodes []*node
		)
		add := func(t *rapid.T, owner *node) {
			n, ownerID := &node{owner: owner}, None
			if owner != nil {
				ownerID = owner.id
			}
			var err error
			n.id, err = table.Add(ownerID, closer(func() error {
				n.closings++
				return nil
			}))
			if !open(owner) {
				require.ErrorIs(t, err, ErrUnknown)
				require.Equal(t, 1, n.closings)
				return
			}
			require.NoError(t, err)
			require.False(t, slices.ContainsFunc(nodes, func(o *node) bool { return o.id == n.id }))
			nodes = append(nodes, n)
		}
		add(t, nil)
		t.Repeat(map[string]func(*rapid.T){
			"root":  func(t *rapid.T) { add(t, nil) },
			"owned": func(t *rapid.T) { add(t, rapid.SampledFrom(nodes).Draw(t, "owner")) },
			"close": func(t *rapid.T) {
				n := rapid.SampledFrom(nodes).Draw(t, "closed")
				require.Equal(t, open(n), table.Close(n.id) == nil)
				n.named = true
			},
			"": func(t *rapid.T) {
				for _, n := range nodes {
					require.Equal(t, open(n), table.Get(n.id) != nil)
					require.Equal(t, open(n), n.closings == 0)
					require.LessOrEqual(t, n.closings, 1)
				}
			},
		})
	})
}
