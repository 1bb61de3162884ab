package engine

import "github.com/vkattn/vkattn/internal/watch"

func init() {
	watch.Attach = func(tensor any, m *watch.Memory) { tensor.(*Tensor).bytes.watcher = m }
}

// watchers are those who follow a recording's runs.
type watchers struct {
	list []watcher
	told int // how many of them know that their commands are queued
}

type watcher struct {
	watch.Watcher
	hosts int // the host functions before its commands
}

// watch adds a watcher of the commands that come next.
func (r *recorder) watch(w watch.Watcher) {
	next, list := watcher{w, len(r.hosts)}, r.watchers.list
	if len(list) == 0 || list[len(list)-1] != next {
		r.watchers.list = append(r.watchers.list, next)
	}
}

func (w *watchers) tellAll(e watch.Event) {
	for _, each := range w.list {
		each.Notify(e)
	}
}

func (w *watchers) begin() {
	w.told = 0
	w.tellAll(watch.Begun)
}

// queued reports the commands that come after at most that many host functions, once a run.
func (w *watchers) queued(hosts int) {
	for ; w.told < len(w.list) && w.list[w.told].hosts <= hosts; w.told++ {
		w.list[w.told].Notify(watch.Queued)
	}
}

func (w *watchers) encoded() {
	w.told = len(w.list)
	w.tellAll(watch.Encoded)
}

// abandon takes back what queued reported.
func (w *watchers) abandon() {
	for _, each := range w.list[:w.told] {
		each.Notify(watch.Abandoned)
	}
	w.told = 0
}

// lend tells the range's watcher, if any, that the application now knows where it lies.
func (r Range) lend() {
	if r.watcher != nil {
		r.watcher.Lend()
	}
}
