/* The operations of a transformer, as a table that each device fills in. The forward pass is
 * written once against it. Pointers that come from a device are opaque: they may be offset, but
 * only that device may read through them. Activations are float32 whatever the precision.
 *
 * Operations return nothing, so that a device can queue them; a failure shows at the next score or
 * download. */
#pragma once

#include "kernel/score.h"

enum { TRP_COMPUTE_VERSION = 1 };

typedef struct trp_device trp_device;

/* A matrix [rows, cols] of F32, F16 or BF16 as it lies in a checkpoint; a vector has one row.
 * Absent if data is NULL. Its rows come in groups, for the files that interleave several matrices:
 * element (r, c) is number (r / group) * group_step + (r % group) * row_step + c * col_step. */
typedef struct {
    const void *data;
    trp_dtype dtype;
    int64_t rows, cols;
    int64_t group, group_step, row_step, col_step; /* one of the last two is 1 */
} trp_weight;

/* x W' + bias, with W [outputs, inputs]. The bias, if there is one, is [outputs, 1]. */
typedef struct {
    trp_weight weight, bias;
} trp_linear;

/* Absent if it has no weight. Each stretch of weight.rows values is normalized by itself. */
typedef struct {
    trp_weight weight, bias; /* [size, 1] */
    float epsilon;
    bool rms; /* the mean is left in */
} trp_norm;

/* Queries first to first + count - 1 of some packed sequences, against the keys and values of all.
 */
typedef struct {
    const float *q;        /* [count, heads * head_dim] */
    const float *k, *v;    /* [tokens, kv_heads * head_dim] */
    const int32_t *bounds; /* host memory: [sequences + 1], like cu_seq_lens */
    int64_t sequences, first, count, heads, kv_heads, head_dim;
    int64_t window; /* a query sees this many keys, its own included; 0 for all */
    float scale;
    bool causal;
} trp_attention;

/* The logits of the n ids from first on, for cells that are width values apart. */
typedef struct {
    const void *data; /* F32, F16 or BF16; may be unaligned */
    trp_dtype dtype;
    int64_t width, first, n;
} trp_logits;

typedef struct {
    bool bf16; /* the inputs of matrix products are rounded to bfloat16; sums stay float32 */
    int card;  /* a GPU's number. If it is negative, open chooses by the next, and sets it */
    int local_rank;
} trp_device_options;

typedef struct {
    int version;
    int64_t chunk_floats; /* what the buffers between the products of a layer may take together */
    /* Close *device even if this fails. */
    int (*open)(trp_device **device, trp_device_options *options, trp_error *err);
    /* Ends everything that was placed or allocated. */
    void (*close)(trp_device *device);
    /* Makes a weight, whose host memory outlasts the device, usable by the operations. */
    void (*place)(trp_device *device, trp_weight *weight);

    void *(*alloc)(trp_device *device, size_t bytes);
    /* Ends all that alloc gave. */
    void (*reset)(trp_device *device);
    void (*upload)(trp_device *device, void *to, const void *host, size_t bytes);
    /* Waits for all earlier operations, also if bytes is 0. */
    int (*download)(trp_device *device, void *host, const void *from, size_t bytes, trp_error *err);

    /* The rest work on n rows. */

    /* out[i] = table[rows[i]] * scales[i], or out[i] += that if add. scales may be NULL. */
    void (*embed)(trp_device *device, float *out, const trp_weight *table, const int32_t *rows,
                  const float *scales, bool add, int64_t n);
    /* out[i] = in[rows[i]] */
    void (*gather)(trp_device *device, float *out, const float *in, const int32_t *rows,
                   int64_t width, int64_t n);
    /* out = norm(in), or out += that if add. out may be in. */
    void (*norm)(trp_device *device, float *out, const float *in, const trp_norm *norm,
                 int64_t width, bool add, int64_t n);
    /* out = activation(linear(in)), times up(in) unless that is NULL; or out += that if add. */
    void (*linear)(trp_device *device, float *out, const float *in, const trp_linear *linear,
                   trp_activation activation, const trp_linear *up, bool add, int64_t n);
    /* turns[i] = the cosines, then the sines, of positions[i] * frequencies [pairs], times scale.
     */
    void (*angles)(trp_device *device, float *turns, const int32_t *positions,
                   const float *frequencies, float scale, int64_t pairs, int64_t n);
    /* Turns each pair (i, i + pairs) of each head by turns [n, 2 * pairs]: cosines, then sines. */
    void (*rotate)(trp_device *device, float *x, const float *turns, int64_t heads,
                   int64_t head_dim, int64_t pairs, int64_t n);
    /* out is [count, heads * head_dim]. */
    void (*attend)(trp_device *device, float *out, const trp_attention *attention);
    /* Adds the logits head(in) of the ids from first to end - 1 to scores, in host memory. */
    int (*score)(trp_device *device, trp_score *scores, const float *in, const trp_linear *head,
                 int64_t first, int64_t end, int64_t n, trp_error *err);

    /* The reductions of tensors in host memory, of any size, in F32, F16 or BF16. The CPU has
     * neither: its kernels run in place. */

    /* As the kernel of that name. */
    int (*moments)(trp_device *device, const void *data, trp_dtype dtype, int64_t rows,
                   int64_t cols, trp_moments by_row, trp_moments by_col, trp_error *err);
    /* Adds to each score the logits of its cell. */
    int (*add_logits)(trp_device *device, trp_score *scores, int64_t count,
                      const trp_logits *logits, trp_error *err);
} trp_compute;

/* An open GPU, or zeros. */
typedef struct {
    const trp_compute *compute;
    trp_device *device;
} trp_card;

/* Whether there is a card, and it reduces this type. */
static inline bool trp_card_takes(const trp_card *card, trp_dtype dtype)
{
    return card->device && dtype >= TRP_F16 && dtype <= TRP_F32;
}

/* On the thread pool, with oneDNN for the products. Weights stay where and as they are. */
extern const trp_compute trp_compute_cpu;
