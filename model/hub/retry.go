package hub

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"time"
)

// The count and the pauses are huggingface_hub's.
const (
	mostRetries  = 5
	firstPause   = time.Second // doubles with each retry
	longestPause = 8 * time.Second
	// longestWait is the most that the hub may ask for.
	longestWait = 10 * time.Minute
)

// transientError is an ErrNetwork that another try may not meet.
type transientError struct {
	error
	wait time.Duration // that the hub asked for, or 0
}

func (e transientError) Is(target error) bool { return target == ErrNetwork }
func (e transientError) Unwrap() error        { return e.error }

func isTransient(status int) bool {
	return slices.Contains([]int{
		http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusInternalServerError,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout,
	}, status)
}

var spentRateLimit = regexp.MustCompile(`"\w+"\s*;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d+)`)

// askedWait returns the wait that a refusal asks for, with a second to spare, or 0.
func askedWait(resp *http.Response) time.Duration {
	text := resp.Header.Get("Retry-After")
	limit := spentRateLimit.FindStringSubmatch(resp.Header.Get("RateLimit"))
	if limit != nil && resp.StatusCode == http.StatusTooManyRequests {
		text = limit[1]
	}
	date, err := http.ParseTime(text)
	if err == nil {
		return max(time.Until(date).Round(time.Second), 0) + time.Second
	}
	seconds, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		return 0
	}
	return time.Duration(seconds+1) * time.Second
}

// retry repeats try while it fails with a transientError. A try that gains something starts the count anew.
func (c *client) retry(ctx context.Context, try func() (gained bool, err error)) error {
	for retries := 0; ; retries++ {
		gained, err := try()
		if gained {
			retries = 0
		}
		failure, transient := errors.AsType[transientError](err)
		switch {
		case !transient || c.singleTry || ctx.Err() != nil:
			return err
		case failure.wait > longestWait:
			return fmt.Errorf("%w (it asks for a wait of %v)", err, failure.wait)
		case retries == mostRetries:
			return fmt.Errorf("%w (tried %d times)", err, retries+1)
		}
		pause := min(firstPause<<retries, longestPause)
		if failure.wait > 0 {
			pause = failure.wait
		} else if !c.answered {
			pause /= 8 // a machine with no network should learn so soon
		}
		if c.retrying != nil {
			c.retrying(err, pause)
		}
		select {
		case <-ctx.Done():
			return err
		case <-after(pause):
		}
	}
}

// after is a variable so that tests need not wait.
var after = time.After
