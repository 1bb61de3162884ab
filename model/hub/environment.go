package hub

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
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
	anonymous    bool   // no token may be sent
	offlineBy    string // the variable that forbids requests, if any
	noSymlinks   bool
	headTimeout  time.Duration
	stallTimeout time.Duration
}

func readEnvironment() (environment, error) {
	home := expandPath(cmp.Or(os.Getenv("HF_HOME"), filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), "~/.cache"), "huggingface")))
	env := environment{
		cacheDir:     expandPath(cmp.Or(os.Getenv("HF_HUB_CACHE"), os.Getenv("HUGGINGFACE_HUB_CACHE"), filepath.Join(home, "hub"))),
		anonymous:    isSet("HF_HUB_DISABLE_IMPLICIT_TOKEN"),
		offlineBy:    offlineVariable(),
		noSymlinks:   isSet("HF_HUB_DISABLE_SYMLINKS"),
		headTimeout:  seconds("HF_HUB_ETAG_TIMEOUT"),
		stallTimeout: seconds("HF_HUB_DOWNLOAD_TIMEOUT"),
	}
	if startsAtHome(env.cacheDir) {
		return env, fmt.Errorf("hub: no home folder for the cache %s; set HF_HOME", env.cacheDir)
	}
	if !env.anonymous {
		env.token = readToken(home)
	}
	endpoint, err := url.Parse(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"))
	if err != nil || endpoint.Host == "" || (endpoint.Scheme != "http" && endpoint.Scheme != "https") {
		return env, fmt.Errorf("hub: HF_ENDPOINT is %q, not an http or https address", os.Getenv("HF_ENDPOINT"))
	}
	env.endpoint = endpoint
	return env, nil
}

// offlineVariable returns the variable that forbids requests, or "". The first that has a value decides.
func offlineVariable() string {
	variable := "HF_HUB_OFFLINE"
	if os.Getenv(variable) == "" {
		variable = "TRANSFORMERS_OFFLINE"
	}
	if !isSet(variable) {
		return ""
	}
	return variable
}

func readToken(home string) string {
	clean := strings.NewReplacer("\r", "", "\n", "", byteOrderMark, "")
	token := strings.TrimSpace(clean.Replace(cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN"))))
	if token != "" {
		return token
	}
	// Without a readable file the user is anonymous, and the hub says so where it matters.
	saved, _ := os.ReadFile(expandPath(cmp.Or(os.Getenv("HF_TOKEN_PATH"), filepath.Join(home, "token"))))
	return strings.TrimSpace(clean.Replace(string(saved)))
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

var variablePattern = regexp.MustCompile(`\$\w+|\$\{[^}]*\}|%\w+%`)

// expandPath replaces a leading ~ and then $NAME, ${NAME} and on Windows %NAME%.
// Unlike os.ExpandEnv, and like Python, it leaves an unset variable as it is written.
func expandPath(path string) string {
	return variablePattern.ReplaceAllStringFunc(expandHome(path), func(written string) string {
		value, set := os.LookupEnv(strings.Trim(written, "${}%"))
		if !set || written[0] == '%' && runtime.GOOS != "windows" {
			return written
		}
		return value
	})
}

// expandHome replaces a leading ~, which shells leave alone in --model=~/dir and in quotes.
func expandHome(path string) string {
	if home, err := os.UserHomeDir(); err == nil && startsAtHome(path) {
		return filepath.Join(home, path[1:])
	}
	return path
}
