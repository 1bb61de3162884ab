package hub

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// noFileError means the hub answered "not found" when asked to describe a file.
type noFileError struct {
	// commit is set if the hub itself said that this commit lacks the file.
	// Any other 404 may come from a proxy or a mirror, and may not last.
	commit string
}

func (noFileError) Error() string { return "hub: no such file" }

func isNoFile(err error) bool { return errors.As(err, new(noFileError)) }

var errRedirects = errors.New("too many redirects")

var hashPattern = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)

// remoteFile is what the hub says about one file.
type remoteFile struct {
	name   string
	commit string
	hash   string // a Git blob's SHA-1, or the SHA-256 of a large file
	size   int64
}

// client asks the hub about one model.
type client struct {
	environment
	id   string
	http http.Client

	retrying  func(cause error, pause time.Duration)
	singleTry bool // no request is repeated
	answered  bool // some request has had an answer
}

func newClient(env environment, id string, retrying func(error, time.Duration)) *client {
	c := &client{environment: env, id: id, retrying: retrying}
	c.http.CheckRedirect = c.checkRedirect
	return c
}

func (c *client) checkRedirect(next *http.Request, via []*http.Request) error {
	// net/http keeps credentials for subdomains and other ports, which is where storage lives.
	if next.URL.Scheme != c.endpoint.Scheme || next.URL.Host != c.endpoint.Host {
		next.Header.Del("Authorization")
	}
	if next.Method == http.MethodHead && next.Response.Header.Get("X-Linked-Size") != "" {
		return http.ErrUseLastResponse // the redirect itself describes a large file
	}
	if len(via) >= 10 {
		return errRedirects
	}
	return nil
}

// request asks for a file from offset on. It turns a refusal into an error.
func (c *client) request(ctx context.Context, method, revision, name string, offset int64) (*http.Response, error) {
	address := c.endpoint.JoinPath(c.id, "resolve", url.PathEscape(revision), (&url.URL{Path: name}).EscapedPath())
	return c.send(ctx, method, address, revision, name, offset)
}

// send is request for any address of the hub. Revision and name are for messages.
func (c *client) send(ctx context.Context, method string, address *url.URL, revision, name string, offset int64) (*http.Response, error) {
	if c.offlineBy != "" {
		return nil, fmt.Errorf("%w: %s is set and %s is not complete in the cache %s", ErrNetwork, c.offlineBy, c.id, c.cacheDir)
	}
	req, err := http.NewRequestWithContext(ctx, method, address.String(), nil)
	if err != nil {
		return nil, fmt.Errorf("hub: %s of %s: %w", name, c.id, err)
	}
	req.Header.Set("User-Agent", "vkattn")
	req.Header.Set("Accept-Encoding", "identity") // sizes and ranges count the file's own bytes
	if c.token != "" {
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
	if offset > 0 {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, c.networkError(ctx, name, err)
	}
	c.answered = true
	if resp.StatusCode >= http.StatusBadRequest {
		_ = resp.Body.Close()
		return nil, c.refusal(resp, revision, name)
	}
	return resp, nil
}

func (c *client) networkError(ctx context.Context, name string, err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err // the address may be a signed link
	}
	failure := fmt.Errorf("%w: cannot get %s of %s from %s: %w", ErrNetwork, name, c.id, c.endpoint.Host, cmp.Or(context.Cause(ctx), err))
	if errors.Is(err, errRedirects) || errors.As(err, new(*tls.CertificateVerificationError)) {
		return failure
	}
	return transientError{error: failure}
}

func (c *client) refusal(resp *http.Response, revision, name string) error {
	advice := "set HF_TOKEN to an access token"
	if c.token != "" {
		advice = "check that HF_TOKEN, or the saved token, is valid and may read it"
	} else if c.anonymous {
		advice = "unset HF_HUB_DISABLE_IMPLICIT_TOKEN, which withholds any token"
	}
	switch code, status := resp.Header.Get("X-Error-Code"), resp.StatusCode; {
	case code == "GatedRepo":
		return fmt.Errorf("%w: accept the terms at %s and %s", ErrGated, c.endpoint.JoinPath(c.id).Redacted(), advice)
	case code == "RevisionNotFound":
		return fmt.Errorf("%w: %s has no revision %q", ErrUnknownModel, c.id, revision)
	case code == "RepoNotFound", status == http.StatusUnauthorized, status == http.StatusForbidden:
		// The hub gives one answer for a private model and for none.
		return fmt.Errorf("%w: %s answers %s for %s of %s; if the model is private, %s",
			ErrUnknownModel, c.endpoint.Host, resp.Status, name, c.id, advice)
	case status == http.StatusNotFound && resp.Request.Method == http.MethodHead:
		commit := resp.Header.Get("X-Repo-Commit")
		if code != "EntryNotFound" || !commitPattern.MatchString(commit) {
			return noFileError{}
		}
		return noFileError{commit}
	case isTransient(status):
		if status != http.StatusTooManyRequests {
			advice = "try again later"
		} else if c.token != "" {
			advice = "wait for the rate limit to pass"
		}
		return transientError{fmt.Errorf("hub: %s answers %s for %s of %s; %s", c.endpoint.Host, resp.Status, name, c.id, advice), askedWait(resp)}
	}
	return fmt.Errorf("%w: %s answers %s for %s of %s", ErrNetwork, c.endpoint.Host, resp.Status, name, c.id)
}

// describe asks for a file's commit, hash and size.
func (c *client) describe(ctx context.Context, revision, name string) (file remoteFile, err error) {
	err = c.retry(ctx, func() (gained bool, err error) {
		file, err = c.describeOnce(ctx, revision, name)
		return false, err
	})
	return file, err
}

func (c *client) describeOnce(ctx context.Context, revision, name string) (remoteFile, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, c.headTimeout, silence(c.headTimeout, "HF_HUB_ETAG_TIMEOUT"))
	defer cancel()
	resp, err := c.request(ctx, http.MethodHead, revision, name, 0)
	if err != nil {
		return remoteFile{}, err
	}
	_ = resp.Body.Close()

	etag := cmp.Or(header(resp, "X-Linked-Etag"), resp.Header.Get("Etag"))
	size, err := strconv.ParseInt(cmp.Or(resp.Header.Get("X-Linked-Size"), resp.Header.Get("Content-Length")), 10, 64)
	file := remoteFile{name: name, commit: header(resp, "X-Repo-Commit"), hash: strings.Trim(strings.TrimPrefix(etag, "W/"), `"`), size: size}
	// The commit and the hash become file names.
	if err != nil || size < 0 || !commitPattern.MatchString(file.commit) || !hashPattern.MatchString(file.hash) {
		return remoteFile{}, fmt.Errorf("%w: %s gives no valid commit, hash and size for %s of %s; check HF_ENDPOINT and any proxy",
			ErrNetwork, c.endpoint.Host, name, c.id)
	}
	return file, nil
}

// header returns the last value that a chain of redirects gave a header.
func header(resp *http.Response, key string) string {
	for ; resp != nil; resp = resp.Request.Response {
		if value := resp.Header.Get(key); value != "" {
			return value
		}
	}
	return ""
}

func silence(limit time.Duration, variable string) error {
	return fmt.Errorf("nothing arrived for %v (%s sets this limit)", limit, variable)
}
