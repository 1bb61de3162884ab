// What the Go files need of C beyond the public header.
#ifndef VKATTN_BRIDGE_H
#define VKATTN_BRIDGE_H

#include <stdlib.h>

#include "vkattn.h"

// Go cannot say const. With these names, the prototypes that cgo writes are those of
// vkattn.h, and the C compiler refuses any function that differs from its declaration.
typedef const char const_char;
typedef const void *const_data;
typedef const int32_t const_int32;
typedef const int64_t const_int64;
typedef const vkattn_attention_config const_attention_config;
typedef const vkattn_buffer const_buffer;
typedef const vkattn_cache_config const_cache_config;
typedef const vkattn_conversation_config const_conversation_config;
typedef const vkattn_device_config const_device_config;
typedef const vkattn_forward_args const_forward_args;
typedef const vkattn_host const_host;
typedef const vkattn_model_config const_model_config;
typedef const vkattn_plan_config const_plan_config;
typedef const vkattn_request const_request;
typedef const vkattn_step const_step;

// Makes message, which is from malloc, the calling thread's last error, and frees the one before.
void keep_message(char *message);

// These call the host's functions. A user pointer crosses as an integer: it may be a small
// number, which Go would take for a corrupt pointer.
void call_queue_lock(uintptr_t function, uintptr_t user);
int32_t call_progress(uintptr_t function, uintptr_t user, int64_t done, int64_t total);

// Adds SA_ONSTACK to the host's signal handlers. Go does that only for those that it finds when
// it is loaded, and a handler without it would overrun the small stack of a goroutine.
void move_handlers_to_signal_stacks(void);

#endif
