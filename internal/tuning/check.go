package tuning

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/atomicfile"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/profile"
)

// ErrFailed means that a kernel must not be used on a device.
var ErrFailed = errors.New("it failed its self-check on this device")

const (
	// mostOutcomes bounds the file. Past it, the checks that passed are forgotten.
	mostOutcomes = 4096
	// fatalFor is how long an attempt that ended its process is not repeated. It is
	// not for ever, because a user's Ctrl-C looks the same as a driver's crash.
	fatalFor = 24 * time.Hour
	// registersPrefix starts the names under which Spills keeps its answers.
	registersPrefix = "registers "
)

// outcomes are the checks that a device has been through, in this process or an
// earlier one. A nil pointer to them is their key among the device's shared values.
type outcomes struct {
	mu     sync.Mutex
	passed map[string]bool
}

func outcomesOf(dev *engine.Device) *outcomes {
	return dev.Shared((*outcomes)(nil), func() any {
		file, _ := Load(dev.Info()) // whoever wants the warning loads the file too
		return &outcomes{passed: file.Passed}
	}).(*outcomes)
}

func (o *outcomes) get(name string) (passed, known bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	passed, known = o.passed[name]
	return passed, known
}

func (o *outcomes) set(info engine.Info, name string, passed bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.passed[name] = passed
	// Where the file cannot be written, the next process checks again.
	_ = Update(info, func(file *File) {
		if len(file.Passed) >= mostOutcomes {
			maps.DeleteFunc(file.Passed, func(_ string, passed bool) bool { return passed })
		}
		file.Passed[name] = passed
	})
}

// Check runs a self-check once for a device, and remembers if it returned nil or
// ErrFailed. An attempt that ends the process or loses the device counts as
// failed. For a last resort only a pass is remembered, since nothing replaces it.
func Check(dev *engine.Device, name string, lastResort bool, run func() error) error {
	known, info := outcomesOf(dev), dev.Info()
	if passed, ok := known.get(name); passed {
		return nil
	} else if ok && !lastResort {
		return ErrFailed
	}
	var err error
	if lastResort {
		err = run()
	} else {
		err = attempt(info, name, run)
	}
	if err == nil || errors.Is(err, ErrFailed) && !errors.Is(err, errFatal) && !lastResort {
		known.set(info, name, err == nil)
	}
	return err
}

// Failures returns the names of the checks that a device has failed, sorted.
func Failures(dev *engine.Device) (names []string) {
	known := outcomesOf(dev)
	known.mu.Lock()
	defer known.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(known.passed)) {
		if !known.passed[name] && !strings.HasPrefix(name, registersPrefix) {
			names = append(names, name)
		}
	}
	return names
}

var errFatal = errors.New("an earlier attempt ended the process or lost the device")

// attempt keeps a locked file that is not empty for as long as run takes. Such a
// file that nobody holds was left by an attempt that did not return.
func attempt(info engine.Info, name string, run func() error) error {
	path := Path(info)
	if path == "" {
		return run()
	}
	path = fmt.Sprintf("%s.%.8x.attempt", path, sha256.Sum256([]byte(name)))
	if wasAbandoned(path) {
		return fmt.Errorf("%w: %w (delete %s to try again)", ErrFailed, errFatal, path)
	}
	_ = os.MkdirAll(filepath.Dir(path), 0o755)
	lock, err := atomicfile.TryLock(path, true)
	if err != nil { // another attempt holds it, or the folder is read-only
		return run()
	}
	_, _ = lock.WriteString(name)
	err = run()
	if errors.Is(err, engine.ErrDeviceLost) {
		_ = lock.Close()
		return err
	}
	_ = lock.Truncate(0)
	_ = lock.Close()
	_ = os.Remove(path)
	return err
}

// wasAbandoned reports whether an attempt lately left its file. It removes any other that nobody holds.
func wasAbandoned(path string) bool {
	left, err := atomicfile.TryLock(path, false)
	if err != nil {
		return false
	}
	stat, err := left.Stat()
	_ = left.Close()
	if err == nil && stat.Size() > 0 && time.Since(stat.ModTime()) < fatalFor {
		return true
	}
	_ = os.Remove(path)
	return false
}

// CompileError makes an ErrFailed of a driver's refusal to compile a kernel.
func CompileError(err error) error {
	if errors.Is(err, engine.ErrDriver) || errors.Is(err, engine.ErrUnsupported) || errors.Is(err, engine.ErrLimit) {
		return fmt.Errorf("%w: %w", ErrFailed, err)
	}
	return err
}

// Spills reports whether the driver says that a spec's pipeline does not fit its
// registers. Asking compiles it again, so the answer is remembered. A device that
// acts as a card is not asked: its registers are not that card's.
func Spills(dev *engine.Device, spec kernel.Described, pipeline *engine.Pipeline) bool {
	if p := kernel.Profile(dev); p.ForCPU() || p.Card != "" || !dev.Info().Features.Statistics {
		return false
	}
	fingerprint, err := kernel.Fingerprint(spec)
	if err != nil {
		return false
	}
	known, name := outcomesOf(dev), registersPrefix+fingerprint
	fits, ok := known.get(name)
	if !ok {
		statistics, _ := pipeline.Statistics() // without them, it is taken to fit
		spilled, _ := profile.SpilledBytes(statistics)
		fits = spilled == 0
		known.set(dev.Info(), name, fits)
	}
	return !fits
}
