package atomicfile

import (
	"crypto/rand"
	"os"
	"regexp"
	"strings"
)

// A draft is the temporary file of one write. Its writer holds a lock from before the draft
// exists until after it is gone, and the system frees the locks of a process that dies. So a
// draft whose lock can be taken has no writer. The lock is a second file, so that it
// outlasts the closing and renaming of the draft.
type draft struct {
	path string
	lock *os.File // nil if there is none
}

const (
	draftPrefix = ".partial-"
	lockSuffix  = ".lock"
)

var randomText = regexp.MustCompile(`^[A-Z2-7]{26,}$`) // as rand.Text writes it

// claimDraft reserves a name in folder, which is empty or ends in a separator.
func claimDraft(folder string) draft {
	path := folder + draftPrefix + rand.Text()
	lock, err := TryLock(path+lockSuffix, true)
	if err != nil {
		// The file system has no locks, or another writer took this one for abandoned.
		// Nobody removes a draft that never had a lock file.
		_ = os.Remove(path + lockSuffix)
		return draft{path: folder + draftPrefix + rand.Text()}
	}
	return draft{path, lock}
}

// discard removes the draft, if it is still there, and then its lock.
func (d draft) discard() {
	_ = os.Remove(d.path)
	if d.lock != nil {
		_ = d.lock.Close()
		_ = os.Remove(d.path + lockSuffix)
	}
}

// discardAbandoned removes the drafts in folder whose writers were killed. It
// reports nothing, since a write does not depend on it.
func discardAbandoned(folder string) {
	listing, err := os.Open(folder + ".")
	if err != nil {
		return
	}
	names, _ := listing.Readdirnames(0)
	_ = listing.Close()
	for _, name := range names {
		random, prefixed := strings.CutPrefix(name, draftPrefix)
		random, suffixed := strings.CutSuffix(random, lockSuffix)
		if !prefixed || !suffixed || !randomText.MatchString(random) {
			continue
		}
		lock, err := TryLock(folder+name, false)
		if err == nil {
			draft{folder + draftPrefix + random, lock}.discard()
		}
	}
}
