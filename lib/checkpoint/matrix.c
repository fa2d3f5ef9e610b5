#include "checkpoint/matrix.h"

#include <inttypes.h>
#include <stdlib.h>

static int by_offsets(const void *a, const void *b)
{
    const trp_stored *x = a, *y = b;
    return x->row != y->row ? TRP_ORDER(x->row, y->row) : TRP_ORDER(x->col, y->col);
}

/* Ranks that save without collectives each write their replica of a chunk. Keeps one of each. */
static int drop_replicas(trp_matrix *matrix, trp_error *err)
{
    trp_stored *chunks = TRP_ITEMS(matrix->chunks, trp_stored);
    size_t kept = 0;
    for (size_t i = 0; i < TRP_LENGTH(matrix->chunks, trp_stored); i++) {
        if (!kept || by_offsets(&chunks[kept - 1], &chunks[i]))
            chunks[kept++] = chunks[i];
        else if (!trp_stored_are_replicas(&chunks[kept - 1], &chunks[i]))
            return trp_fail(err, "two different chunks overlap at row %" PRId64 ", column %" PRId64,
                            chunks[i].row, chunks[i].col);
    }
    matrix->chunks.size = kept * sizeof *chunks;
    return 0;
}

static int check_tiling(const trp_matrix *matrix, trp_error *err)
{
    const trp_stored *chunks = TRP_ITEMS(matrix->chunks, trp_stored);
    size_t count = TRP_LENGTH(matrix->chunks, trp_stored), i = 0;
    int64_t row = 0, col = 0;
    for (; i < count; i++) {
        const int64_t *shape = chunks[i].tensor.shape;
        if (chunks[i].row != row || chunks[i].col != col || shape[0] > matrix->rows - row ||
            shape[1] > matrix->cols - col || (col && shape[0] != chunks[i - 1].tensor.shape[0]))
            break;
        if ((col += shape[1]) == matrix->cols)
            row += shape[0], col = 0;
    }
    if (i < count || row < matrix->rows)
        return trp_fail(err,
                        "its chunks do not make up [%" PRId64 ", %" PRId64
                        "]: they leave a gap or overlap at row %" PRId64 ", column %" PRId64,
                        matrix->rows, matrix->cols, row, col);
    return 0;
}

int trp_matrix_open(trp_matrix *matrix, trp_checkpoint *checkpoint, const trp_tensor *tensor,
                    trp_error *err)
{
    *matrix = (trp_matrix){.type = trp_dtype_name(tensor->dtype)};
    trp_stored whole = {.tensor = *tensor};
    if (checkpoint)
        whole = TRP_ITEMS(checkpoint->stored, trp_stored)[tensor - checkpoint->weights.tensors];
    if (!checkpoint || !checkpoint->find_chunks)
        trp_buf_add(&matrix->chunks, &whole, sizeof whole);
    else if (checkpoint->find_chunks(checkpoint, &whole.tensor, &matrix->chunks, err) < 0)
        return trp_fail_at(err, "\"%s\"", tensor->name);
    matrix->rows = trp_tensor_rows(&whole.tensor);
    matrix->cols = trp_tensor_cols(&whole.tensor);
    if (matrix->rows < 0)
        return trp_fail(err, "\"%s\" has too many elements", tensor->name);
    trp_stored *chunks = TRP_ITEMS(matrix->chunks, trp_stored);
    size_t count = TRP_LENGTH(matrix->chunks, trp_stored);
    for (size_t i = 0; i < count; i++) {
        chunks[i].tensor.name = tensor->name;
        matrix->type = trp_stored_type(&chunks[0]);
        if (chunks[i].unreadable)
            return trp_fail(err, "\"%s\" is %s", tensor->name, chunks[i].unreadable);
        if (!trp_same(trp_stored_type(&chunks[i]), matrix->type))
            return trp_fail(err, "\"%s\" has chunks of both %s and %s", tensor->name, matrix->type,
                            trp_stored_type(&chunks[i]));
    }
    if (!matrix->rows || !matrix->cols) {
        matrix->chunks.size = 0;
        return 0;
    }
    if (count)
        qsort(chunks, count, sizeof *chunks, by_offsets);
    if (drop_replicas(matrix, err) < 0 || check_tiling(matrix, err) < 0)
        return trp_fail_at(err, "\"%s\"", tensor->name);
    return 0;
}

void trp_matrix_gather(const trp_matrix *matrix, void *to)
{
    trp_buf scratch = {0};
    for (size_t i = 0; i < TRP_LENGTH(matrix->chunks, trp_stored); i++) {
        const trp_stored *chunk = &TRP_ITEMS(matrix->chunks, trp_stored)[i];
        size_t size = trp_dtype_size(chunk->tensor.dtype);
        size_t row_size = (size_t)chunk->tensor.shape[1] * size;
        for (int64_t row = 0, end = chunk->tensor.shape[0]; row < end;) {
            trp_tensor rows = trp_stored_rows(chunk, row, end, &scratch);
            for (int64_t r = 0; r < rows.shape[0]; r++, row++)
                memcpy((char *)to + (size_t)((chunk->row + row) * matrix->cols + chunk->col) * size,
                       (const char *)rows.data + (size_t)r * row_size, row_size);
        }
    }
    trp_buf_free(&scratch);
}

void trp_matrix_free(trp_matrix *matrix)
{
    trp_buf_free(&matrix->chunks);
}
