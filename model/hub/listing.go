package hub

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
)

const (
	maxPageBytes = 16 << 20
	maxPages     = 32
)

// nextPage matches the query of the link to a listing's next page. Its host is not followed.
var nextPage = regexp.MustCompile(`<[^>?]*\?([^>]*)>; *rel="next"`)

// list returns the paths of the files in a folder and below it. The empty folder is the whole model.
func (c *client) list(ctx context.Context, revision, folder string) (names []string, err error) {
	address := c.endpoint.JoinPath("api/models", c.id, "tree", url.PathEscape(revision), folder)
	address.RawQuery = "recursive=true"
	for page := 0; page < maxPages && address.RawQuery != ""; page++ {
		var more []string
		more, address.RawQuery, err = c.listPage(ctx, address, revision)
		if err != nil {
			return nil, err
		}
		names = append(names, more...)
	}
	return names, nil
}

func (c *client) listPage(ctx context.Context, address *url.URL, revision string) (names []string, nextQuery string, err error) {
	const subject = "the list of files"
	ctx, cancel := context.WithTimeoutCause(ctx, c.headTimeout, silence(c.headTimeout, "HF_HUB_ETAG_TIMEOUT"))
	defer cancel()
	resp, err := c.send(ctx, http.MethodGet, address, revision, subject, 0)
	if err != nil {
		return nil, "", err
	}
	defer func() { _ = resp.Body.Close() }() // it was only read
	page, err := io.ReadAll(io.LimitReader(resp.Body, maxPageBytes))
	if err != nil {
		return nil, "", c.networkError(ctx, subject, err)
	}
	var entries []struct{ Type, Path string }
	if err := json.Unmarshal(page, &entries); err != nil {
		return nil, "", fmt.Errorf("%w: %s gives no valid list of the files of %s", ErrNetwork, c.endpoint.Host, c.id)
	}
	for _, entry := range entries {
		if entry.Type == "file" {
			names = append(names, entry.Path)
		}
	}
	if link := nextPage.FindStringSubmatch(resp.Header.Get("Link")); link != nil {
		nextQuery = link[1]
	}
	return names, nextQuery, nil
}
