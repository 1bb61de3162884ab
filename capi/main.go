//go:build capi

// Command capi is the C library. vkattn.h documents its functions, and `make capi` builds it.
//
// Each function runs its body within [call]. The helpers that read arguments do not return
// errors: they [refuse], which unwinds to there, as any other panic does.
package main

// #cgo CFLAGS: -Wall -Werror
// #include "bridge.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"runtime/debug"
	"strings"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/capi/internal/handles"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/panics"
	"github.com/vkattn/vkattn/internal/safetensors"
	"github.com/vkattn/vkattn/model"
	"github.com/vkattn/vkattn/model/hub"
	"github.com/vkattn/vkattn/model/tokenizer"
	"github.com/vkattn/vkattn/paged"
)

func main() {}

var (
	errHandle = errors.New("vkattn: bad handle")
	errShort  = errors.New("vkattn: short buffer")
	errBusy   = errors.New("vkattn: in use by another thread")
)

// codes gives an error the first code that has one of its causes.
var codes = []struct {
	code   C.vkattn_result
	causes []error
}{
	{C.VKATTN_ERROR_PANIC, []error{panics.Err}},
	{C.VKATTN_ERROR_DEVICE_LOST, []error{engine.ErrDeviceLost}},
	{C.VKATTN_ERROR_VALIDATION, []error{engine.ErrValidation}},
	{C.VKATTN_ERROR_HANDLE, []error{errHandle, handles.ErrUnknown, engine.ErrClosed, engine.ErrWrongDevice, paged.ErrFreed}},
	{C.VKATTN_ERROR_SHORT_BUFFER, []error{errShort}},
	{C.VKATTN_ERROR_BUSY, []error{errBusy, paged.ErrBusy, model.ErrReplying}},
	{C.VKATTN_ERROR_NO_DEVICE, []error{engine.ErrNoLoader, engine.ErrNoDevice}},
	{C.VKATTN_ERROR_OUT_OF_MEMORY, []error{engine.ErrOutOfMemory}},
	{C.VKATTN_ERROR_OUT_OF_BLOCKS, []error{paged.ErrOutOfBlocks}},
	{C.VKATTN_ERROR_RECORD_AGAIN, []error{engine.ErrStale}},
	{C.VKATTN_ERROR_CANCELLED, []error{context.Canceled}},
	{C.VKATTN_ERROR_DRIVER, []error{engine.ErrDriver}},
	{C.VKATTN_ERROR_MISMATCH, []error{paged.ErrMismatch}},
	{C.VKATTN_ERROR_FILE, []error{fs.ErrNotExist, fs.ErrPermission, hub.ErrNoFolder, hub.ErrNoFile, hub.ErrNoWeights}},
	{C.VKATTN_ERROR_UNSUPPORTED, []error{
		engine.ErrUnsupported, attention.ErrUnsupportedConfig, paged.ErrVersion,
		model.ErrUnsupported, tokenizer.ErrUnsupported, tokenizer.ErrNoTemplate,
	}},
	{C.VKATTN_ERROR_DAMAGED, []error{
		paged.ErrDamaged, model.ErrFormat, tokenizer.ErrFormat, hub.ErrCorrupt,
		safetensors.ErrForeign, safetensors.ErrTruncated, safetensors.ErrDamaged,
	}},
	{C.VKATTN_ERROR_LIMIT, []error{engine.ErrLimit}},
	{C.VKATTN_ERROR_INVALID, []error{engine.ErrInvalid, paged.ErrReleased, model.ErrNoToken, tokenizer.ErrText, tokenizer.ErrTemplate}},
}

func codeOf(err error) C.vkattn_result {
	for _, row := range codes {
		for _, cause := range row.causes {
			if errors.Is(err, cause) {
				return row.code
			}
		}
	}
	if _, ofFile := errors.AsType[*fs.PathError](err); ofFile {
		return C.VKATTN_ERROR_FILE
	}
	return C.VKATTN_ERROR_OTHER
}

// call runs the body of an exported function, and leaves its message with the calling thread.
func call(body func() error) C.vkattn_result {
	err := attempt(body)
	if err == nil {
		return C.VKATTN_OK
	}
	C.keep_message(C.CString(strings.ReplaceAll(err.Error(), "\x00", `\0`)))
	return codeOf(err)
}

// attempt returns the error of body, or its refusal, or its panic. A fault at an address that
// the host gave is a panic too, instead of the end of the process.
func attempt(body func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case refusal:
			err = cause.err
		default:
			err = fmt.Errorf("%w: %v\n%s", panics.Err, cause, debug.Stack())
		}
	}()
	return body()
}

type refusal struct{ err error }

// refuse ends the call with an error of that kind.
func refuse(kind error, format string, args ...any) {
	panic(refusal{fmt.Errorf("%w: %s", kind, fmt.Sprintf(format, args...))})
}
