package hub

import (
	"context"
	"crypto/sha1" //nolint:gosec // Git names small files by SHA-1.
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

const (
	lockPoll  = 50 * time.Millisecond
	chunkSize = 256 << 10
)

// download puts a file in its snapshot. It takes the lock that huggingface_hub takes for the same blob.
func (f *fetcher) download(ctx context.Context, file remoteFile) error {
	path, blob := f.cache.file(file.commit, file.name), f.cache.blob(file.hash)
	if isFile(path) {
		return nil
	}
	if err := errors.Join(os.MkdirAll(f.cache.lockDir, folderMode), os.MkdirAll(filepath.Dir(blob), folderMode)); err != nil {
		return cacheError(err)
	}
	lock := flock.New(filepath.Join(f.cache.lockDir, file.hash+".lock"), flock.SetPermissions(fileMode))
	if _, err := lock.TryLockContext(ctx, lockPoll); err != nil {
		return cacheError(err)
	}
	defer func() { _ = lock.Unlock() }()

	if isFile(path) {
		return nil // the lock's last holder fetched it
	}
	fresh := !isFile(blob)
	if fresh {
		if err := f.downloadBlob(ctx, file, blob); err != nil {
			return err
		}
	}
	return cacheError(f.cache.publish(blob, path, fresh))
}

// downloadBlob leaves a verified blob or, after a network failure, a part to resume from.
func (f *fetcher) downloadBlob(ctx context.Context, file remoteFile, blob string) error {
	out, err := os.OpenFile(blob+".incomplete", os.O_RDWR|os.O_CREATE, fileMode)
	if err != nil {
		return cacheError(err)
	}
	t := &transfer{fetcher: f, file: file, out: out}
	err = t.run(ctx)
	closeErr := out.Close()
	switch {
	case errors.Is(err, ErrCorrupt):
		return errors.Join(err, cacheError(os.Remove(out.Name())))
	case err != nil:
		return err
	case closeErr != nil:
		return cacheError(closeErr)
	}
	return cacheError(os.Rename(out.Name(), blob))
}

// transfer is a download under way. The first done bytes of out have gone through digest.
type transfer struct {
	*fetcher
	file   remoteFile
	out    *os.File
	digest hash.Hash
	done   int64
}

func (t *transfer) run(ctx context.Context) error {
	t.digest = newDigest(t.file)
	kept, err := io.Copy(t.digest, t.out)
	if err != nil {
		return cacheError(err)
	}
	t.done = kept
	err = t.complete(ctx)
	if errors.Is(err, ErrCorrupt) && kept > 0 {
		// The damage may lie in the part that was kept.
		if err = t.restart(); err == nil {
			err = t.complete(ctx)
		}
	}
	if err != nil {
		return err
	}
	return cacheError(t.out.Sync())
}

func newDigest(file remoteFile) hash.Hash {
	if len(file.hash) == 2*sha256.Size {
		return sha256.New()
	}
	digest := sha1.New() //nolint:gosec // Git names small files by SHA-1.
	_, _ = fmt.Fprintf(digest, "blob %d\x00", file.size)
	return digest
}

func (t *transfer) restart() error {
	t.digest, t.done = newDigest(t.file), 0
	return cacheError(t.out.Truncate(0))
}

// complete receives the rest of the file, reconnecting for as long as that gains bytes, and verifies it.
func (t *transfer) complete(ctx context.Context) error {
	furthest := t.done
	err := t.client.retry(ctx, func() (gained bool, err error) {
		if t.done < t.file.size {
			err = t.receive(ctx)
		}
		gained = t.done > furthest
		furthest = max(furthest, t.done)
		return gained, err
	})
	if err != nil {
		return err
	}
	if t.done != t.file.size {
		return fmt.Errorf("%w: %s of %s does not have the %d bytes announced", ErrCorrupt, t.file.name, t.client.id, t.file.size)
	}
	if got := hex.EncodeToString(t.digest.Sum(nil)); got != t.file.hash {
		return fmt.Errorf("%w: %s of %s has hash %s, not the %s announced", ErrCorrupt, t.file.name, t.client.id, got, t.file.hash)
	}
	return nil
}

// receive makes one request for the missing bytes and stores what comes.
func (t *transfer) receive(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	limit := t.client.stallTimeout
	stall := time.AfterFunc(limit, func() { cancel(silence(limit, "HF_HUB_DOWNLOAD_TIMEOUT")) })
	defer stall.Stop()

	resp, err := t.client.request(ctx, http.MethodGet, t.file.commit, t.file.name, t.done)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	stall.Stop()
	if resp.StatusCode != http.StatusPartialContent {
		if err := t.restart(); err != nil {
			return err
		}
	}
	t.report()

	body := io.LimitReader(resp.Body, t.file.size-t.done+1) // one byte more shows a file that is too long
	chunk := make([]byte, chunkSize)
	for {
		// Only the wait for the network counts as a stall, not a slow disk or callback.
		stall.Reset(limit)
		n, readErr := body.Read(chunk)
		stall.Stop()
		if _, err := t.out.WriteAt(chunk[:n], t.done); err != nil {
			return cacheError(err)
		}
		t.digest.Write(chunk[:n])
		if t.done += int64(n); n > 0 {
			t.report()
		}
		if errors.Is(readErr, io.EOF) {
			return nil
		}
		if readErr != nil {
			return t.client.networkError(ctx, t.file.name, readErr)
		}
	}
}

func (t *transfer) report() {
	if t.progress != nil {
		t.progress(t.file.name, min(t.done, t.file.size), t.file.size)
	}
}
