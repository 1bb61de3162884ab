// What the C tests share. Each is a program that ends with status 1 at its first failure.
#ifndef CHECK_H
#define CHECK_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vkattn.h>

#define REQUIRE(condition) require((condition) != 0, #condition, __FILE__, __LINE__)
#define OK(call) expect(call, VKATTN_OK, NULL, #call, __FILE__, __LINE__)
// The call must fail with VKATTN_ERROR_code, and a message that has those words.
#define FAILS(call, code, words) expect(call, VKATTN_ERROR_##code, words, #call, __FILE__, __LINE__)
// Points to a struct with its size and those fields.
#define NEW(type, ...) (&(type){.struct_size = sizeof(type), __VA_ARGS__})

static inline void require(int holds, const char *what, const char *file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: not true: %s\n", file, line, what);
  _Exit(1);
}

static inline void expect(vkattn_result got, vkattn_result want, const char *words, const char *call, const char *file, int line) {
  if (got == want && (!words || strstr(vkattn_last_error(), words))) return;
  fprintf(stderr, "%s:%d: %s\n  gave %d: %s\n  want %d: %s\n", file, line, call, got, got ? vkattn_last_error() : "", want, words ? words : "");
  _Exit(1);
}

// Opens a device, under the validation layer unless VKATTN_TEST_VALIDATE is 0.
static inline vkattn_device open_device(void) {
  const char *setting = getenv("VKATTN_TEST_VALIDATE");
  vkattn_device device;
  OK(vkattn_device_open(NEW(vkattn_device_config, .validate = !setting || strcmp(setting, "0") != 0), &device));
  return device;
}

static inline vkattn_tensor new_floats(vkattn_device device, int64_t tokens, int64_t heads, int64_t dim) {
  vkattn_tensor tensor;
  OK(vkattn_tensor_create(device, VKATTN_TYPE_F32, (int64_t[]){tokens, heads, dim}, 3, &tensor));
  return tensor;
}

static inline int64_t used_bytes(vkattn_device device) {
  vkattn_device_info info = {.struct_size = sizeof info};
  OK(vkattn_device_describe(device, &info));
  return info.used_bytes;
}

static inline vkattn_cache_info describe(vkattn_cache cache) {
  vkattn_cache_info info = {.struct_size = sizeof info};
  OK(vkattn_cache_describe(cache, &info));
  return info;
}

static inline int64_t length_of(vkattn_sequence sequence) {
  int64_t length;
  OK(vkattn_sequence_length(sequence, &length));
  return length;
}

static inline int is_about(float got, float want) { return got - want < 1e-3f && want - got < 1e-3f; }

// A rig is one layer of one head, in blocks of four tokens. Its queries are zero, so
// its output is the mean of the values that a sequence holds.
enum { DIM = 8, BLOCK = 4 };

typedef struct {
  vkattn_device device;
  vkattn_cache cache;
  vkattn_attention attention;
} rig;

static inline rig new_rig(vkattn_device device, int32_t blocks) {
  rig r = {.device = device};
  OK(vkattn_cache_create(device, NEW(vkattn_cache_config, .layers = 1, .kv_heads = 1, .head_dim = DIM, .block_size = BLOCK, .blocks = blocks), &r.cache));
  OK(vkattn_attention_create(device, NEW(vkattn_attention_config, .q_heads = 1, .head_dim = DIM), &r.attention));
  return r;
}

static inline vkattn_sequence new_sequence(rig r) {
  vkattn_sequence sequence;
  OK(vkattn_sequence_create(r.cache, NULL, NULL, 0, &sequence));
  return sequence;
}

#define ONE_TOKEN(sequence, ...) NEW(vkattn_step, .count = 1, .sequences = &(sequence), .tokens = (int32_t[]){1}, __VA_ARGS__)

// A recorded step of one token, with the handles that it took.
typedef struct {
  vkattn_batch batch;
  vkattn_plan plan;
  vkattn_tensor qkv, out;
  vkattn_recording recording;
} step;

static inline void set_value(step s, float value) {
  float qkv[3 * DIM] = {0};
  for (int d = 0; d < DIM; d++) qkv[2 * DIM + d] = value;
  OK(vkattn_tensor_upload(s.qkv, qkv, sizeof qkv));
}

static inline float mean_of(step s) {
  float out[DIM];
  OK(vkattn_tensor_download(s.out, out, sizeof out));
  return out[DIM - 1];
}

// The token's id is its value.
static inline step record_step(rig r, vkattn_sequence sequence, int32_t value, int32_t capacity) {
  step s = {.qkv = new_floats(r.device, 1, 3, DIM), .out = new_floats(r.device, 1, 1, DIM)};
  set_value(s, (float)value);
  OK(vkattn_batch_create(r.cache, ONE_TOKEN(sequence, .ids = &value), &s.batch));
  OK(vkattn_plan_create(r.attention, NEW(vkattn_plan_config, .batch = s.batch, .capacity = capacity), &s.plan));
  OK(vkattn_recording_create(r.device, &s.recording));
  OK(vkattn_record_forward(s.recording, s.plan, NEW(vkattn_forward_args, .qkv = s.qkv, .out = s.out)));
  return s;
}

static inline void close_step(step s) {
  OK(vkattn_close(s.recording));
  OK(vkattn_close(s.batch));
  OK(vkattn_close(s.qkv));
  OK(vkattn_close(s.out));
}

// Adds a token to the sequence, and returns the mean so far.
static inline float append(rig r, vkattn_sequence sequence, int32_t value) {
  step s = record_step(r, sequence, value, 0);
  OK(vkattn_recording_submit(s.recording));
  OK(vkattn_batch_commit(s.batch));
  float mean = mean_of(s);
  close_step(s);
  return mean;
}

#endif
