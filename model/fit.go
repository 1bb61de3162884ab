package model

import (
	"cmp"
	"fmt"
	"math"
	"sort"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/model/internal/network"
)

// A MemoryError says that a model or a generator does not fit the device, and what would.
// It matches [engine.ErrOutOfMemory]. Nothing stays allocated. Sizes are in bytes.
type MemoryError struct {
	// Weights is 0 if they are on the device already. Scratch is the activations, and what attention and sampling work in.
	Weights, Cache, Scratch int64
	Free                    int64 // as [engine.Device.FreeMemory] has it
	// Tokens is what the cache was to hold. FittingTokens would fit, and may be 0.
	Tokens, FittingTokens int

	device    string
	cacheType engine.DType
	elements  int64 // of the weights
}

// Unwrap returns [engine.ErrOutOfMemory].
func (e *MemoryError) Unwrap() error { return engine.ErrOutOfMemory }

func (e *MemoryError) Error() string {
	return fmt.Sprintf("%v: %s", engine.ErrOutOfMemory, e.figures())
}

func (e *MemoryError) figures() string {
	needs := fmt.Sprintf("%s for the %v cache of %d tokens and %s for scratch", size(e.Cache), e.cacheType, e.Tokens, size(e.Scratch))
	if e.Weights > 0 {
		needs = fmt.Sprintf("%s for weights, %s", size(e.Weights), needs)
	}
	return fmt.Sprintf("the model needs %s, and %s has %s free; %s", needs, e.device, size(e.Free), e.advice())
}

// usualFiles gives the bits of a weight in the usual GGUF files of large models, most first.
var usualFiles = []struct {
	name string
	bits float64
}{{"Q8_0", 8.5}, {"Q6_K", 6.7}, {"Q5_K_M", 5.9}, {"Q4_K_M", 5.1}, {"Q4_0", 4.8}, {"Q3_K_M", 4.2}, {"Q2_K", 3.4}}

func (e *MemoryError) advice() string {
	if e.FittingTokens > 0 {
		return fmt.Sprintf("a cache of %d tokens would fit", e.FittingTokens)
	}
	room := e.Free - e.Cache - e.Scratch
	if e.Weights == 0 || room <= 0 {
		return "no cache would fit: free some of the device's memory"
	}
	for _, file := range usualFiles {
		if file.bits*float64(e.elements) <= 8*float64(room) {
			return fmt.Sprintf("%s of weights would fit, such as this model in %s", size(room), file.name)
		}
	}
	return fmt.Sprintf("%s of weights would fit, which takes a smaller model", size(room))
}

func size(bytes int64) string {
	if bytes >= 1<<30 {
		return fmt.Sprintf("%.2f GiB", float64(bytes)/(1<<30))
	}
	return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
}

// These are variables so that tests can stand in for a small card.
var (
	freeMemory = (*engine.Device).FreeMemory
	obtainable = driverGives
)

// driverGives reports whether a device can hold that many more bytes at once. It takes them, and
// gives them back untouched. A driver may promise memory that nothing backs, so the host's bounds them too.
func driverGives(dev *engine.Device, bytes int64) bool {
	const largestPiece = 256 << 20
	info := dev.Info()
	beyond := bytes + dev.Stats().LiveBytes
	if info.Kind != engine.CPU {
		beyond -= info.Memory
	}
	if beyond > hostMemory() {
		return false
	}
	for piece := min(largestPiece, info.Limits.AllocationBytes); bytes > 0; bytes -= piece {
		t, err := dev.NewTensor(engine.U8, int(min(piece, bytes)))
		if err != nil {
			return false
		}
		defer func() { _ = t.Close() }() // once all are held
	}
	return true
}

// Room returns the most Blocks that a generator could have in the memory that is free now,
// whatever Blocks and Bytes say. It is 0 if none fits.
func (m *Model) Room(config GeneratorConfig) (blocks int, err error) {
	config.Blocks, config.Bytes = 1, 0
	_, _, err = needsOf(m.network, config)
	if err := cmp.Or(m.network.Err(), err); err != nil {
		return 0, err
	}
	free, err := freeMemory(m.network.Device)
	if err != nil {
		return 0, err
	}
	return blocksWithin(m.network, config, free), nil
}

// needsOf returns the device memory of a generator, with that of its draft model.
func needsOf(n *network.Network, config GeneratorConfig) (cache, scratch int64, err error) {
	pool, err := config.pool(n)
	if err != nil {
		return 0, 0, err
	}
	blocks, cache, err := pool.Size()
	if err != nil {
		return 0, 0, err
	}
	tokens, stepTokens := blocks*pool.BlockSize, cmp.Or(config.StepTokens, defaultStepTokens)
	scratch = n.ScratchBytes(tokens, stepTokens, maxLogitRows)
	if config.DraftModel == nil || config.DraftModel.network.Device != n.Device {
		return cache, scratch, nil
	}
	small := config.DraftModel.network
	pool.Blocks = blocks
	_, smallCache, err := draftPool(small, pool).Size()
	return cache + smallCache, scratch + small.ScratchBytes(tokens, stepTokens, maxLogitRows), err
}

func blocksWithin(n *network.Network, config GeneratorConfig, room int64) int {
	return sort.Search(math.MaxInt32, func(blocks int) bool {
		config.Blocks, config.Bytes = blocks+1, 0
		cache, scratch, err := needsOf(n, config)
		return err != nil || cache > room-scratch
	})
}

// checkFit compares that many bytes of weights and a generator with the memory that is free. Many drivers
// give more than they report, so it returns a [*MemoryError] only if this one does not, and otherwise warns.
func (m *Model) checkFit(n *network.Network, weights int64, config GeneratorConfig) error {
	if m.overcommit {
		return nil
	}
	cache, scratch, err := needsOf(n, config)
	if err != nil {
		return err
	}
	free, err := freeMemory(n.Device)
	if err != nil || cache <= free-weights-scratch {
		return err
	}
	pool, _ := config.pool(n) // needsOf has checked both
	blocks, _, _ := pool.Size()
	shortfall := &MemoryError{
		Weights: weights, Cache: cache, Scratch: scratch, Free: free,
		Tokens: blocks * pool.BlockSize, FittingTokens: blocksWithin(n, config, free-weights) * pool.BlockSize,
		device: n.Device.Info().Name, cacheType: cmp.Or(config.CacheType, engine.F16), elements: n.WeightElements,
	}
	// No pool is larger than the device. Scratch is left out, since it is only an upper bound.
	if cache > n.Device.Info().Memory || !obtainable(n.Device, weights+cache) {
		return shortfall
	}
	m.shortfall.CompareAndSwap(nil, shortfall)
	return nil
}

// memoryWarning describes the first time that the model took more than was free, or returns nil.
func (m *Model) memoryWarning() error {
	shortfall := m.shortfall.Load()
	if shortfall == nil {
		return nil
	}
	return fmt.Errorf("going on beyond the device's memory budget, which may be slow: %s", shortfall.figures())
}
