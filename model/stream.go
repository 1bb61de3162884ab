package model

import (
	"context"
	"iter"
	"slices"
	"sync"
)

// An Event is one new token of a request. It is plain data.
type Event struct {
	Token int32
	// Text is what the token completes, which may be nothing: half a character waits for its
	// rest, and what may be the start of a stop string for what follows. Special tokens have
	// none. It needs [GeneratorConfig.Tokenizer].
	Text string
	// LogProb is the token's natural log-probability, and Alternatives are the likeliest tokens,
	// best first, if the request asks for them. They are the model's own, as [Generator.Score]
	// gives them: of the request's options, only Hook changes them.
	LogProb      float64
	Alternatives []Alternative
	// Finish says why this token is the last. It is empty for the others.
	Finish FinishReason
}

// An Alternative is a token that the model might have given. It is plain data.
type Alternative struct {
	Token   int32
	LogProb float64
}

// A FinishReason says why a request ended without an error.
type FinishReason string

// The reasons. Where several hold, the first of these is given.
const (
	FinishStop    FinishReason = "stop"    // one of the request's stop tokens or stop strings
	FinishEnd     FinishReason = "end"     // an end token: the text is complete
	FinishLength  FinishReason = "length"  // MaxTokens
	FinishContext FinishReason = "context" // the model's context is full
)

// A Stream holds the events of one request until they are read, so a slow reader holds up
// nothing. Each event is read once, through Events or Poll. Goroutines may share it.
type Stream struct {
	ctx    context.Context
	cancel context.CancelFunc

	mu      sync.Mutex
	unread  []Event
	done    bool
	err     error
	changed chan struct{}
}

func newStream(ctx context.Context) *Stream {
	s := &Stream{changed: make(chan struct{}, 1)}
	s.ctx, s.cancel = context.WithCancel(ctx)
	return s
}

// Poll returns the events that have come since the last call, and never waits, which suits a
// frame loop. Done means that no more will come: the last had a Finish, or err says what failed.
func (s *Stream) Poll() (events []Event, done bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	done = s.ended()
	events, s.unread = s.unread, nil
	return events, done, s.err
}

// ended reports whether the stream is over, which it is once its context is. The caller holds s.mu.
func (s *Stream) ended() bool {
	if !s.done && s.ctx.Err() != nil {
		s.done, s.err = true, s.ctx.Err()
	}
	return s.done
}

// Events waits for each event and yields it. An error is the last thing yielded.
// Leaving the loop cancels the request.
func (s *Stream) Events() iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		defer s.cancel()
		for {
			events, done, err := s.Poll()
			for _, e := range events {
				if !yield(e, nil) {
					return
				}
			}
			if err != nil {
				yield(Event{}, err)
			}
			if done {
				return
			}
			select {
			case <-s.changed:
			case <-s.ctx.Done():
			}
		}
	}
}

// Cancel ends the request with [context.Canceled], unless it has ended, and frees
// its blocks before another step is queued.
func (s *Stream) Cancel() { s.cancel() }

// tokens is Events with only the ids.
func (s *Stream) tokens(yield func(int32, error) bool) {
	for e, err := range s.Events() {
		if !yield(e.Token, err) {
			return
		}
	}
}

func (s *Stream) emit(events []Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.done {
		s.unread = append(s.unread, events...)
		signal(s.changed)
	}
}

// end adds the last events, and ends the stream with err, which may be nil.
func (s *Stream) end(events []Event, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.done {
		s.unread, s.done, s.err = slices.Concat(s.unread, events), true, err
	}
	s.cancel()
}
