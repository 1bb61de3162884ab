package attention

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/vkattn/vkattn/engine"
)

// The names of the built-in implementations.
const (
	// Tuned runs the decode and prefill kernels. New uses it.
	Tuned = "paged"
	// Reference computes on the host, in float64, from what the cache holds. It
	// is slow, and is used only when asked for by name.
	Reference = "reference"
)

var (
	// ErrUnknownImplementation means that nothing is registered under a name.
	ErrUnknownImplementation = errors.New("vkattn: unknown attention implementation")
	// ErrUnsupportedConfig means that an implementation refuses a valid Config.
	ErrUnsupportedConfig = errors.New("vkattn: the attention implementation does not support this config")
	// ErrDuplicateImplementation means that a name is already registered.
	ErrDuplicateImplementation = errors.New("vkattn: attention implementation already registered")
)

// Options are settings that only one implementation understands. Those of Tuned
// are listed in docs/performance.md.
type Options map[string]any

// A Factory makes one kind of Implementation. Goroutines may call it at once.
// It sees only valid configs, with their defaults filled in.
type Factory interface {
	Name() string
	// Supports returns nil, or why the config is refused.
	Supports(Config) error
	New(*engine.Device, Config, Options) (Implementation, error)
}

// An Implementation computes attention for one Config on one device.
// Goroutines may call it at once, with different plans and recordings.
type Implementation interface {
	// KVBlockSize returns the cache block size that it prefers.
	KVBlockSize() int
	// QBlockSize returns the most query tokens in one of its atoms.
	QBlockSize() int
	// BuildAtoms appends the plan's atoms to atoms. If it has no use for them,
	// it returns atoms as it is.
	BuildAtoms(atoms []Atom, plan *Plan) []Atom
	// Forward checks args, then records the work of Attention.Forward.
	Forward(rec *engine.Recording, plan *Plan, args Args) error
}

var registry = struct {
	sync.RWMutex
	factories map[string]Factory
}{factories: map[string]Factory{Tuned: tunedFactory{}, Reference: referenceFactory{}}}

// Register files a factory under its name, which must be new.
func Register(f Factory) error {
	if f == nil || f.Name() == "" {
		return invalid("an attention implementation needs a factory with a name")
	}
	name := f.Name()
	registry.Lock()
	defer registry.Unlock()
	if registry.factories[name] != nil {
		return fmt.Errorf("%w: %q", ErrDuplicateImplementation, name)
	}
	registry.factories[name] = f
	return nil
}

// Names returns the registered names, sorted.
func Names() []string {
	registry.RLock()
	defer registry.RUnlock()
	return slices.Sorted(maps.Keys(registry.factories))
}

// Classes returns the type that configures the registry's implementations, and
// the interface that they implement.
func Classes() (config, implementation reflect.Type) {
	return reflect.TypeFor[Config](), reflect.TypeFor[Implementation]()
}

// Supports returns nil if the named implementation accepts config.
func Supports(name string, config Config) error {
	_, _, err := lookUp(name, config)
	return err
}

func lookUp(name string, config Config) (Factory, Config, error) {
	registry.RLock()
	factory := registry.factories[name]
	registry.RUnlock()
	if factory == nil {
		return nil, config, fmt.Errorf("%w %q; there are %s", ErrUnknownImplementation, name, strings.Join(Names(), ", "))
	}
	config, err := config.complete()
	if err != nil {
		return nil, config, err
	}
	if err := factory.Supports(config); err != nil {
		return nil, config, fmt.Errorf("%w: %s: %w", ErrUnsupportedConfig, name, err)
	}
	return factory, config, nil
}

// Instantiate returns attention by the named implementation, and never another.
// Options may be nil.
func Instantiate(dev *engine.Device, name string, config Config, options Options) (*Attention, error) {
	factory, config, err := lookUp(name, config)
	switch {
	case err != nil:
		return nil, err
	case dev == nil:
		return nil, invalid("the device is nil")
	case dev.Err() != nil:
		return nil, dev.Err()
	case config.Intermediates == nil:
		config.Intermediates = SharedIntermediates(dev)
	case config.Intermediates.pool.Device != dev:
		return nil, fmt.Errorf("%w: Config.Intermediates", engine.ErrWrongDevice)
	}
	a := &Attention{dev: dev, name: name, config: config, options: Options{}, formula: config.formula()}
	maps.Copy(a.options, options)
	if a.impl, err = factory.New(dev, a.Config(), a.Options()); err != nil {
		return nil, err
	}
	return a, nil
}
