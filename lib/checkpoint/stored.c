#include "checkpoint/stored.h"

#include <math.h>

#include "base/pool.h"

enum { TASK_ROWS = 16, SCRATCH_ELEMENTS = 1 << 22, SAMPLED_ROWS = 64 };

/* An F16 scale, then 32 signed bytes. */
static void decode_q8_0(float *values, const char *block)
{
    float scale = (float)trp_real_at(block, TRP_F16, 0);
    for (int i = 0; i < 32; i++)
        values[i] = scale * (float)(int8_t)block[2 + i];
}

/* AMD's 8-bit floats have no infinity, and their one NaN stands where -0 would. */
static float fnuz(uint8_t byte, int fraction_bits, int bias)
{
    int exponent = (byte & 0x7f) >> fraction_bits, fraction = byte & ((1 << fraction_bits) - 1);
    float size = ldexpf((float)(exponent ? fraction + (1 << fraction_bits) : fraction),
                        TRP_MAX(exponent, 1) - bias - fraction_bits);
    return byte == 0x80 ? NAN : byte & 0x80 ? -size : size;
}

static void decode_e4m3fnuz(float *values, const char *block)
{
    *values = fnuz((uint8_t)*block, 3, 8);
}

static void decode_e5m2fnuz(float *values, const char *block)
{
    *values = fnuz((uint8_t)*block, 2, 16);
}

const trp_encoding trp_q8_0 = {"Q8_0", 32, decode_q8_0};
const trp_encoding trp_f8_e4m3fnuz = {"F8_E4M3FNUZ", 1, decode_e4m3fnuz};
const trp_encoding trp_f8_e5m2fnuz = {"F8_E5M2FNUZ", 1, decode_e5m2fnuz};

int64_t trp_tensor_rows(const trp_tensor *tensor)
{
    double rows = 1;
    for (int d = 0; d < tensor->ndim - 1; d++)
        rows *= (double)tensor->shape[d];
    if (tensor->ndim == 2)
        return tensor->shape[0];
    return rows * (double)TRP_MAX(trp_tensor_cols(tensor), 1) > 0x1p53 ? -1 : (int64_t)rows;
}

bool trp_stored_add_blocks(trp_stored chunk, const int64_t *offsets, const trp_tensor *whole,
                           trp_buf *chunks)
{
    const trp_tensor *t = &chunk.tensor;
    if (trp_same(chunk.unreadable, "empty") || (!chunk.unreadable && !trp_tensor_count(t)))
        return true;
    if (chunk.unreadable) {
        trp_buf_add(chunks, &chunk, sizeof chunk);
        return true;
    }
    for (int d = 0; t->ndim > 2 && d < t->ndim; d++)
        if (offsets[d] > whole->shape[d] - t->shape[d] || trp_tensor_rows(whole) < 0)
            return false;
    int64_t rows = t->ndim > 1 ? t->shape[t->ndim - 2] : 1;
    trp_stored block = chunk;
    block.tensor = (trp_tensor){t->name, t->dtype, 2, {rows, trp_tensor_cols(t)}};
    block.col = offsets[t->ndim - 1];
    for (int64_t first = 0; first < trp_tensor_rows(t); first += rows) {
        block.tensor.data =
            (const char *)t->data + (size_t)(first * trp_tensor_cols(t)) * trp_dtype_size(t->dtype);
        block.row = 0;
        int64_t rest = first, stride = 1;
        for (int d = t->ndim - 2; d >= 0; rest /= t->shape[d], stride *= whole->shape[d--])
            block.row += (offsets[d] + rest % t->shape[d]) * stride;
        trp_buf_add(chunks, &block, sizeof block);
    }
    return true;
}

const char *trp_stored_type(const trp_stored *stored)
{
    return stored->encoding ? stored->encoding->name : trp_dtype_name(stored->tensor.dtype);
}

trp_stored trp_stored_find(const trp_buf *list, const char *name)
{
    for (size_t i = TRP_LENGTH(*list, trp_stored); i-- > 0;)
        if (trp_same(TRP_ITEMS(*list, trp_stored)[i].tensor.name, name))
            return TRP_ITEMS(*list, trp_stored)[i];
    return (trp_stored){0};
}

typedef struct {
    const trp_stored *stored;
    size_t first, rows;
    char *to;
} gather_job;

/* A few rows side by side, so that a transposed matrix is read by whole cache lines. */
static void gather_rows(void *context, size_t task, int thread_id)
{
    (void)thread_id;
    const gather_job *g = context;
    const trp_stored *s = g->stored;
    size_t size = trp_dtype_size(s->tensor.dtype);
    size_t cols = (size_t)s->tensor.shape[s->tensor.ndim - 1];
    size_t block = s->encoding ? (size_t)s->encoding->values : 1;
    size_t end = TRP_MIN((task + 1) * TASK_ROWS, g->rows);
    for (size_t c = 0; c < cols / block; c++) {
        const char *column = (const char *)s->tensor.data + c * s->col_step;
        for (size_t r = task * TASK_ROWS; r < end; r++) {
            const char *from = column + (g->first + r) * s->row_step;
            void *to = g->to + (r * cols + c * block) * size;
            if (s->encoding)
                s->encoding->decode(to, from);
            else
                memcpy(to, from, size);
        }
    }
}

void trp_stored_gather(const trp_stored *stored, int64_t first, int64_t end, void *to)
{
    gather_job g = {
        .stored = stored, .first = (size_t)first, .rows = (size_t)(end - first), .to = to};
    trp_pool_run((g.rows + TASK_ROWS - 1) / TASK_ROWS, gather_rows, &g);
}

trp_tensor trp_stored_rows(const trp_stored *stored, int64_t first, int64_t end, trp_buf *scratch)
{
    trp_tensor rows = stored->tensor;
    rows.shape[0] = end - first;
    if (!stored->strided) {
        rows.data =
            (const char *)rows.data + (size_t)(first * rows.shape[1]) * trp_dtype_size(rows.dtype);
        return rows;
    }
    rows.shape[0] = TRP_MIN(rows.shape[0], SCRATCH_ELEMENTS / rows.shape[1] + 1);
    void *copy = trp_buf_room(scratch, trp_tensor_bytes(&rows));
    trp_stored_gather(stored, first, first + rows.shape[0], copy);
    rows.data = copy;
    return rows;
}

bool trp_stored_are_replicas(const trp_stored *a, const trp_stored *b)
{
    if (a->unreadable || b->unreadable || !trp_tensor_same_shape(&a->tensor, &b->tensor))
        return false;
    trp_buf scratch_a = {0}, scratch_b = {0};
    int64_t rows = a->tensor.shape[0], samples = TRP_MIN(rows, SAMPLED_ROWS);
    bool equal = true;
    for (int64_t i = 0; equal && i < samples; i++) {
        int64_t row = rows * i / samples;
        trp_tensor x = trp_stored_rows(a, row, row + 1, &scratch_a);
        trp_tensor y = trp_stored_rows(b, row, row + 1, &scratch_b);
        equal = trp_tensor_equal(&x, &y);
    }
    trp_buf_free(&scratch_a);
    trp_buf_free(&scratch_b);
    return equal;
}
