package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/vkattn/vkattn/internal/gguf"
)

// resolveGGUF returns the first part of the one GGUF file that a tag names, and fetches nothing else.
func (f *fetcher) resolveGGUF(ctx context.Context, revision, tag string) (string, error) {
	commit, cached := f.cache.commit(revision)
	held, found := "", false
	if cached && !f.refresh {
		held, found = f.cache.completeGGUF(commit, tag)
	}
	if found && !ofOtherType(held, tag) {
		return f.cache.file(commit, held), nil
	}
	name, err := f.findGGUF(ctx, revision, tag)
	if found && errors.Is(err, ErrNetwork) {
		return f.cache.file(commit, held), nil
	}
	if err != nil {
		return "", err
	}

	parts := gguf.Parts(name)
	at := revision // later requests name the commit, so that a push cannot mix two versions
	for i, part := range parts {
		file, err := f.client.describe(ctx, at, part)
		if isNoFile(err) {
			return "", fmt.Errorf("%w: %s has no file %s", ErrNoFile, f.client.id, part)
		}
		if err != nil {
			return "", err
		}
		if i == 0 {
			at = file.commit
		}
		file.commit = at
		if err := f.download(ctx, file); err != nil {
			return "", err
		}
	}
	if err := f.cache.setCommit(revision, at); err != nil {
		return "", cacheError(err)
	}
	return f.cache.file(at, parts[0]), nil
}

// findGGUF needs no listing for a tag that is a file's name.
func (f *fetcher) findGGUF(ctx context.Context, revision, tag string) (string, error) {
	if isGGUF(tag) {
		return tag, nil
	}
	var names []string
	err := f.client.retry(ctx, func() (gained bool, err error) {
		names, err = f.client.list(ctx, revision, "")
		return false, err
	})
	if err != nil && f.client.answered {
		return "", fmt.Errorf("%w; where files cannot be listed, name one, as in %s:FILE.gguf", err, f.client.id)
	}
	if err != nil {
		return "", err
	}
	switch matches := matchGGUF(names, tag); len(matches) {
	case 0:
		return "", fmt.Errorf("%w: %s has none of the type %s%s", ErrNoFile, f.client.id, tag, cmp.Or(offer(f.client.id, names), ", nor of any other"))
	case 1:
		return matches[0], nil
	default:
		return "", fmt.Errorf("%w: %s has several of the type %s; put one's name after the colon: %s", ErrNoFile, f.client.id, tag, strings.Join(matches, ", "))
	}
}

// ggufHint returns words to add to an error about a model that may have only GGUF files.
func (f *fetcher) ggufHint(ctx context.Context, revision string) string {
	names, _ := f.client.list(ctx, revision, "") // the hint is optional
	return offer(f.client.id, names)
}

// completeGGUF finds the file that a tag names in a snapshot, if all its parts are there.
func (c repoCache) completeGGUF(commit, tag string) (name string, found bool) {
	var names []string
	_ = fs.WalkDir(os.DirFS(c.snapshot(commit)), ".", func(name string, _ fs.DirEntry, _ error) error {
		names = append(names, name)
		return nil // what cannot be read is not cached
	})
	matches := []string{tag}
	if !isGGUF(tag) {
		matches = matchGGUF(names, tag)
	}
	if len(matches) != 1 {
		return "", false
	}
	parts := gguf.Parts(matches[0])
	return parts[0], !slices.ContainsFunc(parts, func(part string) bool { return !isFile(c.file(commit, part)) })
}

func isGGUF(name string) bool { return strings.EqualFold(path.Ext(name), gguf.Extension) }

var (
	// companion matches files that go beside a model: image encoders, drafts and calibration data.
	companion = regexp.MustCompile(`(?i)mmproj|^(mtp|eagle3|dflash)-|^imatrix`)
	ending    = regexp.MustCompile(`(?i)(-\d{5}-of-\d{5})?\.gguf$`)
	// typeAtEnd matches a type, with the mark of Unsloth's own mixes.
	typeAtEnd = regexp.MustCompile(`(?i)(?:^|[-._/])((?:UD-)?(?:[IT]?Q\d\w*|B?FP?\d+|MXFP4\w*))$`)
)

// models returns a name for each model among some files, by the name without its ending.
func models(names []string) map[string]string {
	byStem := map[string]string{}
	for _, name := range names {
		// The hub's names become paths in the cache.
		if isGGUF(name) && staysInside(name) && !companion.MatchString(path.Base(name)) {
			stem := ending.ReplaceAllString(name, "")
			byStem[stem] = max(byStem[stem], gguf.Parts(name)[0]) // a single file rather than its parts
		}
	}
	return byStem
}

func typeOf(stem string) string {
	if match := typeAtEnd.FindStringSubmatch(stem); match != nil {
		return match[1]
	}
	return ""
}

// ofOtherType reports whether a file that matches a tag ends in another type, as UD-Q4_K_M is
// for Q4_K_M. The hub may then have a better match.
func ofOtherType(name, tag string) bool {
	own := typeOf(ending.ReplaceAllString(name, ""))
	return !isGGUF(tag) && own != "" && !strings.EqualFold(own, tag)
}

// matchGGUF returns the models whose type is tag, or else those that have it as a word of their name.
func matchGGUF(names []string, tag string) []string {
	word := regexp.MustCompile(`(?i)(^|[-._/])` + regexp.QuoteMeta(tag) + `($|[-./])`)
	var exact, loose []string
	for stem, name := range models(names) {
		if strings.EqualFold(typeOf(stem), tag) {
			exact = append(exact, name)
		} else if word.MatchString(stem) {
			loose = append(loose, name)
		}
	}
	if exact == nil {
		exact = loose
	}
	slices.Sort(exact)
	return exact
}

// offer returns words that list the types among some files, or nothing if there are none.
func offer(id string, names []string) string {
	var tags []string
	for stem, name := range models(names) {
		tags = append(tags, cmp.Or(typeOf(stem), name))
	}
	if tags == nil {
		return ""
	}
	slices.Sort(tags)
	return fmt.Sprintf("; name one of its GGUF files as %s:TYPE, where TYPE is one of %s", id, strings.Join(slices.Compact(tags), ", "))
}
