package engine

// submission is one vkQueueSubmit: the commands from start up to end.
type submission struct {
	start, end           int
	work                 int64
	stages               stages // of its commands
	dispatches, barriers int64
	host                 bool // its last command is a function on the host
	last                 bool // of the recording
	measured             bool // its time goes to the device's pace
}

// encoding is a submission that has been written to its command buffer.
type encoding struct {
	submission
	limit int64 // that it was last cut by
}

// cut returns the longest submission from start that stays within limit, or has work in one
// command only.
func (r *recorder) cut(start int, limit int64) submission {
	s := submission{start: start, end: start}
	for ; s.end < len(r.commands) && !s.host; s.end++ {
		c := &r.commands[s.end]
		if c.work > 0 && s.work > 0 && s.work+c.work > limit {
			break
		}
		if c.after != 0 && s.stages != 0 {
			s.barriers++
		}
		if c.op == opDispatch {
			s.dispatches++
		}
		s.work = min(s.work+c.work, maxWork)
		s.stages |= c.op.stage()
		s.host = c.op == opHost
	}
	s.last = s.end == len(r.commands) && !s.host
	return s
}

// next returns the submission to queue next. It is cut and encoded only now, so that it follows
// the latest measurements and is written while the one before it runs. That of an earlier run is
// kept unless the limit has moved by over a quarter.
func (r *recorder) next() (submission, error) {
	pace, i, start := &r.device.pace, r.queued, 0
	if i > 0 {
		start = r.submissions[i-1].end
	}
	limit, encoded := pace.limit.Load(), i < len(r.submissions)
	if encoded {
		if old := &r.submissions[i]; max(limit-old.limit, old.limit-limit) <= old.limit/4 {
			return old.submission, nil
		}
	}
	s := r.cut(start, limit)
	s.measured = pace.measures(s.work)
	if encoded && s == r.submissions[i].submission {
		r.submissions[i].limit = limit
		return s, nil
	}
	r.submissions = r.submissions[:i]
	if err := r.encodeOwn(i, s); err != nil {
		return s, err
	}
	r.submissions = append(r.submissions, encoding{s, limit})
	return s, nil
}

// Pieces returns the number of queue submissions that the recording is cut into, at the speed
// that the device has shown so far.
func (r *Recording) Pieces() int {
	if r == nil || r.recorder == nil || len(r.commands) == 0 && len(r.submissions) == 0 {
		return 0
	}
	limit, count := r.dev.pace.limit.Load(), 0
	for s := (submission{}); !s.last; count++ {
		s = r.cut(s.end, limit)
	}
	return count
}
