package vk

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
)

// keptMessages bounds a log, since one mistake in a loop repeats without end.
const keptMessages = 16

// Log collects the validation layer's messages. Goroutines may share it.
type Log struct {
	mu       sync.Mutex
	messages []string
	dropped  int
}

// logCallback is made once, because callbacks are never freed.
var logCallback = sync.OnceValue(func() uintptr {
	return purego.NewCallback(func(_, _, data, user uintptr) uintptr {
		Pointer[Log](user).add(GoString(Pointer[DebugUtilsMessengerCallbackDataEXT](data).PMessage))
		return 0
	})
})

// Messenger describes a messenger that writes to l. Keep l alive as long as the messenger.
func (l *Log) Messenger() *DebugUtilsMessengerCreateInfoEXT {
	return &DebugUtilsMessengerCreateInfoEXT{
		SType:           StructureTypeDebugUtilsMessengerCreateInfoEXT,
		MessageSeverity: DebugUtilsMessageSeverityWarningBitEXT | DebugUtilsMessageSeverityErrorBitEXT,
		MessageType:     DebugUtilsMessageTypeValidationBitEXT,
		PfnUserCallback: logCallback(),
		PUserData:       unsafe.Pointer(l),
	}
}

func (l *Log) add(message string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.messages) == keptMessages {
		l.dropped++
		return
	}
	l.messages = append(l.messages, message)
}

// Drain returns the messages and empties the log.
func (l *Log) Drain() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	messages := l.messages
	if l.dropped > 0 {
		messages = append(messages, fmt.Sprintf("and %d more", l.dropped))
	}
	l.messages, l.dropped = nil, 0
	return messages
}
