// Sequences, their steps and the ways to run them. It writes files into the working folder.
#include "check.h"

static void forks_prefixes_and_saves(vkattn_device device) {
  rig r = new_rig(device, 8);
  vkattn_sequence first = new_sequence(r), fork, found, restored;
  for (int32_t value = 1; value <= 5; value++) REQUIRE(is_about(append(r, first, value), (1 + value) / 2.0f));

  OK(vkattn_sequence_fork(first, &fork));
  vkattn_cache_info info = describe(r.cache);
  REQUIRE(info.used_blocks == 2 && info.shared_blocks == 2 && info.free_blocks == 6 && info.bytes_per_token == 2 * DIM * 2);
  REQUIRE(is_about(append(r, fork, 45), 10));
  REQUIRE(is_about(append(r, first, 3), 3));

  OK(vkattn_sequence_save(fork, "s\xc3\xa9quence"));
  OK(vkattn_sequence_truncate(fork, 2));
  REQUIRE(is_about(append(r, fork, 9), 4));
  OK(vkattn_close(fork));
  OK(vkattn_close(first));
  REQUIRE(describe(r.cache).used_blocks == 0 && describe(r.cache).cached_blocks == 1);

  const int32_t prompt[] = {1, 2, 3, 4, 7};
  OK(vkattn_sequence_create(r.cache, "another adapter", prompt, 5, &found));
  REQUIRE(length_of(found) == 0);
  OK(vkattn_sequence_create(r.cache, NULL, prompt, 5, &found));
  REQUIRE(length_of(found) == BLOCK);
  REQUIRE(is_about(append(r, found, 10), 4));

  rig other = new_rig(device, 2);
  OK(vkattn_sequence_restore(other.cache, "s\xc3\xa9quence", &restored));
  REQUIRE(is_about(append(other, restored, 17), 11));
  FAILS(vkattn_sequence_restore(other.cache, "s\xc3\xa9quence", &restored), OUT_OF_BLOCKS, "");
  FAILS(vkattn_sequence_restore(other.cache, "absent", &restored), FILE, "absent");
  FAILS(vkattn_sequence_save(found, "absent/sequence"), FILE, "absent");
  FILE *junk = fopen("junk", "w");
  REQUIRE(junk && fputs("no sequence", junk) >= 0 && fclose(junk) == 0);
  FAILS(vkattn_sequence_restore(other.cache, "junk", &restored), DAMAGED, "");

  vkattn_cache mixed;
  OK(vkattn_cache_create(device, NEW(vkattn_cache_config, .layers = 1, .kv_heads = 1, .head_dim = DIM, .bytes = 1 << 16, .key_type = VKATTN_TYPE_F32, .value_type = VKATTN_TYPE_BF16), &mixed));
  REQUIRE(describe(mixed).bytes_per_token == DIM * (4 + 2));
  FAILS(vkattn_sequence_restore(mixed, "s\xc3\xa9quence", &restored), MISMATCH, "");
}

static void replays_and_frames(vkattn_device device) {
  rig r = new_rig(device, 8);
  vkattn_sequence sequence = new_sequence(r), fork;
  step s = record_step(r, sequence, 2, 16);
  FAILS(vkattn_sequence_fork(sequence, &fork), BUSY, "");
  OK(vkattn_recording_submit(s.recording));
  OK(vkattn_batch_abort(s.batch));
  REQUIRE(length_of(sequence) == 0);

  for (int n = 1; n <= 6; n++) {
    OK(vkattn_batch_reopen(s.batch, ONE_TOKEN(sequence, .ids = NULL)));
    set_value(s, 2.0f * n);
    for (int32_t done = 0; !done;) OK(vkattn_recording_advance(s.recording, &done));
    OK(vkattn_batch_commit(s.batch));
    REQUIRE(length_of(sequence) == n && is_about(mean_of(s), n + 1.0f));
  }
  OK(vkattn_batch_reopen(s.batch, NEW(vkattn_step, .count = 1, .sequences = &sequence, .tokens = (int32_t[]){2})));
  FAILS(vkattn_recording_submit(s.recording), RECORD_AGAIN, "");
  OK(vkattn_close(s.batch));
  REQUIRE(length_of(sequence) == 6);
  REQUIRE(vkattn_recording_submit(s.recording) != VKATTN_OK);
  FAILS(vkattn_batch_create(r.cache, NEW(vkattn_step, .count = 1, .sequences = &sequence, .tokens = (int32_t[]){100}), &s.batch), OUT_OF_BLOCKS, "");
}

// Two sequences in one step, in the second of two layers, with queries for only the last tokens.
static void batches_and_layers(vkattn_device device) {
  rig r = new_rig(device, 1);
  OK(vkattn_cache_create(device, NEW(vkattn_cache_config, .layers = 2, .kv_heads = 1, .head_dim = DIM, .block_size = BLOCK, .blocks = 8, .windows = (int32_t[]){2, 0}, .window_blocks = 3), &r.cache));
  REQUIRE(describe(r.cache).free_blocks == 8 + 3);
  vkattn_sequence pair[] = {new_sequence(r), new_sequence(r)};
  float zeros[5][DIM] = {{0}}, values[5][DIM] = {{1}, {2}, {6}, {10}, {20}}, means[2][DIM];
  vkattn_tensor q, k = new_floats(device, 5, 1, DIM), v = new_floats(device, 5, 1, DIM), out = new_floats(device, 2, 1, DIM);
  OK(vkattn_tensor_view(k, 3 * DIM, (int64_t[]){2, 1, DIM}, 3, &q));
  vkattn_batch batch;
  vkattn_plan plan;
  vkattn_recording recording;
  OK(vkattn_batch_create(r.cache, NEW(vkattn_step, .count = 2, .sequences = pair, .tokens = (int32_t[]){3, 2}, .queries = (int32_t[]){1, 1}), &batch));
  OK(vkattn_plan_create(r.attention, NEW(vkattn_plan_config, .batch = batch), &plan));
  OK(vkattn_recording_create(device, &recording));
  OK(vkattn_record_upload(recording, k, zeros, sizeof zeros));
  OK(vkattn_record_upload(recording, v, values, sizeof values));
  memset(values, 0, sizeof values);
  OK(vkattn_record_forward(recording, plan, NEW(vkattn_forward_args, .layer = 1, .q = q, .k = k, .v = v, .out = out)));
  OK(vkattn_record_copy(recording, q, out));
  OK(vkattn_recording_submit(recording));
  OK(vkattn_tensor_download(q, means, sizeof means));
  REQUIRE(is_about(means[0][0], 3) && is_about(means[1][0], 15));
}

static void wrapping_what_was_located(vkattn_device device) {
  float written[DIM] = {1, 2, 3}, read[DIM];
  vkattn_tensor tensor = new_floats(device, 1, 1, DIM), alias;
  vkattn_buffer buffer = {.struct_size = sizeof buffer};
  OK(vkattn_tensor_locate(tensor, &buffer));
  OK(vkattn_tensor_wrap(device, &buffer, VKATTN_TYPE_U8, (int64_t[]){sizeof read}, 1, &alias));
  OK(vkattn_tensor_upload(tensor, written, sizeof written));
  OK(vkattn_tensor_download(alias, read, sizeof read));
  REQUIRE(memcmp(read, written, sizeof read) == 0);
}

int main(void) {
  REQUIRE(vkattn_version() == VKATTN_VERSION);
  vkattn_device device = open_device();
  forks_prefixes_and_saves(device);
  replays_and_frames(device);
  batches_and_layers(device);
  wrapping_what_was_located(device);
  OK(vkattn_close(device));
  return 0;
}
