// Eight threads on one device: each with its own steps, then all on the same handles.
#define _POSIX_C_SOURCE 200809L

#include <pthread.h>
#include <sched.h>

#include "check.h"

enum { THREADS = 8, STEPS = 25, PREFIX = 6 };

static rig shared;
static vkattn_sequence prefix;
static step contested;
static pthread_barrier_t together;

// Every thread decodes from a fork of one prefix of zeros, with a value and an error of its own.
static void *decode(void *argument) {
  const int32_t value = (int32_t)(intptr_t)argument + 1;
  char message[32];
  snprintf(message, sizeof message, "type is %d,", 100 + value);
  vkattn_handle made;
  FAILS(vkattn_tensor_create(shared.device, 100 + value, NULL, 0, &made), INVALID, message);
  pthread_barrier_wait(&together);

  vkattn_sequence own;
  OK(vkattn_sequence_fork(prefix, &own));
  for (int n = 1; n <= STEPS; n++) REQUIRE(is_about(append(shared, own, value), (float)(value * n) / (PREFIX + n)));
  OK(vkattn_close(own));
  REQUIRE(strstr(vkattn_last_error(), message));
  return NULL;
}

// A call on a recording or a batch that another thread has is refused, and harms nothing.
static void *contend(void *argument) {
  const int records = (intptr_t)argument % 2;
  vkattn_recording own;
  OK(vkattn_recording_create(shared.device, &own));
  pthread_barrier_wait(&together);
  for (int done = 0; done < STEPS;) {
    vkattn_result result = records ? vkattn_record_forward(own, contested.plan, NEW(vkattn_forward_args, .qkv = contested.qkv, .out = contested.out))
                                   : vkattn_recording_submit(contested.recording);
    if (result == VKATTN_OK) {
      OK(vkattn_recording_reset(own));
      done++;
      continue;
    }
    FAILS(result, BUSY, "another thread");
    sched_yield();
  }
  return NULL;
}

// One thread closes the device while the others make and use handles, until they are refused.
static void *outlive(void *argument) {
  vkattn_result result = VKATTN_OK;
  for (int round = 0; result == VKATTN_OK || result == VKATTN_ERROR_BUSY; round++) {
    if (round == 3) pthread_barrier_wait(&together);
    if (round == 6 && argument == NULL) OK(vkattn_close(shared.device));
    vkattn_tensor tensor;
    vkattn_sequence fork;
    float value = 1;
    result = vkattn_tensor_create(shared.device, VKATTN_TYPE_F32, (int64_t[]){1}, 1, &tensor);
    if (result == VKATTN_OK) result = vkattn_tensor_upload(tensor, &value, sizeof value);
    if (result == VKATTN_OK) result = vkattn_close(tensor);
    if (result == VKATTN_OK) result = vkattn_sequence_fork(prefix, &fork);
    if (result == VKATTN_OK) result = vkattn_recording_submit(contested.recording);
  }
  FAILS(result, HANDLE, "");
  return NULL;
}

static void on_every_thread(void *(*work)(void *)) {
  pthread_t threads[THREADS];
  for (intptr_t i = 0; i < THREADS; i++) REQUIRE(pthread_create(&threads[i], NULL, work, (void *)i) == 0);
  for (int i = 0; i < THREADS; i++) REQUIRE(pthread_join(threads[i], NULL) == 0);
}

int main(void) {
  REQUIRE(pthread_barrier_init(&together, NULL, THREADS) == 0);
  shared = new_rig(open_device(), 128);
  prefix = new_sequence(shared);
  for (int i = 0; i < PREFIX; i++) append(shared, prefix, 0);

  on_every_thread(decode);
  REQUIRE(describe(shared.cache).used_blocks == (PREFIX + BLOCK - 1) / BLOCK);

  contested = record_step(shared, new_sequence(shared), 5, 0);
  on_every_thread(contend);
  REQUIRE(is_about(mean_of(contested), 5));

  on_every_thread(outlive);
  return 0;
}
