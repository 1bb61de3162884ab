package attention

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
)

// An item is one atom over one split of its keys: Item in glsl/attention/work.glsl.
type item struct {
	row, tokens, position, table int32
	begin, end, partial, splits  int32
	sequence, query, treeStart   int32
	work                         int32 // orders the items; kernels ignore it
}

const (
	itemWords = 12
	nodeWords = 4
	noTree    = math.MaxInt32
)

// A launch is one dispatch, over a run of items.
type launch struct {
	kind             kind
	reduce           bool
	pass             int // the piece of the pool that it binds
	firstItem, items int
	firstRow, rows   int // the queries that it binds
	tokens           int // the most in one of a reduction's items
	manySplits       bool
	work             int64
}

// A scheduleKey is all that a schedule depends on, beside the plan.
type scheduleKey struct {
	placement   placement
	padded      int
	passes      int // dispatches for each piece of a pool that cannot be bound whole
	pieceBlocks int
	windowRows  int // the most queries that fit a binding
	mayShare    bool
	matrices    bool
}

// A schedule turns a plan into launches, and uploads what their kernels read:
// ALiBi slopes, relative buckets, tree nodes, block tables and items, in that
// order. It is worked out again at each submission, for the lengths of that
// time, and is stale if it no longer gives the launches that were recorded.
type schedule struct {
	scheduleKey
	step  *step
	tuned *tuned

	recorded    []launch
	partialRows int

	// Offsets in words, fixed when the schedule is recorded.
	bucketsAt, nodesAt, tablesAt, itemsAt, words int

	// The working memory of build.
	tasks    []task
	tables   []tableSpan
	launches []launch
	items    []item
	waiting  [kinds][]item
	reducing [kinds][]item
	needed   int // partial rows
}

// A tableSpan is the part of a sequence's table that its queries can reach.
type tableSpan struct {
	origin int // where block number 0 would be
	blocks []int32
}

func (s *step) schedule(t *tuned, key scheduleKey) (*schedule, error) {
	for _, known := range s.schedules.items {
		same := key
		if same.placement.layer = known.placement.layer; same == known.scheduleKey {
			return known, nil
		}
	}
	fresh := s.schedules.add()
	fresh.scheduleKey, fresh.step, fresh.tuned = key, s, t
	return fresh, fresh.record()
}

func (s *schedule) queries() packing { return packing{s.step.plan.queryStarts, s.padded} }

func (s *schedule) tiling(k kind) *tiling {
	switch g := &s.tuned.geometry; {
	case k == decodeKind:
		return &g.decode
	case s.matrices:
		return &g.matrix
	default:
		return &g.prefill
	}
}

func (s *schedule) record() error {
	plan := s.step.plan
	s.bucketsAt = len(s.tuned.config.Slopes)
	s.nodesAt = kernel.RoundUp(s.bucketsAt+len(s.tuned.buckets), nodeWords)
	if s.tablesAt = s.nodesAt; plan.trees != nil {
		s.tablesAt += nodeWords * s.queries().rows()
	}
	end, err := s.findTables()
	if err != nil {
		return err
	}
	behind, _ := s.tuned.config.reach()
	for i := range plan.entries {
		e := plan.Entry(i)
		growth := min(max(plan.capacity-keyCount(e), 0), behind+max(-firstPosition(e), 0))
		end += kernel.CeilDiv(growth, s.placement.blockSize) + 1
	}
	s.itemsAt = kernel.RoundUp(end, itemWords)
	if err := s.build(); err != nil {
		return err
	}
	s.recorded, s.partialRows, s.words = append(s.recorded[:0], s.launches...), s.needed, s.itemsAt+itemWords*len(s.items)
	return s.checkSize(len(s.items))
}

// checkSize fails unless the tables and that many items fit one binding.
func (s *schedule) checkSize(items int) error {
	if size, limit := 4*int64(s.itemsAt+itemWords*items), kernel.BindingBytes(s.tuned.dev); size > limit {
		return overLimit("the step's tables and splits take %d bytes or more, and the device binds %d: feed fewer tokens a step", size, limit)
	}
	return nil
}

// findTables returns the offset at which the tables end.
func (s *schedule) findTables() (end int, err error) {
	plan, blockSize := s.step.plan, s.placement.blockSize
	s.tables, end = s.tables[:0], s.tablesAt
	for i := range plan.entries {
		var span tableSpan
		e := plan.Entry(i)
		if e.Queries > 0 {
			begin, last := plan.keyRange(i, e, 0, e.Queries)
			if span.blocks, err = s.step.blocksOf(s.placement, i, begin, last); err != nil {
				return 0, err
			}
			span.origin = end - begin/blockSize
		}
		s.tables, end = append(s.tables, span), end+len(span.blocks)
	}
	return end, nil
}

// build makes the items and launches. Tasks go in waves, each of which ends
// with its reductions, so that the next can reuse the scratch memory.
func (s *schedule) build() error {
	s.findTasks()
	if err := s.chooseSplits(); err != nil {
		return err
	}
	leastItems := 0
	for i := range s.tasks {
		leastItems += s.partsEach(&s.tasks[i])
	}
	if err := s.checkSize(leastItems); err != nil {
		return err
	}
	s.launches, s.items, s.needed = s.launches[:0], s.items[:0], 0
	queries, scratchRows, mostTasks := s.queries(), s.scratchRows(), s.tuned.dev.Info().Limits.Groups[2]
	for rest := s.tasks; len(rest) > 0; {
		wave := launch{firstRow: queries.row(rest[0].sequence) + rest[0].query}
		partials, count := 0, 0
		for ; count < min(len(rest), mostTasks); count++ {
			t := &rest[count]
			row, need := queries.row(t.sequence)+t.query, 0
			if parts := s.partsEach(t); parts > 1 {
				need = t.tokens * s.tuned.config.QHeads * parts
			}
			if count > 0 && (partials+need > scratchRows || row+t.tokens-wave.firstRow > s.windowRows) {
				break
			}
			s.addTask(t, row, partials)
			partials, wave.rows = partials+need, row+t.tokens-wave.firstRow
		}
		s.endWave(wave)
		s.needed, rest = max(s.needed, partials), rest[count:]
	}
	return nil
}

func (s *schedule) addTask(t *task, row, partial int) {
	plan, parts := s.step.plan, s.partsEach(t)
	e := plan.Entry(t.sequence)
	whole := item{
		row: int32(row), tokens: int32(t.tokens), position: int32(firstPosition(e) + t.query), table: int32(s.tables[t.sequence].origin),
		partial: -1, splits: int32(parts), sequence: int32(t.sequence), query: int32(t.query), treeStart: noTree,
	}
	if plan.tree(t.sequence) != nil {
		whole.treeStart = int32(e.Seen)
	}
	if parts > 1 {
		whole.partial = int32(partial)
		reducer := t.kind
		if t.shared > 0 {
			reducer = prefillKind
		}
		s.reducing[reducer] = append(s.reducing[reducer], whole)
	}
	if t.shared == 0 {
		begin, end := plan.keyRange(t.sequence, e, t.query, t.tokens)
		s.addSplits(t.kind, whole, begin, end, t.splits, t.keys)
		return
	}

	// The group's queries are neighbouring rows that all see the whole prefix,
	// just as if they were one sequence's, placed after it.
	whole.position = int32(t.shared)
	s.addSplits(prefillKind, whole, 0, t.shared, t.sharedSplits, t.shared)
	for member := range t.tokens {
		own, keys := whole, keyCount(plan.Entry(t.sequence+member))
		own.row, own.sequence, own.tokens = whole.row+int32(member), whole.sequence+int32(member), 1
		own.position, own.table = int32(keys-1), int32(s.tables[own.sequence].origin)
		own.partial += int32(member*s.tuned.config.QHeads*parts + t.sharedSplits*s.passes)
		s.addSplits(decodeKind, own, t.shared, keys, t.splits, t.keys)
	}
}

func (s *schedule) addSplits(k kind, whole item, begin, end, splits, plannedKeys int) {
	whole.work = int32(s.tiling(k).groups(int(whole.tokens), s.tuned.config.group()) * (plannedKeys/splits + splitGrain))
	for split := range splits {
		part := whole
		from, to := splitRange(begin, end, split, splits)
		if part.begin, part.end = int32(from), int32(to); part.partial >= 0 {
			part.partial += int32(split * s.passes)
		}
		s.waiting[k] = append(s.waiting[k], part)
	}
}

func (s *schedule) endWave(wave launch) {
	for k := range kinds {
		slices.SortFunc(s.waiting[k], func(a, b item) int { return cmp.Compare(b.work, a.work) })
		for pass := range s.passes {
			wave.kind, wave.pass = k, pass
			s.launchItems(wave, s.waiting[k])
		}
		s.waiting[k] = s.waiting[k][:0]
	}
	for k, items := range s.reducing {
		l := launch{kind: kind(k), reduce: true, firstItem: len(s.items), items: len(items), firstRow: wave.firstRow, rows: wave.rows}
		for _, it := range items {
			l.tokens = max(l.tokens, int(it.tokens))
			l.manySplits = l.manySplits || s.tuned.reducesWide(int(it.splits))
			l.work += int64(it.tokens*it.splits) * int64(s.tuned.config.QHeads) * s.partialBytes() * kernel.WorkPerByte
		}
		if len(items) > 0 {
			s.launches, s.items, s.reducing[k] = append(s.launches, l), append(s.items, items...), items[:0]
		}
	}
}

// launchItems deals items, heaviest first, into as many launches as the limits
// on work and workgroups need, and within each into a run for every thread of a
// CPU driver. All piles then carry about the same work.
func (s *schedule) launchItems(l launch, items []item) {
	var total int64
	perGroupAndKey := s.workPerKey(l.kind, 1) / int64(s.tiling(l.kind).groups(1, s.tuned.config.group()))
	for _, it := range items {
		total += int64(it.work) * perGroupAndKey
	}
	byWork := int(min(kernel.CeilDiv(total, max(s.tuned.dev.WorkLimit()/2, 1)), int64(len(items))))
	launches, threads := max(byWork, kernel.CeilDiv(len(items), s.tuned.dev.Info().Limits.Groups[1])), s.tuned.geometry.threads
	for n := range launches {
		l.firstItem, l.work = len(s.items), 0
		own := kernel.CeilDiv(len(items)-n, launches)
		for thread := range min(threads, own) {
			// Rounds go back and forth over the threads.
			for round := 0; round*threads < own; round++ {
				turn := thread
				if round%2 == 1 && (round+1)*threads <= own {
					turn = threads - 1 - thread
				}
				if index := round*threads + turn; index < own {
					it := items[n+index*launches]
					s.items, l.work = append(s.items, s.inPass(it, l.pass)), l.work+int64(it.work)*perGroupAndKey
				}
			}
		}
		l.items = len(s.items) - l.firstItem
		s.launches = append(s.launches, l)
	}
}

// inPass trims an item to its first and last blocks in one piece of the pool.
// The kernel hides any others between them.
func (s *schedule) inPass(it item, pass int) item {
	if s.passes == 1 {
		return it
	}
	it.partial += int32(pass)
	first, blocks := s.step.table(s.placement, int(it.sequence))
	size := int32(s.placement.blockSize)
	elsewhere := func(key int32) bool { return int(blocks[int(key/size)-first])/s.pieceBlocks != pass }
	for it.begin < it.end && elsewhere(it.begin) {
		it.begin = min((it.begin/size+1)*size, it.end)
	}
	for it.begin < it.end && elsewhere(it.end-1) {
		it.end = (it.end - 1) / size * size
	}
	return it
}

// Size implements engine.Source.
func (s *schedule) Size() int { return 4 * s.words }

// Fill implements engine.Source.
func (s *schedule) Fill(dst []byte) error {
	if err := s.step.checkPlan(); err != nil {
		return err
	}
	end, err := s.findTables()
	if err == nil {
		err = s.build()
	}
	if err != nil {
		return err
	}
	if end > s.itemsAt || s.needed > s.partialRows || !slices.EqualFunc(s.launches, s.recorded, sameDispatch) {
		return fmt.Errorf("%w: the sequences have outgrown the plan; make a new one, with a larger Capacity", engine.ErrStale)
	}

	words := kernel.As[int32](dst)
	copy(kernel.As[float32](dst), s.tuned.config.Slopes)
	copy(words[s.bucketsAt:], s.tuned.buckets)
	for i, tree := range s.step.plan.trees {
		for token, n := range tree {
			copy(words[s.nodesAt+nodeWords*(s.queries().row(i)+token):], []int32{int32(s.step.plan.Entry(i).Seen + n.offset), int32(n.enter), int32(n.leave)})
		}
	}
	at := s.tablesAt
	for _, span := range s.tables {
		at += copy(words[at:], span.blocks)
	}
	copy(kernel.As[item](dst[4*s.itemsAt:]), s.items)
	return nil
}

// sameDispatch ignores the estimate of work, which drifts as lengths grow.
func sameDispatch(a, b launch) bool {
	a.work = b.work
	return a == b
}
