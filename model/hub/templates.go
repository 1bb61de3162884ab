package hub

import (
	"context"
	"path"
)

const templateFolder = "additional_chat_templates"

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
