// Every misuse is an error, and the library works afterwards. Its argument is a model's folder.
#include "check.h"

enum { DEVICE, TENSOR, RECORDING, CACHE, SEQUENCE, BATCH, ATTENTION, PLAN, MODEL, CONVERSATION, STREAM, KINDS };

static const char *model_path;
static const int64_t shape[] = {DIM};

// One handle of each kind.
static void make_all(vkattn_handle h[KINDS]) {
  rig r = new_rig(open_device(), 4);
  h[DEVICE] = r.device;
  h[CACHE] = r.cache;
  h[ATTENTION] = r.attention;
  h[SEQUENCE] = new_sequence(r);
  step s = record_step(r, h[SEQUENCE], 1, 0);
  h[TENSOR] = s.out;
  h[RECORDING] = s.recording;
  h[BATCH] = s.batch;
  h[PLAN] = s.plan;
  OK(vkattn_model_load(r.device, model_path, NULL, &h[MODEL]));
  OK(vkattn_conversation_create(h[MODEL], NULL, &h[CONVERSATION]));
  OK(vkattn_conversation_say(h[CONVERSATION], "hi", NEW(vkattn_request, .max_tokens = 1), &h[STREAM]));
}

// Gives bad[KIND] to every parameter of that kind. The other arguments come from good.
static void bad_handles(const vkattn_handle good[KINDS], const vkattn_handle bad[KINDS], const char *words) {
  vkattn_handle made;
  char text[64];
  size_t length;
  int32_t number;
  int64_t tokens;
#define REFUSED(call) FAILS(call, HANDLE, words)
#define NOT_MADE(call) (made = 1, REFUSED(call), REQUIRE(made == 0))
#define NOT_RECORDED(call) (REFUSED(call), REFUSED(vkattn_recording_submit(good[RECORDING])), OK(vkattn_recording_reset(good[RECORDING])))
  REFUSED(vkattn_device_describe(bad[DEVICE], NEW(vkattn_device_info, .used_bytes = 0)));
  NOT_MADE(vkattn_tensor_create(bad[DEVICE], VKATTN_TYPE_F32, shape, 1, &made));
  NOT_MADE(vkattn_tensor_wrap(bad[DEVICE], NEW(vkattn_buffer, .buffer = 0), VKATTN_TYPE_F32, shape, 1, &made));
  NOT_MADE(vkattn_tensor_view(bad[TENSOR], 0, shape, 1, &made));
  REFUSED(vkattn_tensor_locate(bad[TENSOR], NEW(vkattn_buffer, .buffer = 0)));
  REFUSED(vkattn_tensor_upload(bad[TENSOR], text, sizeof text));
  REFUSED(vkattn_tensor_download(bad[TENSOR], text, sizeof text));

  NOT_MADE(vkattn_recording_create(bad[DEVICE], &made));
  REFUSED(vkattn_recording_reset(bad[RECORDING]));
  REFUSED(vkattn_record_copy(bad[RECORDING], good[TENSOR], good[TENSOR]));
  NOT_RECORDED(vkattn_record_copy(good[RECORDING], bad[TENSOR], good[TENSOR]));
  NOT_RECORDED(vkattn_record_copy(good[RECORDING], good[TENSOR], bad[TENSOR]));
  REFUSED(vkattn_record_upload(bad[RECORDING], good[TENSOR], text, sizeof text));
  NOT_RECORDED(vkattn_record_upload(good[RECORDING], bad[TENSOR], text, sizeof text));
  REFUSED(vkattn_recording_submit(bad[RECORDING]));
  REFUSED(vkattn_recording_advance(bad[RECORDING], &number));
  REFUSED(vkattn_recording_encode(bad[RECORDING], NULL));
  REFUSED(vkattn_recording_complete(bad[RECORDING]));

  NOT_MADE(vkattn_cache_create(bad[DEVICE], NEW(vkattn_cache_config, .layers = 1), &made));
  REFUSED(vkattn_cache_describe(bad[CACHE], NEW(vkattn_cache_info, .used_blocks = 0)));
  NOT_MADE(vkattn_sequence_create(bad[CACHE], NULL, NULL, 0, &made));
  REFUSED(vkattn_sequence_length(bad[SEQUENCE], &tokens));
  NOT_MADE(vkattn_sequence_fork(bad[SEQUENCE], &made));
  REFUSED(vkattn_sequence_truncate(bad[SEQUENCE], 0));
  REFUSED(vkattn_sequence_save(bad[SEQUENCE], "file"));
  NOT_MADE(vkattn_sequence_restore(bad[CACHE], "file", &made));
  NOT_MADE(vkattn_batch_create(bad[CACHE], ONE_TOKEN(good[SEQUENCE], .ids = NULL), &made));
  NOT_MADE(vkattn_batch_create(good[CACHE], ONE_TOKEN(bad[SEQUENCE], .ids = NULL), &made));
  REFUSED(vkattn_batch_reopen(bad[BATCH], ONE_TOKEN(good[SEQUENCE], .ids = NULL)));
  REFUSED(vkattn_batch_reopen(good[BATCH], ONE_TOKEN(bad[SEQUENCE], .ids = NULL)));
  REFUSED(vkattn_batch_commit(bad[BATCH]));
  REFUSED(vkattn_batch_abort(bad[BATCH]));

  NOT_MADE(vkattn_attention_create(bad[DEVICE], NEW(vkattn_attention_config, .q_heads = 1), &made));
  NOT_MADE(vkattn_plan_create(bad[ATTENTION], NEW(vkattn_plan_config, .batch = good[BATCH]), &made));
  REFUSED(vkattn_record_forward(bad[RECORDING], good[PLAN], NEW(vkattn_forward_args, .q = 0)));
  NOT_RECORDED(vkattn_record_forward(good[RECORDING], bad[PLAN], NEW(vkattn_forward_args, .q = 0)));
  if (bad[BATCH] != 0) { // these fields may be null
    NOT_MADE(vkattn_plan_create(good[ATTENTION], NEW(vkattn_plan_config, .batch = bad[BATCH]), &made));
    NOT_RECORDED(vkattn_record_forward(good[RECORDING], good[PLAN], NEW(vkattn_forward_args, .sinks = bad[TENSOR])));
  }

  NOT_MADE(vkattn_model_load(bad[DEVICE], model_path, NULL, &made));
  NOT_MADE(vkattn_conversation_create(bad[MODEL], NULL, &made));
  REFUSED(vkattn_conversation_prefill(bad[CONVERSATION]));
  NOT_MADE(vkattn_conversation_fork(bad[CONVERSATION], &made));
  REFUSED(vkattn_conversation_undo(bad[CONVERSATION]));
  REFUSED(vkattn_conversation_messages(bad[CONVERSATION], text, sizeof text, &length));
  REFUSED(vkattn_conversation_save(bad[CONVERSATION], "file"));
  NOT_MADE(vkattn_conversation_restore(bad[MODEL], "file", &made));
  NOT_MADE(vkattn_conversation_say(bad[CONVERSATION], "hi", NULL, &made));
  REFUSED(vkattn_stream_poll(bad[STREAM], text, sizeof text, &length, &number));
  REFUSED(vkattn_stream_cancel(bad[STREAM]));
}

static void other_devices(const vkattn_handle h[KINDS], const vkattn_handle other[KINDS]) {
  vkattn_handle made;
  FAILS(vkattn_plan_create(h[ATTENTION], NEW(vkattn_plan_config, .batch = other[BATCH]), &made), HANDLE, "wrong device");
  FAILS(vkattn_record_copy(h[RECORDING], h[TENSOR], other[TENSOR]), HANDLE, "wrong device");
  OK(vkattn_recording_reset(h[RECORDING]));
  FAILS(vkattn_batch_create(h[CACHE], ONE_TOKEN(other[SEQUENCE], .ids = NULL), &made), INVALID, "cache");
}

static void short_buffers(const vkattn_handle h[KINDS]) {
  char bytes[4 * DIM], before[sizeof bytes];
  size_t length;
  vkattn_finish finish;
  memset(bytes, 'x', sizeof bytes);
  memcpy(before, bytes, sizeof bytes);
  FAILS(vkattn_tensor_upload(h[TENSOR], bytes, sizeof bytes - 1), SHORT_BUFFER, "31 bytes, and 32");
  FAILS(vkattn_tensor_download(h[TENSOR], bytes, sizeof bytes - 1), SHORT_BUFFER, "31 bytes, and 32");
  FAILS(vkattn_record_upload(h[RECORDING], h[TENSOR], bytes, 0), SHORT_BUFFER, "0 bytes");
  OK(vkattn_recording_reset(h[RECORDING]));
  FAILS(vkattn_conversation_messages(h[CONVERSATION], bytes, 2, &length), SHORT_BUFFER, "json");
  FAILS(vkattn_stream_poll(h[STREAM], bytes, 4, &length, &finish), SHORT_BUFFER, "text");
  REQUIRE(memcmp(bytes, before, sizeof bytes) == 0);
  FAILS(vkattn_device_advise(&(vkattn_host){.struct_size = 16}), SHORT_BUFFER, "struct_size");
}

static void bad_arguments(const vkattn_handle h[KINDS]) {
  vkattn_handle made;
  FAILS(vkattn_device_open(NULL, NULL), INVALID, "NULL");
  FAILS(vkattn_device_open(NEW(vkattn_device_config, .name = "no such card"), &made), NO_DEVICE, "no such card");
  FAILS(vkattn_device_advise(NULL), INVALID, "host is NULL");
  FAILS(vkattn_device_advise(NEW(vkattn_host, .user = (void *)1)), INVALID, "Instance");
  FAILS(vkattn_device_borrow(NEW(vkattn_host, .user = (void *)1), NULL, &made), INVALID, "Device");
  FAILS(vkattn_device_borrow(NEW(vkattn_host, .lock_queue = free), NULL, &made), INVALID, "unlock_queue");
  FAILS(vkattn_device_describe(h[DEVICE], NULL), INVALID, "info is NULL");
  FAILS(vkattn_tensor_create(h[DEVICE], 256 + VKATTN_TYPE_F32, shape, 1, &made), INVALID, "type is 257");
  FAILS(vkattn_tensor_create(h[DEVICE], VKATTN_TYPE_INT4, shape, 1, &made), INVALID, "int4");
  FAILS(vkattn_tensor_create(h[DEVICE], VKATTN_TYPE_F32, NULL, 1, &made), INVALID, "shape is NULL");
  FAILS(vkattn_tensor_create(h[DEVICE], VKATTN_TYPE_F32, shape, SIZE_MAX, &made), LIMIT, "shape");
  FAILS(vkattn_tensor_create(h[DEVICE], VKATTN_TYPE_F32, (int64_t[]){-1}, 1, &made), INVALID, "");
  FAILS(vkattn_tensor_view(h[TENSOR], 1, shape, 1, &made), INVALID, "");
  REQUIRE(vkattn_tensor_view(h[TENSOR], 0, (int64_t[]){INT64_C(1) << 32, INT64_C(1) << 32}, 2, &made) != VKATTN_OK);
  FAILS(vkattn_tensor_upload(h[TENSOR], NULL, 64), INVALID, "data is NULL");
  FAILS(vkattn_recording_advance(h[RECORDING], NULL), INVALID, "done is NULL");
  FAILS(vkattn_recording_encode(h[RECORDING], NULL), INVALID, "command buffer");
  FAILS(vkattn_recording_complete(h[RECORDING]), INVALID, "without Encode");
  FAILS(vkattn_cache_create(h[DEVICE], NULL, &made), INVALID, "config is NULL");
  FAILS(vkattn_cache_create(h[DEVICE], NEW(vkattn_cache_config, .value_type = VKATTN_TYPE_I32), &made), INVALID, "i32");
  FAILS(vkattn_sequence_save(h[SEQUENCE], NULL), INVALID, "path is NULL");
  FAILS(vkattn_batch_create(h[CACHE], NEW(vkattn_step, .count = 1, .sequences = &h[SEQUENCE], .tokens = (int32_t[]){-1}), &made), INVALID, "tokens[0]");
  FAILS(vkattn_attention_create(h[DEVICE], NEW(vkattn_attention_config, .masking = 9), &made), INVALID, "masking is 9");
  FAILS(vkattn_plan_create(h[ATTENTION], NEW(vkattn_plan_config, .batch = 0), &made), INVALID, "neither");
  FAILS(vkattn_plan_create(h[ATTENTION], NEW(vkattn_plan_config, .batch = h[BATCH], .count = 1), &made), INVALID, "both");
  FAILS(vkattn_record_forward(h[RECORDING], h[PLAN], NEW(vkattn_forward_args, .layer = 1, .qkv = new_floats(h[DEVICE], 1, 3, DIM), .out = h[TENSOR])), INVALID, "ayer");
  OK(vkattn_recording_reset(h[RECORDING]));
  FAILS(vkattn_conversation_say(h[CONVERSATION], NULL, NULL, &made), INVALID, "text is NULL");
  FAILS(vkattn_conversation_say(h[CONVERSATION], "\xff", NULL, &made), INVALID, "UTF-8");
  FAILS(vkattn_conversation_say(h[CONVERSATION], "hi", NEW(vkattn_request, .stops = (const char *[]){NULL}, .stop_count = 1), &made), INVALID, "stops");
}

// Programs with an older or a newer header have smaller or larger structs.
static void struct_sizes(const vkattn_handle h[KINDS]) {
  vkattn_handle made;
  struct {
    vkattn_attention_config known;
    int64_t newer;
  } config = {{.q_heads = 1, .head_dim = DIM}, 0};
  FAILS(vkattn_attention_create(h[DEVICE], &config.known, &made), INVALID, "struct_size is 0");
  config.known.struct_size = sizeof config;
  OK(vkattn_attention_create(h[DEVICE], &config.known, &made));
  config.newer = 1;
  FAILS(vkattn_attention_create(h[DEVICE], &config.known, &made), UNSUPPORTED, "field");
  config.known.masking = 9;
  config.known.struct_size = offsetof(vkattn_attention_config, masking);
  OK(vkattn_attention_create(h[DEVICE], &config.known, &made));

  struct {
    vkattn_cache_info known;
    int64_t newer;
  } info = {{.struct_size = offsetof(vkattn_cache_info, bytes_per_token), .bytes_per_token = -1}, -1};
  OK(vkattn_cache_describe(h[CACHE], &info.known));
  REQUIRE(info.known.free_blocks == 3 && info.known.bytes_per_token == -1);
  info.known.struct_size = sizeof info;
  OK(vkattn_cache_describe(h[CACHE], &info.known));
  REQUIRE(info.known.struct_size == sizeof info && info.known.bytes_per_token > 0 && info.newer == 0);
}

// No system maps this address, so Go panics where it follows it.
static void panics(const vkattn_handle h[KINDS]) {
  void *wild = (void *)0x2000;
  vkattn_handle made;
  FAILS(vkattn_recording_create(h[DEVICE], wild), PANIC, "invalid memory address");
  FAILS(vkattn_cache_create(h[DEVICE], wild, &made), PANIC, "invalid memory address");
  FAILS(vkattn_sequence_save(h[SEQUENCE], wild), PANIC, "invalid memory address");
  FAILS(vkattn_tensor_upload(h[TENSOR], wild, 64), PANIC, "invalid memory address");
  FAILS(vkattn_tensor_download(h[TENSOR], wild, 64), PANIC, "invalid memory address");
  FAILS(vkattn_sequence_create(h[CACHE], NULL, wild, 64, &made), PANIC, "invalid memory address");
  FAILS(vkattn_batch_reopen(h[BATCH], wild), PANIC, "invalid memory address");
  FAILS(vkattn_record_forward(h[RECORDING], h[PLAN], wild), PANIC, "invalid memory address");
  OK(vkattn_recording_reset(h[RECORDING]));
}

int main(int argc, char **argv) {
  REQUIRE(argc == 2);
  model_path = argv[1];
  REQUIRE(strcmp(vkattn_last_error(), "") == 0);
  vkattn_handle good[KINDS], stale[KINDS], bad[KINDS] = {0};
  make_all(stale);
  make_all(good);
  other_devices(good, stale);
  OK(vkattn_close(stale[DEVICE]));

  bad_handles(good, bad, "is null");
  FAILS(vkattn_close(0), HANDLE, "is null");
  bad_handles(good, stale, "is closed");
  for (int kind = 0; kind < KINDS; kind++) {
    FAILS(vkattn_close(stale[kind]), HANDLE, "is closed");
    bad[kind] = kind + 1;
  }
  bad_handles(good, bad, "never a handle");
  for (int shift = 1; shift < KINDS; shift++) {
    for (int kind = 0; kind < KINDS; kind++) bad[kind] = good[(kind + shift) % KINDS];
    bad_handles(good, bad, ", not a");
  }
  short_buffers(good);
  bad_arguments(good);
  struct_sizes(good);
  panics(good);

  OK(vkattn_batch_abort(good[BATCH]));
  REQUIRE(is_about(append((rig){good[DEVICE], good[CACHE], good[ATTENTION]}, good[SEQUENCE], 7), 7));
  OK(vkattn_close(good[DEVICE]));
  return 0;
}
