// The C side of the benchmarks in capi/benchmarks, which start it with one of these arguments:
//   replayed, recorded  For each line of input it takes a decode step, and prints its nanoseconds.
//   churn               For each line it takes that many steps, with new handles, and prints its resident bytes.
#define _POSIX_C_SOURCE 200809L

#include <time.h>
#include <unistd.h>

#include "check.h"

// SmolLM2-135M, as in the benchmark.
enum { LAYERS = 30, Q_HEADS = 9, KV_HEADS = 3, HEAD_DIM = 64, CONTEXT = 256 };

static long long nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static long long resident_bytes(void) {
  long long pages;
  FILE *file = fopen("/proc/self/statm", "r");
  REQUIRE(file && fscanf(file, "%*d %lld", &pages) == 1 && fclose(file) == 0);
  return pages * sysconf(_SC_PAGESIZE);
}

static vkattn_tensor zeros(vkattn_device device, int tokens, int heads) {
  static const float all[CONTEXT * (Q_HEADS + 2 * KV_HEADS) * HEAD_DIM];
  vkattn_tensor tensor = new_floats(device, tokens, heads, HEAD_DIM);
  OK(vkattn_tensor_upload(tensor, all, sizeof all));
  return tensor;
}

static void record_layers(rig r, step *s, const vkattn_step *tokens) {
  OK(vkattn_batch_create(r.cache, tokens, &s->batch));
  OK(vkattn_plan_create(r.attention, NEW(vkattn_plan_config, .batch = s->batch), &s->plan));
  OK(vkattn_recording_reset(s->recording));
  for (int layer = 0; layer < LAYERS; layer++) {
    OK(vkattn_record_forward(s->recording, s->plan, NEW(vkattn_forward_args, .layer = layer, .qkv = s->qkv, .out = s->out)));
  }
}

static void decode(vkattn_device device, int replays) {
  rig r = {.device = device};
  OK(vkattn_cache_create(device, NEW(vkattn_cache_config, .layers = LAYERS, .kv_heads = KV_HEADS, .head_dim = HEAD_DIM, .blocks = 8), &r.cache));
  OK(vkattn_attention_create(device, NEW(vkattn_attention_config, .q_heads = Q_HEADS, .kv_heads = KV_HEADS, .head_dim = HEAD_DIM), &r.attention));
  vkattn_sequence sequence = new_sequence(r);
  step s = {.qkv = zeros(device, CONTEXT, Q_HEADS + 2 * KV_HEADS), .out = zeros(device, CONTEXT, Q_HEADS)};
  OK(vkattn_recording_create(device, &s.recording));
  record_layers(r, &s, NEW(vkattn_step, .count = 1, .sequences = &sequence, .tokens = (int32_t[]){CONTEXT}));
  OK(vkattn_recording_submit(s.recording));
  OK(vkattn_batch_commit(s.batch));

  s.qkv = zeros(device, 1, Q_HEADS + 2 * KV_HEADS);
  s.out = zeros(device, 1, Q_HEADS);
  const vkattn_step *token = ONE_TOKEN(sequence, .ids = NULL);
  record_layers(r, &s, token);
  OK(vkattn_batch_abort(s.batch));
  for (int line; scanf("%d", &line) == 1;) {
    long long start = nanoseconds();
    if (replays) {
      OK(vkattn_batch_reopen(s.batch, token));
    } else {
      OK(vkattn_close(s.batch));
      record_layers(r, &s, token);
    }
    OK(vkattn_recording_submit(s.recording));
    OK(vkattn_batch_commit(s.batch));
    OK(vkattn_sequence_truncate(sequence, CONTEXT));
    printf("%lld\n", nanoseconds() - start);
    fflush(stdout);
  }
}

// A step makes and closes a sequence, a batch, a plan, two tensors and a recording, and has one error.
static void churn(vkattn_device device) {
  rig r = new_rig(device, 8);
  vkattn_sequence prefix = new_sequence(r), fork;
  append(r, prefix, 2);
  for (int steps; scanf("%d", &steps) == 1;) {
    while (steps-- > 0) {
      OK(vkattn_sequence_fork(prefix, &fork));
      REQUIRE(is_about(append(r, fork, 4), 3));
      OK(vkattn_close(fork));
      FAILS(vkattn_close(fork), HANDLE, "closed");
    }
    printf("%lld\n", resident_bytes());
    fflush(stdout);
  }
}

int main(int argc, char **argv) {
  REQUIRE(argc == 2);
  vkattn_device device;
  OK(vkattn_device_open(NULL, &device));
  if (strcmp(argv[1], "churn") == 0) {
    churn(device);
  } else {
    decode(device, strcmp(argv[1], "replayed") == 0);
  }
  OK(vkattn_close(device));
  return 0;
}
