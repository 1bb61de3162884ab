package hub

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// environment holds the settings that the HF_ variables give.
type environment struct {
	cacheDir     string
	endpoint     *url.URL
	token        string
	offline      bool
	noSymlinks   bool
	headTimeout  time.Duration
	stallTimeout time.Duration
}

func readEnvironment() (environment, error) {
	home := cmp.Or(os.Getenv("HF_HOME"), filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), "~/.cache"), "huggingface"))
	env := environment{
		cacheDir:     expandHome(cmp.Or(os.Getenv("HF_HUB_CACHE"), os.Getenv("HUGGINGFACE_HUB_CACHE"), filepath.Join(home, "hub"))),
		token:        strings.TrimSpace(os.Getenv("HF_TOKEN")),
		offline:      isSet("HF_HUB_OFFLINE"),
		noSymlinks:   isSet("HF_HUB_DISABLE_SYMLINKS"),
		headTimeout:  seconds("HF_HUB_ETAG_TIMEOUT"),
		stallTimeout: seconds("HF_HUB_DOWNLOAD_TIMEOUT"),
	}
	if startsAtHome(env.cacheDir) {
		return env, fmt.Errorf("hub: no home folder for the cache %s; set HF_HOME", env.cacheDir)
	}
	if env.token == "" {
		// Without a readable file the user is anonymous, and the hub says so where it matters.
		saved, _ := os.ReadFile(expandHome(cmp.Or(os.Getenv("HF_TOKEN_PATH"), filepath.Join(home, "token"))))
		env.token = strings.TrimSpace(strings.TrimPrefix(string(saved), byteOrderMark))
	}
	endpoint, err := url.Parse(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"))
	if err != nil || endpoint.Host == "" || (endpoint.Scheme != "http" && endpoint.Scheme != "https") {
		return env, fmt.Errorf("hub: HF_ENDPOINT is %q, not an http or https address", os.Getenv("HF_ENDPOINT"))
	}
	env.endpoint = endpoint
	return env, nil
}

func isSet(variable string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(os.Getenv(variable)))
}

func seconds(variable string) time.Duration {
	const longest = 24 * 60 * 60
	if s, err := strconv.ParseFloat(os.Getenv(variable), 64); err == nil && s > 0 {
		return time.Duration(min(s, longest) * float64(time.Second))
	}
	return 10 * time.Second
}

func startsAtHome(path string) bool {
	return path == "~" || strings.HasPrefix(filepath.ToSlash(path), "~/")
}

// expandHome replaces a leading ~, which shells leave alone in --model=~/dir and in quotes.
func expandHome(path string) string {
	if home, err := os.UserHomeDir(); err == nil && startsAtHome(path) {
		return filepath.Join(home, path[1:])
	}
	return path
}
