/* A backend: the operations of a transformer, as a table that the CPU and the CUDA module each fill
 * in. The forward pass is written once against the table. Pointers to device memory are opaque:
 * they may be offset, but only the backend may read through them.
 *
 * Operations return nothing, so that a backend can queue them; a failure shows at the next
 * download. */
#pragma once

#include "backend/weight.h"
#include "base/pool.h"
#include "simd/score.h"

enum { TRP_BACKEND_VERSION = 5 };

typedef struct trp_device trp_device;

/* A matrix of activations in device memory: F32, or the backend's activation_type. */
typedef struct {
    void *data;
    trp_dtype dtype;
    int64_t rows, cols;
    int64_t stride; /* the values from one row to the next */
} trp_view;

static inline trp_view trp_view_rows(trp_view view, int64_t first, int64_t count)
{
    view.data = (char *)view.data + first * view.stride * (view.dtype == TRP_F32 ? 4 : 2);
    view.rows = count;
    return view;
}

static inline trp_view trp_view_cols(trp_view view, int64_t first, int64_t count)
{
    view.data = (char *)view.data + first * (view.dtype == TRP_F32 ? 4 : 2);
    view.cols = count;
    return view;
}

/* x W' + bias, with W [outputs, inputs]. The bias, if there is one, is [outputs, 1]. */
typedef struct {
    trp_weight weight, bias;
} trp_linear;

/* Linear layers that read the same input and run as one product, such as q, k and v. Their outputs
 * stand side by side, and the activation is applied to them. If gated, the result is instead
 * activation(the left half) * the right half. The scale and the soft cap come last. */
typedef struct {
    trp_linear parts[3];
    int count;
    trp_activation activation;
    bool gated;
    float scale;   /* if not 0, multiplies the result */
    float softcap; /* if not 0, a result y becomes softcap * tanh(y / softcap) */
} trp_fused_linear;

/* Absent if it has no weight. Each group of weight.rows values is normalized by itself. */
typedef struct {
    trp_weight weight, bias; /* [size, 1] */
    float epsilon;
    bool rms;            /* RMSNorm; else LayerNorm */
    float weight_offset; /* is added to each weight */
} trp_norm;

/* Consecutive tokens of a sequence, which lie in consecutive rows of q, or of k and v. */
typedef struct {
    int32_t row, count;
    int32_t position; /* of the first token, in its sequence */
} trp_token_range;

/* Queries that attend to the keys of key_ranges[first_range] to key_ranges[end_range - 1]. */
typedef struct {
    trp_token_range queries;
    int32_t first_range, end_range;
} trp_query_block;

enum { TRP_NO_WINDOW = (1 << 30) - 1 };

/* Packed sequences and context-parallel shards are the same call. All pointers are to device
 * memory. Every query must see at least one key. */
typedef struct {
    trp_view q;    /* F32 [queries, heads * head_dim]: the rows from first_query on */
    trp_view k, v; /* F32 [keys, kv_heads * head_dim], with one stride */
    int64_t first_query, head_dim;
    /* Query head h uses key-value head (head_offset + h) / queries_per_kv. */
    int64_t queries_per_kv, head_offset;
    const trp_query_block *blocks;
    int64_t block_count;
    const trp_token_range *key_ranges;
    const int32_t *first_keys; /* [keys]: the row of the first key of each key's sequence */
    /* As FlashAttention's window_size: a query at position p sees the keys at positions from
     * p - window_left to p + window_right. A causal model has window_right 0. */
    int32_t window_left, window_right;
    float scale;
    float softcap; /* if not 0, a score s becomes softcap * tanh(s / softcap) */
} trp_attention;

/* The logits of the n ids from first on, in rows that are width values apart. */
typedef struct {
    const void *data; /* F32, F16 or BF16; may be unaligned */
    trp_dtype dtype;
    int64_t width, first, n;
} trp_logits;

typedef struct {
    bool bf16; /* the inputs of matrix products are rounded to bfloat16; sums stay float32 */
    int gpu;   /* a GPU's number. If negative, open sets it from local_rank */
    int local_rank;
    /* trp_pool_run, which a module cannot link to. */
    void (*run_tasks)(size_t count, trp_task *work, void *context);
} trp_device_options;

typedef struct {
    int version;
    int64_t chunk_floats;  /* the budget for the activations of one chunk of rows */
    int64_t logits_floats; /* the budget for a tile of logits */
    int64_t query_block;   /* the most queries in a trp_query_block */
    /* Close *device even if this fails. */
    int (*open)(trp_device **device, trp_device_options *options, trp_error *err);
    /* Frees everything that was placed or allocated. */
    void (*close)(trp_device *device);
    /* The type in which the inputs of matrix products are best kept: F32 or BF16. */
    trp_dtype (*activation_type)(const trp_device *device);

    /* Makes an embedding table or a norm's vector usable by the operations. Its host memory
     * outlasts the device. */
    void (*place)(trp_device *device, trp_weight *weight);
    /* The same for linear layers, which the backend may join into one part. */
    void (*place_linear)(trp_device *device, trp_fused_linear *linear);

    void *(*alloc)(trp_device *device, size_t bytes);
    /* Frees all that alloc gave. */
    void (*reset)(trp_device *device);
    /* The host memory must stay unchanged until the next download. */
    void (*upload)(trp_device *device, void *to, const void *host, size_t bytes);
    /* Waits for all earlier operations, also if bytes is 0. */
    int (*download)(trp_device *device, void *host, const void *from, size_t bytes, trp_error *err);

    /* Views are F32 unless an operation says otherwise. add needs an F32 output. */

    /* out must be dense. */
    void (*zero)(trp_device *device, trp_view out);
    /* out[i] = in[rows[i]], or in[i] if rows is NULL. */
    void (*gather)(trp_device *device, trp_view out, trp_view in, const int32_t *rows);
    /* out[rows[i]] += in[i] * scales[i], where no row is named twice. If rows is NULL, so is
     * scales, and out += in. */
    void (*scatter_add)(trp_device *device, trp_view out, trp_view in, const int32_t *rows,
                        const float *scales);
    /* out[i] += table[ids[i] - first_id] * scales[i], for the ids that the table has. scales may be
     * NULL. */
    void (*embed)(trp_device *device, trp_view out, const trp_weight *table, int64_t first_id,
                  const int32_t *ids, const float *scales);
    /* out = norm(in), or out += norm(in) if add. out may be in, or have the activation_type. */
    void (*norm)(trp_device *device, trp_view out, trp_view in, const trp_norm *norm, bool add);
    /* out = linear(in), or out += linear(in) if add. in is dense. Either may have the
     * activation_type, and neither is empty. */
    void (*linear)(trp_device *device, trp_view out, trp_view in, const trp_fused_linear *linear,
                   bool add);
    /* cos_sin[i] = the cosines, then the sines, of positions[i] * inv_freq, times scale. */
    void (*rope_table)(trp_device *device, trp_view cos_sin, const int32_t *positions,
                       const float *inv_freq, float scale);
    /* Rotates each pair (i, i + cos_sin.cols / 2) of each head of x. */
    void (*rope)(trp_device *device, trp_view x, trp_view cos_sin, int64_t head_dim);
    /* Call once k and v are complete, before attend; q and the blocks are not read. May be NULL. */
    void (*prepare_keys)(trp_device *device, const trp_attention *attention);
    /* out has the shape of q, in the activation_type. */
    void (*attend)(trp_device *device, trp_view out, const trp_attention *attention);
    /* Adds row i of a tile of logits, those of the ids from first_id on, to scores[i]. Its rows
     * begin at multiples of 16 bytes. */
    void (*add_logits)(trp_device *device, trp_score *scores, trp_view logits, int64_t first_id);
    /* trp_score_add_differences for each row of two such tiles. reference may be memory of another
     * trp_device of this backend and GPU, which has finished with it. */
    void (*add_differences)(trp_device *device, trp_score *differences, trp_view logits,
                            trp_view reference);

    /* The reductions of tensors in host memory, of any size, in F32, F16 or BF16. NULL for the
     * CPU, whose kernels run in place. */

    /* As moments in trp_kernels. */
    int (*moments)(trp_device *device, const void *data, trp_dtype dtype, int64_t rows,
                   int64_t cols, trp_moments by_row, trp_moments by_col, trp_error *err);
    /* Adds to each score the row of logits that the score names. */
    int (*add_host_logits)(trp_device *device, trp_score *scores, int64_t count,
                           const trp_logits *logits, trp_error *err);
} trp_backend;

/* An open GPU, or zeros. trp_model_init also takes an open device of the CPU backend in this form.
 */
typedef struct {
    const trp_backend *backend;
    trp_device *device;
    int index; /* as CUDA numbers the GPUs */
} trp_gpu;

/* Whether a GPU is open and can reduce tensors of this type. */
static inline bool trp_gpu_takes(const trp_gpu *gpu, trp_dtype dtype)
{
    return gpu->device && dtype >= TRP_F16 && dtype <= TRP_F32;
}

/* On the thread pool. Weights stay where and as they are. */
extern const trp_backend trp_backend_cpu;
