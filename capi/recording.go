//go:build capi

package main

// #include "bridge.h"
import "C"

import (
	"context"
	"errors"
	"unsafe"

	"github.com/vkattn/vkattn/engine"
)

type recording struct {
	turnstile
	commands *engine.Recording
	batches  []*batch // those that a run uses
}

func (*recording) kind() string { return "a recording" }

func (r *recording) Close() error {
	r.shut()
	return r.commands.Close()
}

// withRecording is [call] for a function that takes a recording.
func withRecording(handle C.vkattn_recording, body func(*recording) error) C.vkattn_result {
	return call(func() error {
		r := lookUp[*recording](handle, "recording")
		r.enter("recording")
		defer r.leave()
		return body(r)
	})
}

// record adds commands. A failure sticks, so that a run never lacks one of them unnoticed,
// unless the call only has to be made again.
func record(handle C.vkattn_recording, body func(*recording)) C.vkattn_result {
	return withRecording(handle, func(r *recording) error {
		err := attempt(func() error {
			body(r)
			return nil
		})
		if errors.Is(err, errBusy) {
			return err
		}
		r.commands.Fail(err)
		return r.commands.Err()
	})
}

// run takes a recording's batches too. They may be closed, as after a commit of queued work.
func run(handle C.vkattn_recording, body func(*engine.Recording) error) C.vkattn_result {
	return withRecording(handle, func(r *recording) error {
		taken := 0
		defer func() {
			for _, b := range r.batches[:taken] {
				b.leave()
			}
		}()
		for _, b := range r.batches {
			b.take("batch")
			taken++
		}
		return body(r.commands)
	})
}

//export vkattn_recording_create
func vkattn_recording_create(owner C.vkattn_device, out *C.vkattn_recording) C.vkattn_result {
	return create(out, func() (object, C.vkattn_handle, error) {
		commands := lookUp[device](owner, "device").Record()
		return &recording{commands: commands}, owner, commands.Err()
	})
}

//export vkattn_recording_reset
func vkattn_recording_reset(handle C.vkattn_recording) C.vkattn_result {
	return withRecording(handle, func(r *recording) error {
		r.commands.Reset()
		r.batches = nil
		return r.commands.Err()
	})
}

//export vkattn_record_copy
func vkattn_record_copy(handle C.vkattn_recording, to, from C.vkattn_tensor) C.vkattn_result {
	return record(handle, func(r *recording) {
		r.commands.Copy(lookUp[tensor](to, "to").Range(), lookUp[tensor](from, "from").Range())
	})
}

//export vkattn_record_upload
func vkattn_record_upload(handle C.vkattn_recording, to C.vkattn_tensor, data C.const_data, capacity C.size_t) C.vkattn_result {
	return record(handle, func(r *recording) {
		t := lookUp[tensor](to, "tensor")
		r.commands.Upload(t.Range(), memory(unsafe.Pointer(data), capacity, t.Bytes(), "data"))
	})
}

//export vkattn_recording_submit
func vkattn_recording_submit(handle C.vkattn_recording) C.vkattn_result {
	return run(handle, func(commands *engine.Recording) error { return commands.Submit(context.Background()) })
}

//export vkattn_recording_advance
func vkattn_recording_advance(handle C.vkattn_recording, done *C.int32_t) C.vkattn_result {
	return run(handle, func(commands *engine.Recording) error {
		*required(done, "done") = 0
		over, err := commands.Advance(context.Background())
		if over {
			*done = 1
		}
		return err
	})
}

//export vkattn_recording_encode
func vkattn_recording_encode(handle C.vkattn_recording, commandBuffer unsafe.Pointer) C.vkattn_result {
	return run(handle, func(commands *engine.Recording) error {
		return commands.Encode(context.Background(), uintptr(commandBuffer))
	})
}

//export vkattn_recording_complete
func vkattn_recording_complete(handle C.vkattn_recording) C.vkattn_result {
	return run(handle, func(commands *engine.Recording) error { return commands.Complete(context.Background()) })
}
