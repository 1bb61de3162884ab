package engine

import (
	"sync"

	"github.com/vkattn/vkattn/engine/internal/vk"
)

const (
	// maxIdle bounds the closed recordings whose Vulkan objects and memory are kept for reuse.
	maxIdle = 32
	// handleSlab is how many Recording values are allocated at once.
	handleSlab = 256
)

// recordingPool owns the recorders of a device.
type recordingPool struct {
	mu   sync.Mutex
	all  map[*recorder]struct{}
	idle []*recorder
	// A Recording is never reused, so a closed one cannot reach its recorder's next user.
	handles []Recording
}

// Record returns an empty recording. Close it to let a later one reuse its Vulkan objects and
// memory: then a steady workload creates no object and, on average, allocates nothing.
func (d *Device) Record() *Recording {
	if err := d.enter(); err != nil {
		return &Recording{dev: d, err: err}
	}
	defer d.leave()
	p := &d.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.handles) == 0 {
		p.handles = make([]Recording, handleSlab)
	}
	r := &p.handles[0]
	p.handles = p.handles[1:]
	r.dev = d
	if n := len(p.idle) - 1; n >= 0 {
		r.recorder, p.idle[n], p.idle = p.idle[n], nil, p.idle[:n]
		return r
	}
	r.recorder = &recorder{
		device: d, call: vk.NewCaller(d.vk, d.handle),
		names: map[*storage]struct{}{}, held: map[any]Lease{}, sources: sources{inputs: map[Source]Range{}},
		objects: objects{sets: map[*layout]*setList{}},
	}
	if p.all == nil {
		p.all = map[*recorder]struct{}{}
	}
	p.all[r.recorder] = struct{}{}
	return r
}

// put takes back a recorder that was reset. The caller has entered the device.
func (p *recordingPool) put(r *recorder) {
	r.arenas[forUpload].trim(r.device, keptStaging)
	r.arenas[forReadback].trim(r.device, keptStaging)
	if cap(r.shadow) > keptStaging {
		r.shadow = nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) < maxIdle {
		p.idle = append(p.idle, r)
	} else {
		p.drop(r)
	}
}

func (p *recordingPool) drop(r *recorder) {
	delete(p.all, r)
	r.destroyObjects()
	for i := range r.arenas {
		r.arenas[i].trim(r.device, 0)
	}
}

// dropIdle frees the idle recorders and reports whether there were any.
func (p *recordingPool) dropIdle() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	idle := p.idle
	p.idle = nil
	for _, r := range idle {
		p.drop(r)
	}
	return len(idle) > 0
}

// destroy waits for our own fences only, since a borrowed queue must not be idled.
func (p *recordingPool) destroy() {
	for r := range p.all {
		r.drain()
	}
	for r := range p.all {
		r.destroyObjects()
	}
	p.all, p.idle = nil, nil
}
