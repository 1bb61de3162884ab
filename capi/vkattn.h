/* vkattn.h: LLM attention, a paged KV cache and text generation on any Vulkan device.
 *
 * This is C99, compiles as C++, and needs no Vulkan header. Later releases only add to it.
 *
 * ERRORS. A call returns VKATTN_OK or a code, and vkattn_last_error() has the message.
 *
 * HANDLES are opaque numbers. 0 is none, and no number is used twice, so a null, closed or wrong
 * handle is VKATTN_ERROR_HANDLE. A call that makes one stores it in its last argument, or 0 if it
 * fails. Every handle but a device has an owner. vkattn_close() closes it and all that it owns.
 *
 * STRUCTS start with their size. Zero one, set struct_size to its sizeof, and fill in what you
 * need: 0 or NULL is each field's default. An older library refuses a field that it does not
 * know, unless it is 0.
 *
 * MEMORY. Pointers stay yours, and none is kept after a call, except those of a vkattn_host.
 * Strings are UTF-8, paths too, and end with a NUL. An array has at most 2^24 entries.
 *
 * THREADS. Any thread may make any call. Each call says, after "Threads:", what may overlap:
 *   shared     Several threads may use its handles at once.
 *   exclusive  It takes its recording and its batch for itself. A call that finds one of them
 *              taken does nothing, and returns VKATTN_ERROR_BUSY.
 * It also says whether it waits for the device or the disk. A frame loop may call the others.
 *
 * SIGNALS. Your handlers keep working. Give SA_ONSTACK to those that you install after opening
 * or borrowing a device; the library adds it to earlier ones. The library cannot be unloaded,
 * or used in the child of a fork().
 */
#ifndef VKATTN_H
#define VKATTN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Versions, errors and handles ---- */

/* Rises with each release that adds to this header. */
#define VKATTN_VERSION 1

/* Returns the VKATTN_VERSION of the library. Threads: shared. */
uint32_t vkattn_version(void);

/* Later releases may add codes, so treat all but VKATTN_OK as failures. */
typedef int32_t vkattn_result;
enum {
  VKATTN_OK = 0,
  VKATTN_ERROR_INVALID = 1,         /* a bad argument, or a call out of order */
  VKATTN_ERROR_HANDLE = 2,          /* null, closed, of another kind, or of another device */
  VKATTN_ERROR_SHORT_BUFFER = 3,    /* your memory is too small for the data */
  VKATTN_ERROR_BUSY = 4,            /* in use by another thread, an open batch or a reply */
  VKATTN_ERROR_LIMIT = 5,           /* beyond a limit of the device or the library */
  VKATTN_ERROR_UNSUPPORTED = 6,     /* a feature, a model or a format that is not supported */
  VKATTN_ERROR_NO_DEVICE = 7,       /* no Vulkan loader, driver, or device of that name */
  VKATTN_ERROR_OUT_OF_MEMORY = 8,   /* close something, and try again */
  VKATTN_ERROR_OUT_OF_BLOCKS = 9,   /* the cache is full: close a sequence, and try again */
  VKATTN_ERROR_RECORD_AGAIN = 10,   /* the step no longer fits its plan or its recording */
  VKATTN_ERROR_FILE = 11,           /* a file is missing, or cannot be read or written */
  VKATTN_ERROR_DAMAGED = 12,        /* a file is cut short, altered, or of another kind */
  VKATTN_ERROR_MISMATCH = 13,       /* it was saved with another model or cache type */
  VKATTN_ERROR_CANCELLED = 14,      /* your progress function asked for it */
  VKATTN_ERROR_DEVICE_LOST = 15,    /* permanent: close the device, and make another */
  VKATTN_ERROR_DRIVER = 16,         /* another failure of the driver */
  VKATTN_ERROR_VALIDATION = 17,     /* the validation layer had messages */
  VKATTN_ERROR_PANIC = 18,          /* a wild pointer, or a bug in the call or its background work */
  VKATTN_ERROR_OTHER = 19           /* the message says what */
};

/* Returns the message of the calling thread's last failed call, or "". The library owns it, and
 * it lasts until another call fails on that thread. Threads: shared. */
const char *vkattn_last_error(void);

typedef uint64_t vkattn_handle;
typedef vkattn_handle vkattn_device, vkattn_tensor, vkattn_recording;
typedef vkattn_handle vkattn_cache, vkattn_sequence, vkattn_batch;
typedef vkattn_handle vkattn_attention, vkattn_plan;
typedef vkattn_handle vkattn_model, vkattn_conversation, vkattn_stream;

/* Closes all that a handle owns, and then the handle, even if it reports an error. An open batch
 * is aborted, and a reply under way is cancelled. Memory that work in flight uses is freed when
 * that is done. Threads: shared. For a device, a recording or a model, it waits for their work. */
vkattn_result vkattn_close(vkattn_handle handle);

/* ---- Devices ---- */

typedef struct vkattn_device_config {
  size_t struct_size;
  const char *name;       /* an index, or part of a name; by default $VKATTN_DEVICE, or the best */
  const char *cache_dir;  /* for compiled pipelines: by default the user's cache; "off" for none */
  int32_t work_budget_us; /* how long a queue submission should take at most; 100 ms by default */
  int32_t validate;       /* nonzero for the Khronos layer; closing the device gives its messages */
} vkattn_device_config;

/* The members of Vulkan's feature structures that vkattn can use. None is required. */
enum {
  VKATTN_FEATURE_SHADER_INT64 = 1 << 0,
  VKATTN_FEATURE_SHADER_INT16 = 1 << 1,
  VKATTN_FEATURE_STORAGE_BUFFER_16BIT_ACCESS = 1 << 2,
  VKATTN_FEATURE_SHADER_FLOAT16 = 1 << 3,
  VKATTN_FEATURE_BUFFER_DEVICE_ADDRESS = 1 << 4,
  VKATTN_FEATURE_VULKAN_MEMORY_MODEL = 1 << 5,
  VKATTN_FEATURE_VULKAN_MEMORY_MODEL_DEVICE_SCOPE = 1 << 6,
  VKATTN_FEATURE_SUBGROUP_SIZE_CONTROL = 1 << 7,
  VKATTN_FEATURE_COMPUTE_FULL_SUBGROUPS = 1 << 8,
  VKATTN_FEATURE_SHADER_INTEGER_DOT_PRODUCT = 1 << 9,
  VKATTN_FEATURE_COOPERATIVE_MATRIX = 1 << 10
};

/* Your Vulkan device. All that it names must outlive the vkattn_device, except `extensions`. */
typedef struct vkattn_host {
  size_t struct_size;
  void (*get_instance_proc_addr)(void); /* your vkGetInstanceProcAddr; by default the system's */
  void *instance;                       /* VkInstance */
  void *physical_device;                /* VkPhysicalDevice */
  void *device;                         /* VkDevice */
  void *queue;                          /* a VkQueue that can compute */
  uint32_t queue_family;
  uint32_t api_version; /* that of the instance's VkApplicationInfo: 1.1 or later */

  /* What the device was created with. Vulkan cannot be asked, so the rest counts as off. */
  uint32_t features; /* VKATTN_FEATURE_ bits */
  uint32_t extension_count;
  const char *const *extensions;

  /* Called around each use of the queue, as a pair on one thread, which may be the library's. They
   * must not throw or call vkattn. Hold the same lock around your own submits, presents and idle
   * waits, but never while calling vkattn. Leave both NULL if only vkattn uses the queue. */
  void (*lock_queue)(void *user);
  void (*unlock_queue)(void *user);
  void *user;
} vkattn_host;

typedef struct vkattn_device_info {
  size_t struct_size;
  char name[256];
  int64_t buffer_alignment; /* of a vkattn_buffer's offset */
  int64_t used_bytes;       /* by open tensors, caches, models and recordings */
  int64_t free_bytes;       /* an estimate of how many more fit */
} vkattn_device_info;

/* Makes a Vulkan device of the library's own. `config` may be NULL. Threads: shared; waits. */
vkattn_result vkattn_device_open(const vkattn_device_config *config, vkattn_device *device);

/* Sets host->features and host->extensions to what is worth enabling. Call it before
 * vkCreateDevice, with the instance, its version and the physical device filled in. Then clear
 * what you did not enable. The library owns the names, for ever. Threads: shared. */
vkattn_result vkattn_device_advise(vkattn_host *host);

/* Uses your device, which is never destroyed or idled. Close this before vkDestroyDevice. `config`
 * may be NULL, and must not set `name` or `validate`. Threads: shared; waits. */
vkattn_result vkattn_device_borrow(const vkattn_host *host, const vkattn_device_config *config,
                                   vkattn_device *device);

/* Fills `info`, whose struct_size you set. Threads: shared. */
vkattn_result vkattn_device_describe(vkattn_device device, vkattn_device_info *info);

/* ---- Tensors: dense, row-major arrays in device memory ---- */

typedef int32_t vkattn_type;
enum {
  VKATTN_TYPE_F32 = 1,
  VKATTN_TYPE_F16 = 2,
  VKATTN_TYPE_BF16 = 3,
  VKATTN_TYPE_E4M3 = 4,
  VKATTN_TYPE_E5M2 = 5,
  VKATTN_TYPE_I32 = 6,
  VKATTN_TYPE_U8 = 7,
  VKATTN_TYPE_INT8 = 8, /* these two are quantized, and only for caches */
  VKATTN_TYPE_INT4 = 9
};

/* A range of a VkBuffer. */
typedef struct vkattn_buffer {
  size_t struct_size;
  uint64_t buffer;  /* VkBuffer */
  int64_t offset;   /* a multiple of the device's buffer_alignment */
  int64_t bytes;    /* to wrap it, at least those of the elements, rounded up to 16 */
  uint64_t address; /* the device address at `offset`, if the buffer has one */
} vkattn_buffer;

/* Allocates a tensor of `rank` axes, with undefined contents. Owner: the device.
 * Threads: shared. */
vkattn_result vkattn_tensor_create(vkattn_device device, vkattn_type type, const int64_t *shape,
                                   size_t rank, vkattn_tensor *tensor);

/* Makes a tensor over your buffer, with no copy. The buffer needs storage usage, and transfer
 * usage to be copied, uploaded or downloaded. It stays yours: keep it until the work that uses it
 * is done. Owner: the device. Threads: shared. */
vkattn_result vkattn_tensor_wrap(vkattn_device device, const vkattn_buffer *buffer,
                                 vkattn_type type, const int64_t *shape, size_t rank,
                                 vkattn_tensor *tensor);

/* Gives another shape to the elements of a tensor from number `first` on, with no copy.
 * Owner: the tensor. Threads: shared. */
vkattn_result vkattn_tensor_view(vkattn_tensor tensor, int64_t first, const int64_t *shape,
                                 size_t rank, vkattn_tensor *view);

/* Fills `buffer`, whose struct_size you set, with where the tensor lies until it is closed. The
 * VkBuffer does not become yours, and may hold other tensors too. Threads: shared. */
vkattn_result vkattn_tensor_locate(vkattn_tensor tensor, vkattn_buffer *buffer);

/* Replaces the whole tensor with the start of `data`, after all work that was submitted.
 * Threads: shared; waits. */
vkattn_result vkattn_tensor_upload(vkattn_tensor tensor, const void *data, size_t capacity);

/* Copies the whole tensor to the start of `data`, after all work that was submitted.
 * Threads: shared; waits. */
vkattn_result vkattn_tensor_download(vkattn_tensor tensor, void *data, size_t capacity);

/* ---- Recordings: lists of commands, which can run any number of times ----
 *
 * A run sees the writes of all earlier commands on the queue, yours included, and all later ones
 * see its writes: you need no barrier. It takes the batches that were recorded, as an exclusive
 * call does. After a vkattn_record_ call fails, so does the recording until it is reset, unless
 * the call only found something taken. */

/* Makes an empty recording. Owner: the device. Threads: shared. */
vkattn_result vkattn_recording_create(vkattn_device device, vkattn_recording *recording);

/* Forgets the commands, and any error. Threads: exclusive; waits for its work in flight. */
vkattn_result vkattn_recording_reset(vkattn_recording recording);

/* Records a copy between tensors of as many bytes, which do not overlap. Threads: exclusive. */
vkattn_result vkattn_record_copy(vkattn_recording recording, vkattn_tensor to, vkattn_tensor from);

/* Records the upload of a small tensor from `data`, as that is now. Threads: exclusive. */
vkattn_result vkattn_record_upload(vkattn_recording recording, vkattn_tensor tensor,
                                   const void *data, size_t capacity);

/* Runs the recording to its end. Threads: exclusive; waits. */
vkattn_result vkattn_recording_submit(vkattn_recording recording);

/* Runs it a frame at a time: each call queues at most one submission of the device's work budget.
 * *done becomes 1 when the run is over, and a further call starts another. Threads: exclusive. */
vkattn_result vkattn_recording_advance(vkattn_recording recording, int32_t *done);

/* Writes the commands into your VkCommandBuffer, which must be for the device's queue and outside
 * a render pass. That changes its compute pipeline, descriptor set 0 and push constants. Until it
 * has run or been discarded, do not reset or close the recording or the device. If you discard
 * it, abort the batch and reset the recording. Threads: exclusive. */
vkattn_result vkattn_recording_encode(vkattn_recording recording, void *command_buffer);

/* Says that your command buffer has run, so the recording may run again. Threads: exclusive. */
vkattn_result vkattn_recording_complete(vkattn_recording recording);

/* ---- The paged KV cache ---- */

typedef struct vkattn_cache_config {
  size_t struct_size;
  int32_t layers, kv_heads, head_dim; /* required */
  int32_t value_dim;                  /* head_dim by default */
  vkattn_type key_type;               /* F16 by default; not I32 or U8 */
  vkattn_type value_type;             /* key_type by default */
  int32_t block_size;                 /* in tokens; 64 by default */
  int32_t blocks;                     /* in each layer; give this or `bytes` */
  int64_t bytes;                      /* a budget for all layers */
  int64_t host_bytes;                 /* a budget of host memory for evicted prefixes */
  const int32_t *windows;             /* [layers]: the keys that each keeps, or 0 for all */
  int64_t window_blocks;              /* in each layer with a window; `blocks` by default */
  const char *identity;               /* names the weights, so that saves of others are refused */
} vkattn_cache_config;

typedef struct vkattn_cache_info {
  size_t struct_size;
  int64_t used_blocks;   /* held by sequences */
  int64_t shared_blocks; /* those of them that are held more than once */
  int64_t cached_blocks; /* kept as prefixes, until their room is needed */
  int64_t free_blocks;
  int64_t bytes_per_token; /* in all layers */
} vkattn_cache_info;

/* Allocates a cache. Owner: the device. Threads: shared; may wait. */
vkattn_result vkattn_cache_create(vkattn_device device, const vkattn_cache_config *config,
                                  vkattn_cache *cache);

/* Fills `info`, whose struct_size you set. Threads: shared. */
vkattn_result vkattn_cache_describe(vkattn_cache cache, vkattn_cache_info *info);

/* Makes a sequence that already holds the longest cached prefix of `ids`, in whole blocks. With a
 * `count` of 0 it is empty. Only blocks of the same `space` are found, so give each adapter or
 * tenant its own; NULL is "". Owner: the cache. Threads: shared; waits for evicted prefixes. */
vkattn_result vkattn_sequence_create(vkattn_cache cache, const char *space, const int32_t *ids,
                                     size_t count, vkattn_sequence *sequence);

/* Gives the number of committed tokens. Threads: shared. */
vkattn_result vkattn_sequence_length(vkattn_sequence sequence, int64_t *length);

/* Makes a second sequence that shares the blocks of the first. This call and the next two are
 * VKATTN_ERROR_BUSY for a sequence in an open batch. Owner: the cache. Threads: shared. */
vkattn_result vkattn_sequence_fork(vkattn_sequence sequence, vkattn_sequence *fork);

/* Keeps the first `length` tokens. Threads: shared. */
vkattn_result vkattn_sequence_truncate(vkattn_sequence sequence, int64_t length);

/* Writes a file, bit for bit. If that fails, an earlier one stays. Threads: shared; waits. */
vkattn_result vkattn_sequence_save(vkattn_sequence sequence, const char *path);

/* Reads a file that a cache of the same shape and types saved, on any device. Owner: the cache.
 * Threads: shared; waits. */
vkattn_result vkattn_sequence_restore(vkattn_cache cache, const char *path,
                                      vkattn_sequence *sequence);

/* What one step adds to each of its sequences. */
typedef struct vkattn_step {
  size_t struct_size;
  size_t count;
  const vkattn_sequence *sequences; /* [count] */
  const int32_t *tokens;            /* [count]: new tokens */
  const int32_t *queries;           /* [count], at the last positions; `tokens` by default */
  const int32_t *ids; /* of all new tokens in order, to offer their blocks as prefixes; optional */
} vkattn_step;

/* Opens a batch, with blocks for all of a step or for none. Owner: the cache. Threads: shared;
 * with host_bytes, it may wait. */
vkattn_result vkattn_batch_create(vkattn_cache cache, const vkattn_step *step, vkattn_batch *batch);

/* Opens a finished batch for another step. With the same token counts, its plans and recordings
 * serve again. Threads: exclusive; with host_bytes, it may wait. */
vkattn_result vkattn_batch_reopen(vkattn_batch batch, const vkattn_step *step);

/* Finishes the step once every layer's work is done or queued: the lengths advance.
 * Threads: exclusive. */
vkattn_result vkattn_batch_commit(vkattn_batch batch);

/* Finishes the step by undoing it, whether or not it ran. A finished batch stays as it is.
 * Threads: exclusive. */
vkattn_result vkattn_batch_abort(vkattn_batch batch);

/* ---- Attention ----
 *
 * With n queries and m keys, query i is at position p = m - n + i. Its score for key j is
 *   softcap * tanh(scale * dot(q, k) / softcap) + bias + relative_bias - slope * |p - j|
 * where an option that is not set drops out. docs/attention.md has the whole formula. */

typedef int32_t vkattn_masking;
enum {
  VKATTN_MASKING_CAUSAL = 0,      /* j <= p; a mask is ignored */
  VKATTN_MASKING_NONE = 1,        /* every key, or those that a mask marks */
  VKATTN_MASKING_PER_SEQUENCE = 2 /* the keys that a mask of [sequences*, keys] marks */
};

typedef int32_t vkattn_position;
enum {
  VKATTN_POSITION_NONE = 0,
  VKATTN_POSITION_ROTATE_HALF = 1,        /* RoPE that pairs element i with i + rope_dim / 2 */
  VKATTN_POSITION_ROTATE_EVERY_OTHER = 2, /* RoPE that pairs element 2i with 2i + 1 */
  VKATTN_POSITION_ALIBI = 3               /* with the paper's slopes */
};

/* The position by which RoPE turns query i. */
typedef int32_t vkattn_turn;
enum {
  VKATTN_TURN_BY_POSITION = 0, /* p */
  VKATTN_TURN_FROM_SEEN = 1,   /* i plus the keys before the step */
  VKATTN_TURN_AT_SEEN = 2      /* the keys before the step */
};

/* When prefill may multiply in f16, on cooperative matrices. Sums are always f32. */
typedef int32_t vkattn_precision;
enum {
  VKATTN_PRECISION_AS_STORED = 0, /* when the queries and the cache are f16, without RoPE */
  VKATTN_PRECISION_FULL = 1,      /* never */
  VKATTN_PRECISION_HALF = 2       /* always */
};

typedef struct vkattn_attention_config {
  size_t struct_size;
  int32_t q_heads;   /* required */
  int32_t kv_heads;  /* q_heads by default */
  int32_t head_dim;  /* required; at most 576 */
  int32_t value_dim; /* head_dim by default */
  float scale;       /* 1 / sqrt(head_dim) by default */
  float softcap;
  vkattn_masking masking;
  int32_t window_behind; /* if set, a query sees only p - j < window_behind */
  int32_t window_ahead;  /* if set, only j - p < window_ahead */
  vkattn_position position;
  double rope_theta; /* 10,000 by default */
  int32_t rope_dim;  /* the leading elements that turn; all by default */
  vkattn_turn rope_queries;
  int32_t relative_buckets; /* T5's position bias, which needs a relative_bias tensor */
  int32_t relative_max_distance;
  int32_t relative_bidirectional; /* nonzero gives half of the buckets to later keys */
  vkattn_precision precision;
  int64_t deterministic; /* nonzero makes a row's bits independent of other sequences */
} vkattn_attention_config;

/* Describes one kind of layer. Owner: the device. Threads: shared. */
vkattn_result vkattn_attention_create(vkattn_device device, const vkattn_attention_config *config,
                                      vkattn_attention *attention);

typedef struct vkattn_plan_config {
  size_t struct_size;
  vkattn_batch batch; /* an open batch, for the paged cache */

  /* Without a batch, for your own pools or for no cache: */
  size_t count;
  const int32_t *seen;    /* [count]: keys before the step; 0 by default */
  const int32_t *tokens;  /* [count]: new keys */
  const int32_t *queries; /* [count]; `tokens` by default */

  int32_t capacity; /* lets recordings run again while sequences grow to this length */
  int32_t splits;   /* of each sequence's keys in decode; by default, what fills the device */
} vkattn_plan_config;

/* Plans a step, once for all layers of a kind. Owner: the batch, or without one, the attention.
 * Threads: exclusive. */
vkattn_result vkattn_plan_create(vkattn_attention attention, const vkattn_plan_config *config,
                                 vkattn_plan *plan);

/* The tensors of one layer: F32, F16 or BF16 unless they say otherwise. Tokens are packed, sequence
 * after sequence, or else padded: [sequences, longest] then replaces `tokens`. An axis marked *
 * may be 1, which broadcasts. No output may overlap an input. */
typedef struct vkattn_forward_args {
  size_t struct_size;
  vkattn_tensor q;    /* [tokens, q_heads, head_dim] */
  vkattn_tensor k, v; /* [new tokens, kv_heads, head_dim or value_dim]; 0 if there are none */
  vkattn_tensor qkv;  /* instead of those three: [tokens, q_heads + 2 * kv_heads, head_dim] */
  vkattn_tensor out;  /* receives [tokens, q_heads, value_dim] */
  vkattn_tensor lse;  /* receives F32 [tokens, q_heads]: each row's log-sum-exp; optional */

  /* Options of the score. */
  vkattn_tensor mask;          /* U8, 0 hides: [tokens, keys] or [sequences*, queries*, keys] */
  vkattn_tensor bias;          /* [q_heads*, tokens*, keys], [sequences*, q_heads*, queries*, keys] */
  vkattn_tensor relative_bias; /* [relative_buckets, q_heads] */
  vkattn_tensor sinks;         /* [q_heads]: a logit that joins the softmax, with no value */
  vkattn_tensor slopes;        /* of ALiBi: F32 [q_heads] or [sequences*, q_heads] */
  vkattn_tensor cos, sin;      /* replace RoPE's angles: [positions, rope_dim / 2] */
  const float *inv_freqs;      /* replace its frequencies */
  size_t inv_freq_count;       /* rope_dim / 2, or 0 */

  int32_t layer; /* of the paged cache, if the plan has a batch */

  /* Otherwise your own pools, if any. The device reads these at each run, and stores new keys and
   * values in place. Only the first two tensors are required. */
  int32_t heads_first;        /* nonzero swaps the middle two axes of the pools */
  vkattn_tensor keys, values; /* [blocks, block size, kv_heads, head_dim or value_dim] */
  vkattn_tensor table;        /* I32 [rows, width]: each row's blocks; by default a block is a row */
  vkattn_tensor lengths;      /* I32 [sequences]: keys before the step, added to the plan's */
  vkattn_tensor index;        /* I32 [sequences]: the row of each */
  vkattn_tensor padding;      /* I32 [sequences]: leading keys to hide */
  vkattn_tensor refused;      /* receives I32 [sequences]: 1 where those four are out of range */
} vkattn_forward_args;

/* Records one layer: the new keys and values are stored, and then the queries attend. Keep the
 * tensors open for as long as you run the recording. Threads: exclusive. The first call that
 * needs a kernel waits, to compile it and to check it on the queue. */
vkattn_result vkattn_record_forward(vkattn_recording recording, vkattn_plan plan,
                                    const vkattn_forward_args *args);

/* ---- Models and conversations ---- */

typedef int32_t vkattn_quantization;
enum { VKATTN_QUANTIZATION_NONE = 0, VKATTN_QUANTIZATION_Q8_0 = 1, VKATTN_QUANTIZATION_Q4_0 = 2 };

typedef struct vkattn_model_config {
  size_t struct_size;
  const char *tokenizer;        /* its folder or GGUF file; by default the model's */
  vkattn_quantization quantize; /* rounds unquantized weights as they load */
  vkattn_precision precision;

  /* The cache of its conversations, as in vkattn_cache_config; by default, of 8,192 tokens. */
  vkattn_type key_type, value_type;
  int32_t block_size, blocks;
  int64_t bytes, host_bytes;

  int64_t step_tokens; /* the most in one step; 256 by default */

  /* Hears the bytes of weights that are loaded, on the calling thread. Nonzero cancels. It must
   * not throw or call vkattn. */
  int32_t (*progress)(void *user, int64_t done, int64_t total);
  void *user;
} vkattn_model_config;

/* Loads a GGUF file, or a folder with a config.json and safetensors. Nothing is downloaded. The
 * model submits to the queue from a thread of its own, and all its replies share each step.
 * `config` may be NULL. Owner: the device. Threads: shared; waits. */
vkattn_result vkattn_model_load(vkattn_device device, const char *path,
                                const vkattn_model_config *config, vkattn_model *model);

typedef struct vkattn_conversation_config {
  size_t struct_size;
  const char *system;    /* the system prompt */
  const char *history;   /* the messages after it, as JSON: [{"role": "user", "content": "Hi"}] */
  const char *variables; /* of the chat template, as JSON: {"enable_thinking": false} */
  int64_t context;       /* the most tokens that it holds; the oldest turns make room */
} vkattn_conversation_config;

/* Starts a conversation, for which the model needs a chat template. `config` may be NULL.
 * Owner: the model. Threads: shared. */
vkattn_result vkattn_conversation_create(vkattn_model model,
                                         const vkattn_conversation_config *config,
                                         vkattn_conversation *conversation);

/* Computes the messages now, so that the next reply starts sooner, and conversations that start
 * alike share their blocks. Threads: shared; waits, also for a reply under way. */
vkattn_result vkattn_conversation_prefill(vkattn_conversation conversation);

/* Makes a second conversation that shares the first one's blocks. It is VKATTN_ERROR_BUSY during
 * a reply. Owner: the model. Threads: shared. */
vkattn_result vkattn_conversation_fork(vkattn_conversation conversation, vkattn_conversation *fork);

/* Takes back the last turn, even one under way. Without one it is VKATTN_ERROR_INVALID.
 * Threads: shared. */
vkattn_result vkattn_conversation_undo(vkattn_conversation conversation);

/* Writes the system prompt and the finished turns to `json`, in the form of `history`, with a NUL.
 * *length becomes the bytes before the NUL, also with VKATTN_ERROR_SHORT_BUFFER; so a `capacity`
 * of 0 asks for it. Threads: shared. */
vkattn_result vkattn_conversation_messages(vkattn_conversation conversation, char *json,
                                           size_t capacity, size_t *length);

/* Writes settings, messages and cache to a file. If that fails, an earlier one stays.
 * Threads: shared; waits, also for a reply under way. */
vkattn_result vkattn_conversation_save(vkattn_conversation conversation, const char *path);

/* Resumes from a file, with nothing computed again. Owner: the model. Threads: shared; waits. */
vkattn_result vkattn_conversation_restore(vkattn_model model, const char *path,
                                          vkattn_conversation *conversation);

/* The options of a reply. Each is off at 0; docs/generator.md explains them. */
typedef struct vkattn_request {
  size_t struct_size;
  int32_t max_tokens;
  int32_t top_k;
  double temperature; /* at 0, the likeliest token wins */
  double top_p, min_p;
  double repetition_penalty; /* at 0 the model's own; 1 is off */
  double presence_penalty, frequency_penalty;
  uint64_t seed;

  /* At most one of these three: */
  const char *schema;         /* a JSON Schema that the text will satisfy */
  const char *const *choices; /* texts, of which it will be one */
  size_t choice_count;
  const char *const *stops; /* texts, before the first of which it ends */
  size_t stop_count;
} vkattn_request;

/* Adds a user's message, and starts the reply in the background. During another reply it is
 * VKATTN_ERROR_BUSY. A bad schema, or a message that is too long, is an error of the stream.
 * `request` may be NULL. Owner: the conversation. Threads: shared. */
vkattn_result vkattn_conversation_say(vkattn_conversation conversation, const char *text,
                                      const vkattn_request *request, vkattn_stream *stream);

typedef int32_t vkattn_finish;
enum {
  VKATTN_FINISH_NOT_YET = 0,
  VKATTN_FINISH_END = 1,     /* the text is complete */
  VKATTN_FINISH_STOP = 2,    /* at one of `stops` */
  VKATTN_FINISH_LENGTH = 3,  /* at max_tokens */
  VKATTN_FINISH_CONTEXT = 4, /* the context is full */
  VKATTN_FINISH_CANCELLED = 5,
  VKATTN_FINISH_FAILED = 6 /* the call's result says why */
};

/* Moves the text that has come to `text`: as many whole characters as fit, perhaps none, and a
 * NUL. The rest waits for the next call. `capacity` must be at least 5. *length becomes the bytes
 * before the NUL, and *finish leaves VKATTN_FINISH_NOT_YET once all the text is read.
 * Threads: shared. */
vkattn_result vkattn_stream_poll(vkattn_stream stream, char *text, size_t capacity, size_t *length,
                                 vkattn_finish *finish);

/* Ends the reply, unless it has ended. Its text so far can still be polled, and stays in the
 * conversation, whose next turn may start at once. Threads: shared. */
vkattn_result vkattn_stream_cancel(vkattn_stream stream);

#ifdef __cplusplus
}
#endif

#endif
