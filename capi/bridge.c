//go:build capi

#include "bridge.h"

// A thread's message hangs on a key, which frees it when the thread ends. A thread-local array
// would come from the little static room that the system keeps for libraries loaded late.
#ifdef _WIN32

#include <windows.h>

#define EXPORTED __declspec(dllexport)

static DWORD message_key;

__attribute__((constructor)) static void create_message_key(void) { message_key = FlsAlloc(free); }
static char *get_message(void) { return FlsGetValue(message_key); }
static void set_message(char *message) { FlsSetValue(message_key, message); }

void move_handlers_to_signal_stacks(void) {}

#else

#include <pthread.h>
#include <signal.h>

#define EXPORTED

static pthread_key_t message_key;

__attribute__((constructor)) static void create_message_key(void) { pthread_key_create(&message_key, free); }
static char *get_message(void) { return pthread_getspecific(message_key); }
static void set_message(char *message) { pthread_setspecific(message_key, message); }

void move_handlers_to_signal_stacks(void) {
  for (int number = 1; number < NSIG; number++) {
    struct sigaction action;
    if (sigaction(number, NULL, &action) != 0) continue;
    if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN || (action.sa_flags & SA_ONSTACK)) continue;
    action.sa_flags |= SA_ONSTACK;
    sigaction(number, &action, NULL);
  }
}

#endif

void keep_message(char *message) {
  free(get_message());
  set_message(message);
}

EXPORTED const char *vkattn_last_error(void) {
  const char *message = get_message();
  return message ? message : "";
}

EXPORTED uint32_t vkattn_version(void) { return VKATTN_VERSION; }

void call_queue_lock(uintptr_t function, uintptr_t user) { ((void (*)(void *))function)((void *)user); }

int32_t call_progress(uintptr_t function, uintptr_t user, int64_t done, int64_t total) {
  return ((int32_t(*)(void *, int64_t, int64_t))function)((void *)user, done, total);
}
