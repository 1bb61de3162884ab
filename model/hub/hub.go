// Package hub turns a model argument, a path or a Hugging Face id, into a local folder or GGUF file.
//
// Downloads go to the standard hub cache, which the package shares with Python's huggingface_hub:
// each reads what the other wrote. Only the files that inference needs are fetched. A broken
// download resumes, every file is checked against its size and hash, and a cached model is used
// without touching the network. Goroutines and processes may resolve the same model at once.
//
// These variables have their usual meaning:
//
//	HF_HUB_CACHE                   the cache; else HUGGINGFACE_HUB_CACHE, or $HF_HOME/hub
//	HF_HOME                        by default $XDG_CACHE_HOME/huggingface or ~/.cache/huggingface
//	HF_ENDPOINT                    the hub's address
//	HF_TOKEN                       an access token; else HUGGING_FACE_HUB_TOKEN, or the token file
//	HF_TOKEN_PATH                  the token file; by default $HF_HOME/token
//	HF_HUB_DISABLE_IMPLICIT_TOKEN  send no token
//	HF_HUB_OFFLINE                 use the cache alone; else TRANSFORMERS_OFFLINE
//	HF_HUB_DISABLE_SYMLINKS        store plain files, as on systems that refuse symbolic links
//	HF_HUB_ETAG_TIMEOUT            seconds to wait for a file's description; by default 10
//	HF_HUB_DOWNLOAD_TIMEOUT        seconds that a download may stall; by default 10
//
// Their paths may start with ~ and name other variables. The token is sent to the endpoint only,
// never to a host that it redirects to.
//
// A broken connection, a timeout and the statuses 408, 429, 500, 502, 503 and 504 get five more
// tries, after 1, 2, 4, 8 and 8 seconds, or an eighth of that if the hub has not answered yet.
// A wait that the hub asks for, in Retry-After or RateLimit, is obeyed up to ten minutes.
package hub

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/vkattn/vkattn/internal/gguf"
)

var (
	// ErrNoFolder means the argument is a path, but not that of a folder or a GGUF file.
	ErrNoFolder = errors.New("hub: no such model folder")
	// ErrUnknownModel means the hub has no such model or revision, or does not show it to this user.
	ErrUnknownModel = errors.New("hub: unknown model")
	// ErrGated means the model's terms must be accepted, and a token given, before it can be fetched.
	ErrGated = errors.New("hub: gated model")
	// ErrNetwork means files are needed from a hub that cannot be reached, or is failing or busy. A later call resumes.
	ErrNetwork = errors.New("hub: no network")
	// ErrNoWeights means the model lacks weights in the safetensors format, or some of them.
	ErrNoWeights = errors.New("hub: no safetensors weights")
	// ErrNoFile means the GGUF file is not there, or a type names none of a model's files, or several.
	ErrNoFile = errors.New("hub: no such GGUF file")
	// ErrCorrupt means a download failed its size or hash check, or a weight index is invalid.
	ErrCorrupt = errors.New("hub: corrupt model file")
)

// Options adjusts Resolve. The zero value is ready to use, and goroutines may share one.
type Options struct {
	// Refresh asks the hub whether the revision has moved, even if the model is cached,
	// and asks again for files that the cache notes as absent, and for further chat templates.
	Refresh bool
	// Progress, if set, is called on Resolve's goroutine as a file arrives. The first call for
	// a file gives the bytes kept from an earlier attempt, and in the last done equals total.
	Progress func(file string, done, total int64)
	// Retrying, if set, is called on Resolve's goroutine before each pause between two tries.
	Retrying func(cause error, pause time.Duration)
}

const configFile = "config.json"

// optionalFiles lists the files that are fetched if the model has them.
func optionalFiles() []string {
	return []string{
		"generation_config.json", "tokenizer.json", "tokenizer_config.json",
		"special_tokens_map.json", "chat_template.jinja",
	}
}

// topUpTimeout bounds each question about an optional file of a model that already works.
const topUpTimeout = 2 * time.Second

var idPattern = regexp.MustCompile(`^(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}$`)

// Resolve returns the path of a model, and downloads what the cache lacks. The argument is an
// existing folder, or an id such as "google/flan-t5-small", optionally followed by "@" and a
// branch, tag or commit. A folder wins over an id of the same name.
//
// The path is a folder, unless the argument is a GGUF file, or an id with ":" and a type or a
// file's name, as in "owner/name-GGUF:Q4_K_M". Only that file is then fetched, in all its parts.
func Resolve(ctx context.Context, model string, opts Options) (string, error) {
	path := expandHome(model)
	info, statErr := os.Stat(path)
	if statErr == nil && (info.IsDir() || gguf.Is(path)) {
		return path, nil
	}
	if statErr == nil {
		return "", fmt.Errorf("%w: %q is a file; name a GGUF file, or the folder that holds %s", ErrNoFolder, model, configFile)
	}
	id, revision, tag, pinned, tagged := splitArgument(model)
	if !tagged && isGGUF(model) {
		return "", fmt.Errorf("%w: %w; a file on the hub is named as OWNER/REPO:TYPE", ErrNoFile, statErr)
	}
	if !idPattern.MatchString(id) || strings.Contains(id, "--") || strings.Contains(id, "..") {
		return "", fmt.Errorf("%w: %w, and %q is not a Hugging Face id such as owner/name", ErrNoFolder, statErr, model)
	}
	if !pinned {
		revision = "main"
	}
	if !staysInside(revision) {
		return "", fmt.Errorf("%w: %q is not a branch, tag or commit of %s", ErrUnknownModel, revision, id)
	}
	if tagged && !staysInside(tag) {
		return "", fmt.Errorf("%w: %q is neither a type nor a file of %s", ErrNoFile, tag, id)
	}
	env, err := readEnvironment()
	if err != nil {
		return "", err
	}
	f := &fetcher{client: newClient(env, id, opts.Retrying), cache: newRepoCache(env, id), progress: opts.Progress, refresh: opts.Refresh}
	if tagged {
		path, err = f.resolveGGUF(ctx, revision, tag)
	} else {
		path, err = f.resolve(ctx, revision)
	}
	switch {
	case err == nil:
		return path, nil
	case ctx.Err() != nil:
		return "", fmt.Errorf("hub: fetching %s: %w", model, context.Cause(ctx))
	case !pinned && !tagged && (errors.Is(err, ErrUnknownModel) || errors.Is(err, ErrNetwork) && !f.client.answered):
		return "", fmt.Errorf("%w; there is no folder %q either", err, model)
	}
	return "", err
}

// splitArgument reads ID@REVISION:TAG, where the last two are optional and may change places.
// The letter of a Windows drive is no id.
func splitArgument(model string) (id, revision, tag string, pinned, tagged bool) {
	id, tag, tagged = strings.Cut(model, ":")
	if len(id) == 1 {
		id, tag, tagged = model, "", false
	}
	id, revision, pinned = strings.Cut(id, "@")
	if !pinned {
		tag, revision, pinned = strings.Cut(tag, "@")
	}
	return id, revision, tag, pinned, tagged
}

// fetcher fills one model's cache from the hub.
type fetcher struct {
	client   *client
	cache    repoCache
	progress func(file string, done, total int64)
	refresh  bool
}

func (f *fetcher) resolve(ctx context.Context, revision string) (string, error) {
	commit, cached := f.cache.commit(revision)
	if !cached || f.refresh || !f.cache.runnable(commit) {
		return f.fetchRevision(ctx, revision)
	}
	// Another client may have left out optional files. The model works without the hub's
	// answer, which is worth a wait only if it may bring the tokenizer.
	if f.cache.settled(commit, "tokenizer.json") {
		f.client.headTimeout = min(f.client.headTimeout, topUpTimeout)
		f.client.singleTry = true
	}
	err := f.fetchOptional(ctx, commit)
	needed := !f.cache.settled(commit, "tokenizer.json") && !errors.Is(err, ErrNetwork)
	if err != nil && (needed || ctx.Err() != nil || errors.Is(err, ErrCorrupt)) {
		return "", err
	}
	return f.cache.snapshot(commit), nil
}

func (f *fetcher) fetchRevision(ctx context.Context, revision string) (string, error) {
	config, err := f.client.describe(ctx, revision, configFile)
	if isNoFile(err) {
		return "", fmt.Errorf("%w: the hub has no %s for %s at revision %s%s", ErrUnknownModel, configFile, f.client.id, revision, f.ggufHint(ctx, revision))
	}
	if err != nil {
		return "", err
	}
	// Later requests name the commit, so a push during the download cannot mix two versions.
	commit := config.commit
	if err := f.download(ctx, config); err != nil {
		return "", err
	}
	if err := f.fetchOptional(ctx, commit); err != nil {
		return "", err
	}
	if err := f.fetchTemplates(ctx, commit); err != nil {
		return "", err
	}
	if err := f.fetchWeights(ctx, commit); err != nil {
		return "", err
	}
	if err := f.cache.setCommit(revision, commit); err != nil {
		return "", cacheError(err)
	}
	return f.cache.snapshot(commit), nil
}

func (f *fetcher) fetchOptional(ctx context.Context, commit string) error {
	for _, name := range optionalFiles() {
		if f.cache.knownAbsent(commit, name) && !f.refresh {
			continue
		}
		err := f.fetch(ctx, commit, name)
		if err != nil && !isNoFile(err) {
			return err
		}
	}
	return nil
}

func (f *fetcher) fetchWeights(ctx context.Context, commit string) error {
	err := f.fetch(ctx, commit, singleWeights)
	if isNoFile(err) {
		err = f.fetch(ctx, commit, weightIndex)
	}
	if isNoFile(err) {
		return fmt.Errorf("%w: %s has neither %s nor %s%s", ErrNoWeights, f.client.id, singleWeights, weightIndex, f.ggufHint(ctx, commit))
	}
	if err != nil {
		return err
	}
	names, err := weightNames(f.cache.snapshot(commit))
	if err != nil {
		return err
	}
	for _, name := range names {
		err := f.fetch(ctx, commit, name)
		if isNoFile(err) {
			return fmt.Errorf("%w: %s lacks %s, which its index lists", ErrNoWeights, f.client.id, name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// fetch puts one file in the commit's snapshot, unless it is there.
func (f *fetcher) fetch(ctx context.Context, commit, name string) error {
	if isFile(f.cache.file(commit, name)) {
		return nil
	}
	file, err := f.client.describe(ctx, commit, name)
	absent, _ := errors.AsType[noFileError](err)
	if absent.commit != "" {
		f.cache.markAbsent(absent.commit, name)
	}
	if err != nil {
		return err
	}
	f.cache.markPresent(commit, name)
	file.commit = commit
	return f.download(ctx, file)
}

// staysInside reports whether a slash-separated name stays within its folder on every system.
func staysInside(name string) bool {
	if !fs.ValidPath(name) || name == "." || strings.ContainsAny(name, `\:`) {
		return false
	}
	_, err := filepath.Localize(name)
	return err == nil
}
