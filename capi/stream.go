//go:build capi

package main

// #include "bridge.h"
import "C"

import (
	"context"
	"errors"
	"sync"
	"unicode/utf8"
	"unsafe"

	"github.com/vkattn/vkattn/model"
)

// A stream is a reply, with the text that the host's buffer had no room for.
type stream struct {
	reply *model.Stream

	mu     sync.Mutex
	unread []byte
	finish C.vkattn_finish
	err    error // with VKATTN_FINISH_FAILED
}

func (*stream) kind() string { return "a stream" }

func (s *stream) Close() error {
	s.reply.Cancel()
	return nil
}

var finishes = map[model.FinishReason]C.vkattn_finish{
	model.FinishEnd:     C.VKATTN_FINISH_END,
	model.FinishStop:    C.VKATTN_FINISH_STOP,
	model.FinishLength:  C.VKATTN_FINISH_LENGTH,
	model.FinishContext: C.VKATTN_FINISH_CONTEXT,
}

func modelRequest(r *C.vkattn_request) model.Request {
	request := model.Request{
		MaxTokens:         int(r.max_tokens),
		TopK:              int(r.top_k),
		Temperature:       float64(r.temperature),
		TopP:              float64(r.top_p),
		MinP:              float64(r.min_p),
		RepetitionPenalty: float64(r.repetition_penalty),
		PresencePenalty:   float64(r.presence_penalty),
		FrequencyPenalty:  float64(r.frequency_penalty),
		Seed:              uint64(r.seed),
		Choices:           texts(r.choices, r.choice_count, "choices"),
		Stop:              texts(r.stops, r.stop_count, "stops"),
	}
	if r.schema != nil {
		request.Schema = []byte(optionalText(r.schema))
	}
	return request
}

//export vkattn_conversation_say
func vkattn_conversation_say(owner C.vkattn_conversation, said *C.const_char, request *C.const_request, out *C.vkattn_stream) C.vkattn_result {
	return create(out, func() (object, C.vkattn_handle, error) {
		c := lookUp[conversation](owner, "conversation")
		reply, err := c.Say(context.Background(), text(said, "text"), modelRequest(optionalInput(request, "request")))
		return &stream{reply: reply}, owner, err
	})
}

// gather takes the events that have come.
func (s *stream) gather() {
	events, done, err := s.reply.Poll()
	for _, e := range events {
		s.unread = append(s.unread, e.Text...)
		s.finish = finishes[e.Finish]
	}
	switch {
	case errors.Is(err, context.Canceled):
		s.finish = C.VKATTN_FINISH_CANCELLED
	case err != nil:
		s.finish, s.err = C.VKATTN_FINISH_FAILED, err
	case done && s.finish == C.VKATTN_FINISH_NOT_YET: // for a reason that the header has no name for
		s.finish = C.VKATTN_FINISH_END
	}
}

// wholeCharacters returns the longest start of text, up to limit bytes, that cuts no character.
func wholeCharacters(text []byte, limit int) []byte {
	end := 0
	for end < len(text) {
		_, size := utf8.DecodeRune(text[end:])
		if end+size > limit {
			break
		}
		end += size
	}
	return text[:end]
}

//export vkattn_stream_poll
func vkattn_stream_poll(handle C.vkattn_stream, out *C.char, capacity C.size_t, length *C.size_t, finish *C.vkattn_finish) C.vkattn_result {
	return call(func() error {
		s := lookUp[*stream](handle, "stream")
		*required(length, "length") = 0
		*required(finish, "finish") = C.VKATTN_FINISH_NOT_YET
		s.mu.Lock()
		defer s.mu.Unlock()
		s.gather()

		// The least room holds any character and the NUL, so every call can make progress.
		const leastRoom = utf8.UTFMax + 1
		room := memory(unsafe.Pointer(out), capacity, int64(max(leastRoom, min(capacity, C.size_t(len(s.unread)+1)))), "text")
		n := copy(room, wholeCharacters(s.unread, len(room)-1))
		room[n] = 0
		s.unread = s.unread[n:]
		*length = C.size_t(n)
		if len(s.unread) > 0 {
			return nil
		}
		*finish = s.finish
		return s.err
	})
}

//export vkattn_stream_cancel
func vkattn_stream_cancel(handle C.vkattn_stream) C.vkattn_result {
	return call(func() error {
		lookUp[*stream](handle, "stream").reply.Cancel()
		return nil
	})
}
