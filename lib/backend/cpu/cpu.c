/* The CPU backend: its memory, and the operations that work row by row. */
#include "backend/cpu/cpu.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/pool.h"

enum { TASK_ROWS = 32 };

/* Inputs and outputs pass through the cache too, so the weights get only part of it. */
static int64_t cache_floats(void)
{
    int64_t bytes = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif

    return (bytes > 0 ? TRP_MIN(bytes, 2 << 20) : 512 << 10) / (int64_t)sizeof(float) * 5 / 8;
}

static int cpu_open(trp_device **out, trp_device_options *options, trp_error *err)
{
    (void)err;
    trp_device *device = *out = trp_alloc(1, sizeof *device);
    device->bf16 = options->bf16;
    device->native_bf16 = options->bf16 && trp_gemm_has_bf16();
    device->vectors = trp_kernel != trp_kernel_level(0);
    device->cache_floats = cache_floats();
    device->per_thread =
        trp_arena_zeroed(&device->own, (size_t)trp_pool_threads(), sizeof(trp_cpu_scratch));
    return 0;
}

static void cpu_close(trp_device *device)
{
    for (int i = 0; i < trp_pool_threads(); i++) {
        trp_gemm_free(&device->per_thread[i].gemm);
        trp_arena_free(&device->per_thread[i].arena);
    }
    trp_arena_free(&device->own);
    trp_arena_free(&device->buffers);
    free(device);
}

static trp_dtype activation_type(const trp_device *device)
{
    (void)device;
    return TRP_F32;
}

static void place(trp_device *device, trp_weight *weight)
{
    (void)device, (void)weight;
}

static void place_linear(trp_device *device, trp_fused_linear *linear)
{
    (void)device, (void)linear;
}

static void *alloc(trp_device *device, size_t bytes)
{
    return trp_arena_alloc(&device->buffers, bytes, 1);
}

static void reset(trp_device *device)
{
    trp_arena_reset(&device->buffers);
}

static void upload(trp_device *device, void *to, const void *host, size_t bytes)
{
    (void)device;
    if (bytes)
        memcpy(to, host, bytes);
}

static int download(trp_device *device, void *host, const void *from, size_t bytes, trp_error *err)
{
    if (bytes)
        memcpy(host, from, bytes);
    for (int i = 0; i < trp_pool_threads(); i++)
        if (trp_gemm_check(&device->per_thread[i].gemm, err) < 0)
            return -1;
    return 0;
}

float *trp_cpu_vector(const trp_weight *vector, int64_t first, int64_t n, trp_arena *arena)
{
    if (!vector->data)
        return NULL;
    float *values = trp_arena_alloc(arena, (size_t)n, sizeof *values);
    for (int64_t i = 0, run; i < n; i += run) {
        run = TRP_MIN(n - i, vector->group - (vector->group_offset + first + i) % vector->group);
        trp_kernel->to_f32(values + i, trp_weight_row(vector, first + i), vector->dtype,
                           (size_t)run);
    }
    return values;
}

/* tanhf would cost more than the product that gave x. Lambert's continued fraction,
 * tanh y = y / (1 + y^2 / (3 + y^2 / (5 + ...))), cut after 13 and multiplied out, is as exact for
 * |y| <= 1.5, where most values lie, and the compiler computes it in vectors. */
void trp_cpu_softcap(float *x, int64_t n, float cap)
{
    enum { BLOCK = 64 };
    float near_zero[BLOCK], inverse = 1 / cap;
    for (; n > 0; x += BLOCK, n -= BLOCK) {
        int64_t count = TRP_MIN(n, BLOCK);
        for (int64_t i = 0; i < count; i++) {
            float y = x[i] * inverse, s = y * y;
            near_zero[i] = x[i] * ((135135 + s * (17325 + s * (378 + s))) /
                                   (135135 + s * (62370 + s * (3150 + s * 28))));
        }
        for (int64_t i = 0; i < count; i++)
            x[i] = fabsf(x[i]) <= 1.5f * cap ? near_zero[i] : cap * tanhf(x[i] / cap);
    }
}

static void zero(trp_device *device, trp_view out)
{
    (void)device;
    memset(out.data, 0, (size_t)(out.rows * out.cols) * sizeof(float));
}

static void gather(trp_device *device, trp_view out, trp_view in, const int32_t *rows)
{
    (void)device;
    for (int64_t i = 0; i < out.rows; i++)
        memcpy(trp_cpu_row(out, i), trp_cpu_row(in, rows ? rows[i] : i),
               (size_t)out.cols * sizeof(float));
}

static void scatter_add(trp_device *device, trp_view out, trp_view in, const int32_t *rows,
                        const float *scales)
{
    (void)device;
    for (int64_t i = 0; i < in.rows; i++) {
        const float *from = trp_cpu_row(in, i);
        float scale = rows ? scales[i] : 1, *to = trp_cpu_row(out, rows ? rows[i] : i);
        for (int64_t c = 0; c < in.cols; c++)
            to[c] += from[c] * scale;
    }
}

static void embed(trp_device *device, trp_view out, const trp_weight *table, int64_t first_id,
                  const int32_t *ids, const float *scales)
{
    trp_arena *arena = &device->per_thread->arena;
    trp_arena_reset(arena);
    float *embedding = trp_arena_alloc(arena, (size_t)out.cols, sizeof *embedding);
    for (int64_t i = 0; i < out.rows; i++) {
        int64_t row = ids[i] - first_id;
        if (row < 0 || row >= table->rows)
            continue;
        float scale = scales ? scales[i] : 1, *x = trp_cpu_row(out, i);
        trp_kernel->to_f32(embedding, trp_weight_row(table, row), table->dtype, (size_t)out.cols);
        for (int64_t c = 0; c < out.cols; c++)
            x[c] += embedding[c] * scale;
    }
}

/* An operation on rows, which the threads take TASK_ROWS at a time. */
typedef struct {
    trp_device *device;
    trp_view out, in;
    const trp_norm *norm;
    bool add;
    int64_t head_dim, first_id;
    trp_score *scores;
} row_job;

static void run_rows(trp_task *work, row_job job)
{
    trp_pool_run((size_t)trp_divide_up(job.in.rows, TASK_ROWS), work, &job);
}

static int64_t end_row(const row_job *job, size_t task)
{
    return TRP_MIN(((int64_t)task + 1) * TASK_ROWS, job->in.rows);
}

static void norm_rows(void *context, size_t task, int thread_id)
{
    const row_job *job = context;
    const trp_norm *norm = job->norm;
    trp_arena *arena = &job->device->per_thread[thread_id].arena;
    trp_arena_reset(arena);
    int64_t size = norm->weight.rows;
    float *weight = trp_cpu_vector(&norm->weight, 0, size, arena);
    for (int64_t i = 0; i < size; i++)
        weight[i] += norm->weight_offset;
    const float *bias = trp_cpu_vector(&norm->bias, 0, size, arena);
    if (!bias)
        bias = trp_arena_zeroed(arena, (size_t)size, sizeof *bias);
    trp_row_norm row_norm = {weight, bias, (size_t)size, norm->epsilon, norm->rms, job->add};
    for (int64_t row = (int64_t)task * TASK_ROWS; row < end_row(job, task); row++)
        for (int64_t col = 0; col < job->in.cols; col += size)
            trp_kernel->normalize(trp_cpu_row(job->out, row) + col, trp_cpu_row(job->in, row) + col,
                                  &row_norm);
}

static void normalize(trp_device *device, trp_view out, trp_view in, const trp_norm *norm, bool add)
{
    run_rows(norm_rows,
             (row_job){.device = device, .out = out, .in = in, .norm = norm, .add = add});
}

static void rope_table(trp_device *device, trp_view cos_sin, const int32_t *positions,
                       const float *inv_freq, float scale)
{
    (void)device;
    for (int64_t t = 0, pairs = cos_sin.cols / 2; t < cos_sin.rows; t++) {
        float *row = trp_cpu_row(cos_sin, t);
        for (int64_t i = 0; i < pairs; i++) {
            row[i] = cosf((float)positions[t] * inv_freq[i]) * scale;
            row[pairs + i] = sinf((float)positions[t] * inv_freq[i]) * scale;
        }
    }
}

static void rope_rows(void *context, size_t task, int thread_id)
{
    (void)thread_id;
    const row_job *job = context;
    int64_t pairs = job->in.cols / 2;
    for (int64_t row = (int64_t)task * TASK_ROWS; row < end_row(job, task); row++) {
        const float *cosine = trp_cpu_row(job->in, row), *sine = cosine + pairs;
        for (int64_t col = 0; col < job->out.cols; col += job->head_dim) {
            float *restrict a = trp_cpu_row(job->out, row) + col, *restrict b = a + pairs;
            trp_cpu_prefetch_now(
                trp_cpu_prefetch(trp_view_cols(job->out, col, 2 * pairs), row + 1, 1));
            for (int64_t i = 0; i < pairs; i++) {
                float rotated = a[i] * cosine[i] - b[i] * sine[i];
                b[i] = b[i] * cosine[i] + a[i] * sine[i];
                a[i] = rotated;
            }
        }
    }
}

static void rope(trp_device *device, trp_view x, trp_view cos_sin, int64_t head_dim)
{
    (void)device;
    run_rows(rope_rows, (row_job){.out = x, .in = cos_sin, .head_dim = head_dim});
}

static void logits_rows(void *context, size_t task, int thread_id)
{
    (void)thread_id;
    const row_job *job = context;
    for (int64_t row = (int64_t)task * TASK_ROWS; row < end_row(job, task); row++)
        trp_score_add(&job->scores[row], trp_cpu_row(job->in, row), TRP_F32, job->first_id,
                      (size_t)job->in.cols);
}

static void add_logits(trp_device *device, trp_score *scores, trp_view logits, int64_t first_id)
{
    (void)device;
    run_rows(logits_rows, (row_job){.in = logits, .first_id = first_id, .scores = scores});
}

static void difference_rows(void *context, size_t task, int thread_id)
{
    (void)thread_id;
    const row_job *job = context;
    for (int64_t row = (int64_t)task * TASK_ROWS; row < end_row(job, task); row++)
        trp_score_add_differences(&job->scores[row], trp_cpu_row(job->out, row),
                                  trp_cpu_row(job->in, row), (size_t)job->in.cols);
}

static void add_differences(trp_device *device, trp_score *differences, trp_view logits,
                            trp_view reference)
{
    (void)device;
    run_rows(difference_rows, (row_job){.out = logits, .in = reference, .scores = differences});
}

const trp_backend trp_backend_cpu = {
    .version = TRP_BACKEND_VERSION,
    .chunk_floats = 16 << 20,
    .logits_floats = 3 << 20,
    .query_block = 192,
    .open = cpu_open,
    .close = cpu_close,
    .activation_type = activation_type,
    .place = place,
    .place_linear = place_linear,
    .alloc = alloc,
    .reset = reset,
    .upload = upload,
    .download = download,
    .zero = zero,
    .gather = gather,
    .scatter_add = scatter_add,
    .embed = embed,
    .norm = normalize,
    .linear = trp_cpu_linear,
    .rope_table = rope_table,
    .rope = rope,
    .attend = trp_cpu_attend,
    .add_logits = add_logits,
    .add_differences = add_differences,
};
