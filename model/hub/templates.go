package hub

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"path"
)

const (
	templateFolder  = "additional_chat_templates"
	maxListingBytes = 1 << 20
)

// fetchTemplates fetches the model's named chat templates. As in transformers, a model
// whose folder cannot be listed is taken to have none: many mirrors serve only files.
func (f *fetcher) fetchTemplates(ctx context.Context, commit string) error {
	names, err := f.client.list(ctx, commit, templateFolder)
	if err != nil {
		return ctx.Err()
	}
	for _, name := range names {
		// The hub's names become paths in the cache.
		if !staysInside(name) || path.Dir(name) != templateFolder || path.Ext(name) != ".jinja" {
			continue
		}
		err := f.fetch(ctx, commit, name)
		if err != nil && !isNoFile(err) {
			return err
		}
	}
	return nil
}

// list returns the paths of the files on the first page of a folder's listing.
func (c *client) list(ctx context.Context, commit, folder string) (names []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, c.headTimeout)
	defer cancel()
	resp, err := c.send(ctx, http.MethodGet, c.endpoint.JoinPath("api/models", c.id, "tree", commit, folder), commit, folder, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }() // it was only read
	var entries []struct{ Type, Path string }
	err = json.NewDecoder(io.LimitReader(resp.Body, maxListingBytes)).Decode(&entries)
	for _, entry := range entries {
		if entry.Type == "file" {
			names = append(names, entry.Path)
		}
	}
	return names, err
}
