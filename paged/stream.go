package paged

import (
	"context"
	"errors"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/blocks"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// chunk is the run of a saved sequence's records that one submission moves. It
// may span layers.
type chunk struct {
	recordBytes int
	host        []byte
	slots       slotList // one for each record
	runs        []run
}

// run is the records [first, first+count) of a chunk, which are of one layer.
type run struct {
	store        *kvstore.Store
	first, count int
}

// stream calls move for each chunk of the records that x describes, in the
// order of the file. Nobody else may change list meanwhile.
func (c *Cache) stream(list *blocks.Sequence, x *fileIndex, move func(*engine.Recording, *chunk) error) (err error) {
	left := x.records()
	capacity := int(min(left, int64(c.stagingTokens())))
	k := &chunk{recordBytes: c.format.RecordBytes()}
	buffer := make([]byte, capacity*k.recordBytes)
	rec := c.dev.Record()
	defer func() { err = errors.Join(err, rec.Close()) }()

	for layer, position := range x.firsts {
		for position < x.length {
			count := min(x.length-position, capacity-len(k.slots))
			k.runs = append(k.runs, run{c.stores[layer], len(k.slots), count})
			k.slots = c.appendSlots(k.slots, list, layer, position, position+count)
			position, left = position+count, left-int64(count)
			if len(k.slots) < capacity && left > 0 {
				continue
			}
			k.host = buffer[:len(k.slots)*k.recordBytes]
			if err := move(rec, k); err != nil {
				return err
			}
			rec.Reset()
			k.slots, k.runs = k.slots[:0], k.runs[:0]
		}
	}
	return nil
}

// transfer records a Pack or an Unpack for each run.
func (k *chunk) transfer(rec *engine.Recording, records engine.Range, kernel func(*kvstore.Store, *engine.Recording, engine.Range, engine.Range)) {
	slots, size := rec.Input(&k.slots), int64(k.recordBytes)
	for _, r := range k.runs {
		kernel(r.store, rec, part(slots, r.first, r.count), records.Sub(int64(r.first)*size, int64(r.count)*size))
	}
}

func (k *chunk) scratch(rec *engine.Recording) engine.Range {
	size := int64(len(k.host))
	return rec.Scratch(size).Sub(0, size)
}

func (k *chunk) download(ctx context.Context, rec *engine.Recording) error {
	records := k.scratch(rec)
	k.transfer(rec, records, (*kvstore.Store).Pack)
	rec.Download(k.host, records)
	return rec.Submit(ctx)
}

func (k *chunk) upload(ctx context.Context, rec *engine.Recording) error {
	records := k.scratch(rec)
	rec.Upload(records, k.host)
	k.transfer(rec, records, (*kvstore.Store).Unpack)
	return rec.Submit(ctx)
}
