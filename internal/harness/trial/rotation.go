package trial

import (
	"context"
	"errors"
	"time"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/kvstore"
	"github.com/vkattn/vkattn/internal/profile"
	"github.com/vkattn/vkattn/paged"
)

// A Rotation is how timed runs go through equal layers, so that a GPU reads
// keys from its memory, as in a model, and not from its cache. It is plain data.
type Rotation struct {
	Layers int `json:"layers"`
	// PerRun layers are submitted together, which also spreads the cost of submitting.
	PerRun int `json:"layers_per_run"`
}

// rotationFor returns the rotation of layers that each hold poolBytes, of which a step reads readBytes.
func rotationFor(p *profile.Profile, memory, readBytes, poolBytes int64) Rotation {
	const leastPerRun, mostRecordings, mostLayers = 8, 32, 2048
	if p.LastCacheBytes == 0 {
		return Rotation{Layers: 1, PerRun: 1}
	}
	// Twice the size, since a cache need not evict its oldest line.
	wanted := kernel.CeilDiv(2*p.LastCacheBytes, max(readBytes, 1))
	if wanted > mostLayers { // so small a step takes as long as its launch, wherever its keys are
		wanted = 1
	}
	fitting := max(memory/4/poolBytes, 1)
	layers := int(min(wanted, fitting))
	if layers <= leastPerRun {
		return Rotation{Layers: layers, PerRun: layers * (leastPerRun / layers)}
	}
	perRun := max(leastPerRun, kernel.CeilDiv(layers, mostRecordings))
	runs := min(kernel.CeilDiv(layers, perRun), int(fitting)/perRun)
	return Rotation{Layers: runs * perRun, PerRun: perRun}
}

func (t *Trial) chooseRotation(pool paged.Config) Rotation {
	if !t.c.Rotate {
		return Rotation{Layers: 1, PerRun: 1}
	}
	tokenBytes := max(int64(pool.KVHeads*codec.PairOf(pool.Type).Bits(pool.HeadDim, pool.ValueDim)/8), 1)
	poolBytes := max(int64(pool.Blocks*pool.BlockSize)*tokenBytes, 1)
	return rotationFor(kernel.Profile(t.dev), t.dev.Info().Memory, t.TokensRead()*tokenBytes, poolBytes)
}

// TokensRead counts the keys that some query sees, and shared ones once.
func (t *Trial) TokensRead() (tokens int64) {
	shared := 0
	for _, e := range t.c.Sequences {
		first, _ := t.seenBy(e, e.Seen+e.New-e.Queries)
		tokens += int64(e.Seen + e.New - max(first, t.c.SharedPrefix))
		shared = max(shared, t.c.SharedPrefix-first)
	}
	return tokens + int64(shared)
}

// copyLayers makes every layer equal to the first.
func (t *Trial) copyLayers(ctx context.Context) error {
	if t.Rotation.Layers == 1 {
		return nil
	}
	rec, first := t.dev.Record(), t.store(0)
	for layer := 1; layer < t.Rotation.Layers; layer++ {
		for i, to := range t.store(layer).Pieces() {
			from := first.Pieces()[i]
			rec.Copy(to.Keys.Range, from.Keys.Range)
			rec.Copy(to.Values.Range, from.Values.Range)
			if first.Format().Scales == kvstore.DynamicScales {
				rec.Copy(to.Scales, from.Scales)
			}
		}
	}
	return errors.Join(rec.Submit(ctx), rec.Close())
}

// RecordLayer records the step of a paged trial on one layer of its rotation.
func (t *Trial) RecordLayer(rec *engine.Recording, layer int) {
	args := t.Args
	args.Layer = t.Cache.Layer(layer)
	t.Attention.Forward(rec, t.Plan, args)
}

// A Loop repeats some work on the layers of a trial's rotation. All loops of a trial
// share one place in it, so that none begins with what another has just read.
type Loop struct {
	trial      *Trial
	recordings []*engine.Recording
}

// NewLoop records the work for every layer and runs it once, so that no timed
// run pays for compiling or encoding. Close the result.
func (t *Trial) NewLoop(ctx context.Context, record func(rec *engine.Recording, layer int)) (*Loop, error) {
	l, r := &Loop{trial: t}, t.Rotation
	for first := 0; first < r.Layers; first += r.PerRun {
		rec := t.dev.Record()
		for i := range r.PerRun {
			record(rec, (first+i)%r.Layers)
		}
		l.recordings = append(l.recordings, rec)
	}
	for range l.recordings {
		_, err := l.Run(ctx)
		if err != nil {
			return nil, errors.Join(err, l.Close())
		}
	}
	return l, nil
}

// Run submits the next layers, waits for them, and returns the time for each.
func (l *Loop) Run(ctx context.Context) (time.Duration, error) {
	t := l.trial
	rec := l.recordings[t.runs%len(l.recordings)]
	t.runs++
	start := now()
	err := rec.Submit(ctx)
	return (now() - start) / time.Duration(t.Rotation.PerRun), err
}

// Close frees the loop's recordings.
func (l *Loop) Close() (err error) {
	for _, rec := range l.recordings {
		err = errors.Join(err, rec.Close())
	}
	return err
}
