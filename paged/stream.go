package paged

import (
	"context"
	"errors"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/blocks"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// A parcel is tokens of one layer on their way to the host or back.
type parcel struct {
	layer   int
	slots   slotList
	records []byte // one for each slot, or nil for memory that lasts as long as the chunk
}

// A chunk is the parcels, or parts of them, that one submission moves.
type chunk struct {
	parcels []parcel
	slots   slotList // of all of them
	runs    []run
	bytes   int
}

// A run is the neighbouring parcels of a chunk that are of one layer.
type run struct {
	layer        int
	store        *kvstore.Store
	first, count int // among the chunk's slots
	at, bytes    int // among its bytes
}

func (k *chunk) add(store *kvstore.Store, p parcel) {
	if len(k.runs) == 0 || k.runs[len(k.runs)-1].layer != p.layer {
		k.runs = append(k.runs, run{layer: p.layer, store: store, first: len(k.slots), at: k.bytes})
	}
	last := &k.runs[len(k.runs)-1]
	last.count += len(p.slots)
	last.bytes += len(p.records)
	k.parcels = append(k.parcels, p)
	k.slots = append(k.slots, p.slots...)
	k.bytes += len(p.records)
}

// inChunks cuts parcels into chunks of up to stagingBytes, and calls move for each in order.
func (c *Cache) inChunks(parcels []parcel, move func(*chunk) error) error {
	unplaced := 0
	for _, p := range parcels {
		if p.records == nil {
			unplaced += len(p.slots) * c.recordBytes(p.layer)
		}
	}
	buffer := make([]byte, min(unplaced, stagingBytes))
	k := new(chunk)
	for _, p := range parcels {
		size := c.recordBytes(p.layer)
		for done := 0; done < len(p.slots); {
			if k.bytes+size > stagingBytes {
				if err := move(k); err != nil {
					return err
				}
				k = new(chunk)
			}
			count := min(len(p.slots)-done, (stagingBytes-k.bytes)/size)
			records := buffer[min(k.bytes, len(buffer)):]
			if p.records != nil {
				records = p.records[done*size:]
			}
			k.add(c.stores[p.layer], parcel{p.layer, p.slots[done:][:count], records[:count*size]})
			done += count
		}
	}
	if k.bytes == 0 {
		return nil
	}
	return move(k)
}

// stream is inChunks with an empty recording for each chunk. Either all parcels have records, or none.
func (c *Cache) stream(parcels []parcel, move func(*engine.Recording, *chunk) error) error {
	rec := c.dev.Record()
	err := c.inChunks(parcels, func(k *chunk) error {
		rec.Reset()
		return move(rec, k)
	})
	return errors.Join(err, rec.Close())
}

// parcelsOf returns each storing layer's tokens from firsts[layer] on. Nobody
// else may change list meanwhile.
func (c *Cache) parcelsOf(list *blocks.Sequence, firsts []int) (parcels []parcel) {
	type span struct{ group, first int }
	slots := map[span]slotList{}
	for _, layer := range c.storing {
		s := span{c.groupOf[layer], firsts[layer]}
		if slots[s] == nil {
			slots[s] = c.appendSlots(nil, list, layer, s.first, list.Len())
		}
		parcels = append(parcels, parcel{layer: layer, slots: slots[s]})
	}
	return parcels
}

// transfer records a Pack or an Unpack for each run.
func (k *chunk) transfer(rec *engine.Recording, records engine.Range, kernel func(*kvstore.Store, *engine.Recording, engine.Range, engine.Range)) {
	slots := rec.Input(&k.slots)
	for _, r := range k.runs {
		kernel(r.store, rec, part(slots, r.first, r.count), records.Sub(int64(r.at), int64(r.bytes)))
	}
}

// eachParcel calls f with each parcel's records, on the host and among those of the chunk.
func (k *chunk) eachParcel(records engine.Range, f func(host []byte, device engine.Range)) {
	at := int64(0)
	for _, p := range k.parcels {
		size := int64(len(p.records))
		f(p.records, records.Sub(at, size))
		at += size
	}
}

func (k *chunk) recordDownload(rec *engine.Recording) {
	records := rec.Scratch(int64(k.bytes))
	k.transfer(rec, records, (*kvstore.Store).Pack)
	k.eachParcel(records, rec.Download)
}

func (k *chunk) recordUpload(rec *engine.Recording) {
	records := rec.Scratch(int64(k.bytes))
	k.eachParcel(records, func(host []byte, device engine.Range) { rec.Upload(device, host) })
	k.transfer(rec, records, (*kvstore.Store).Unpack)
}

func (k *chunk) download(ctx context.Context, rec *engine.Recording) error {
	k.recordDownload(rec)
	return rec.Submit(ctx)
}

func (k *chunk) upload(ctx context.Context, rec *engine.Recording) error {
	k.recordUpload(rec)
	return rec.Submit(ctx)
}
