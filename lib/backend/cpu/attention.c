/* Attention on the CPU. A task takes one head of one query block through its keys, KEY_TILE keys at
 * a time, with an online softmax; so its memory does not grow with the sequence. */
#include <math.h>

#include "backend/cpu/cpu.h"
#include "base/pool.h"

enum { KEY_TILE = 512 };

typedef struct {
    trp_device *device;
    trp_view out;
    const trp_attention *attention;
} job;

/* The state of a task. */
typedef struct {
    const trp_attention *attention;
    trp_gemm *gemm;
    trp_token_range queries;
    trp_view q, k, v; /* of the head */
    float *weights;   /* [queries, KEY_TILE] */
    float *output;    /* [queries, head_dim], not yet divided by sum */
    float max[TRP_CPU_QUERY_BLOCK], sum[TRP_CPU_QUERY_BLOCK];
} online_softmax;

/* How many of these keys lie before a position. */
static int32_t keys_before(trp_token_range keys, int32_t position)
{
    return TRP_MIN(TRP_MAX(position - keys.position, 0), keys.count);
}

static void scale_row(float *to, const float *from, float factor, int64_t n)
{
    for (int64_t i = 0; i < n; i++)
        to[i] = from[i] * factor;
}

static void add_key_tile(online_softmax *s, trp_token_range keys)
{
    const trp_attention *a = s->attention;
    int64_t d = a->head_dim, n = keys.count;
    trp_gemm_strided(s->gemm, (trp_gemm_shape){s->queries.count, n, d, .transposed = true},
                     a->scale, s->q.data, s->q.stride, trp_cpu_row(s->k, keys.row), s->k.stride,
                     s->weights, n);
    for (int32_t r = 0; r < s->queries.count; r++) {
        float *row = s->weights + r * n, old_max = s->max[r];
        int32_t first = keys_before(keys, s->queries.position + r - a->window_left);
        int32_t end = keys_before(keys, s->queries.position + r + a->window_right + 1);
        if (a->softcap != 0)
            trp_cpu_softcap(row + first, end - first, a->softcap);
        float added = trp_kernel->softmax_step(row + first, (size_t)(end - first), &s->max[r]);
        memset(row, 0, (size_t)first * sizeof *row);
        memset(row + end, 0, (size_t)(n - end) * sizeof *row);
        if (s->max[r] > old_max && s->sum[r] != 0) {
            float rescale = expf(old_max - s->max[r]);
            s->sum[r] *= rescale;
            scale_row(s->output + r * d, s->output + r * d, rescale, d);
        }
        s->sum[r] += added;
    }
    trp_gemm_strided(s->gemm, (trp_gemm_shape){s->queries.count, d, n, .add = true}, 1, s->weights,
                     n, trp_cpu_row(s->v, keys.row), s->v.stride, s->output, d);
}

/* Leaves out the keys that lie outside the window of every query. */
static void add_key_range(online_softmax *s, trp_token_range keys)
{
    const trp_attention *a = s->attention;
    int32_t first = keys_before(keys, s->queries.position - a->window_left);
    int32_t end = keys_before(keys, s->queries.position + s->queries.count + a->window_right);
    for (int32_t at = first; at < end; at += KEY_TILE)
        add_key_tile(
            s, (trp_token_range){keys.row + at, TRP_MIN(KEY_TILE, end - at), keys.position + at});
}

static void attend_block(void *context, size_t task, int thread_id)
{
    const job *j = context;
    const trp_attention *a = j->attention;
    trp_cpu_scratch *scratch = &j->device->per_thread[thread_id];
    int64_t d = a->head_dim, heads = a->q.cols / d, head = (int64_t)task % heads;
    int64_t kv_head = (a->head_offset + head) / a->queries_per_kv;
    const trp_query_block *block = &a->blocks[(int64_t)task / heads];
    int64_t row = block->queries.row - a->first_query, count = block->queries.count;

    trp_arena_reset(&scratch->arena);
    online_softmax s = {
        .attention = a,
        .gemm = &scratch->gemm,
        .queries = block->queries,
        .q = trp_view_cols(trp_view_rows(a->q, row, count), head * d, d),
        .k = trp_view_cols(a->k, kv_head * d, d),
        .v = trp_view_cols(a->v, kv_head * d, d),
        .weights = trp_arena_alloc(&scratch->arena, (size_t)count * KEY_TILE, sizeof(float)),
        .output = trp_arena_zeroed(&scratch->arena, (size_t)(count * d), sizeof(float)),
    };
    for (int64_t r = 0; r < count; r++)
        s.max[r] = -FLT_MAX;
    for (int32_t range = block->first_range; range < block->end_range; range++)
        add_key_range(&s, a->key_ranges[range]);
    for (int64_t r = 0; r < count; r++)
        scale_row(trp_cpu_row(j->out, row + r) + head * d, s.output + r * d, 1 / s.sum[r], d);
}

void trp_cpu_attend(trp_device *device, trp_view out, const trp_attention *attention)
{
    int64_t heads = attention->q.cols / attention->head_dim;
    trp_pool_run((size_t)(attention->block_count * heads), attend_block,
                 &(job){device, out, attention});
}
