package hub

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/vkattn/vkattn/internal/atomicfile"
)

// Shared caches rely on the umask to decide who else may read and write.
const (
	folderMode = 0o777
	fileMode   = 0o666
)

var commitPattern = regexp.MustCompile(`^[0-9a-f]{40}$`)

// repoCache is one model's part of the hub cache:
//
//	blobs/HASH              contents; HASH.incomplete while they arrive
//	refs/REVISION           the commit of a branch or tag
//	snapshots/COMMIT/NAME   a link to a blob, or the file itself
//	.no_exist/COMMIT/NAME   a note that the commit has no such file
type repoCache struct {
	dir        string
	lockDir    string
	noSymlinks bool
}

func newRepoCache(env environment, id string) repoCache {
	name := "models--" + strings.ReplaceAll(id, "/", "--")
	return repoCache{
		dir:        filepath.Join(env.cacheDir, name),
		lockDir:    filepath.Join(env.cacheDir, ".locks", name),
		noSymlinks: env.noSymlinks,
	}
}

func (c repoCache) blob(hash string) string       { return filepath.Join(c.dir, "blobs", hash) }
func (c repoCache) snapshot(commit string) string { return filepath.Join(c.dir, "snapshots", commit) }
func (c repoCache) file(commit, name string) string {
	return filepath.Join(c.snapshot(commit), name)
}

// commit returns the commit that a revision last stood for.
func (c repoCache) commit(revision string) (string, bool) {
	if commitPattern.MatchString(revision) {
		return revision, true
	}
	saved, err := os.ReadFile(filepath.Join(c.dir, "refs", revision))
	commit := strings.TrimSpace(string(saved))
	return commit, err == nil && commitPattern.MatchString(commit)
}

func (c repoCache) setCommit(revision, commit string) error {
	if saved, _ := c.commit(revision); saved == commit {
		return nil
	}
	return c.writeAtomically(filepath.Join(c.dir, "refs", revision), strings.NewReader(commit))
}

func (c repoCache) absenceNote(commit, name string) string {
	return filepath.Join(c.dir, ".no_exist", commit, name)
}

func (c repoCache) knownAbsent(commit, name string) bool { return isFile(c.absenceNote(commit, name)) }

// markAbsent only saves later requests, so a cache that cannot be written is no error.
func (c repoCache) markAbsent(commit, name string) {
	note := c.absenceNote(commit, name)
	if os.MkdirAll(filepath.Dir(note), folderMode) == nil {
		_ = os.WriteFile(note, nil, fileMode)
	}
}

// markPresent withdraws a false note, which huggingface_hub would believe over the file itself.
func (c repoCache) markPresent(commit, name string) { _ = os.Remove(c.absenceNote(commit, name)) }

// runnable reports whether a snapshot has the files that no model runs without.
func (c repoCache) runnable(commit string) bool {
	_, err := WeightFiles(c.snapshot(commit))
	return err == nil && isFile(c.file(commit, configFile))
}

// settled reports whether a snapshot has a file, or is known never to get it.
func (c repoCache) settled(commit, name string) bool {
	return isFile(c.file(commit, name)) || c.knownAbsent(commit, name)
}

// publish makes a blob appear at path. Without symbolic links, a fresh blob moves there and
// an older one, which other snapshots may point to, is copied. The caller holds the blob's lock.
func (c repoCache) publish(blob, path string, fresh bool) error {
	if err := os.MkdirAll(filepath.Dir(path), folderMode); err != nil {
		return err
	}
	// A link whose blob was deleted is in the way.
	if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if target, err := filepath.Rel(filepath.Dir(path), blob); err == nil && !c.noSymlinks && os.Symlink(target, path) == nil {
		return nil
	}
	if fresh {
		return os.Rename(blob, path)
	}
	source, err := os.Open(blob)
	if err != nil {
		return err
	}
	return errors.Join(c.writeAtomically(path, source), source.Close())
}

// writeAtomically replaces path in one step, so that no reader sees part of it.
// The draft lies outside refs and snapshots, where every file has a meaning.
func (c repoCache) writeAtomically(path string, content io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(path), folderMode); err != nil {
		return err
	}
	return atomicfile.WriteVia(c.dir, path, func(w io.Writer) error {
		_, err := io.Copy(w, content)
		return err
	})
}

// cacheError explains a failure of the file system. It passes nil through.
func cacheError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("hub: cannot write the cache (HF_HUB_CACHE chooses its place): %w", err)
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
