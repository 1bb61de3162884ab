package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

const released = `package shop

import "example.invalid/shop/internal/stock"

const Third = 1.0 / 3

var Shelves map[stock.Item]*Cart

type Size struct{ Width int }

type Cart struct {
	Total int
	owner string
}

func (c *Cart) Add(n int) {}
`

// moduleWith writes a small module whose public package has the given source.
func moduleWith(t *testing.T, source string) string {
	root := t.TempDir()
	require.NoError(t, os.CopyFS(root, fstest.MapFS{
		"go.mod":                  {Data: []byte("module example.invalid/shop\ngo 1.26\n")},
		"shop.go":                 {Data: []byte(source)},
		"internal/stock/stock.go": {Data: []byte("package stock\ntype Item int\ntype Size struct{ Width int }\n")},
	}))
	return root
}

func TestCheckFindsBreaksAndAllowsAdditions(t *testing.T) {
	baseline := filepath.Join(t.TempDir(), "release.txt")
	require.NoError(t, renew(moduleWith(t, released), baseline))
	require.NoError(t, check(moduleWith(t, released+"func (c *Cart) Empty() {}"), baseline))

	for _, c := range []struct{ old, new, want string }{
		{"Shelves", "shelves", "Shelves: removed"},
		{"Total int", "", "Cart.Total: removed"},
		{"n int", "n int64", "(*Cart).Add: changed"},
		{"1.0 / 3", "0.333", "Third: value changed"},
		{"owner string", "owners []string", "Cart: old is comparable"},
		{"Size struct{ Width int }", "Size = stock.Size", "Size: changed"},
		{"package shop", "package main", "shop: removed"},
	} {
		changed := strings.Replace(released, c.old, c.new, 1) + "func main() {}"
		require.ErrorContains(t, check(moduleWith(t, changed), baseline), c.want)
	}
}
