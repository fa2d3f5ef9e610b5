/* A tensor, or a chunk of one, as it lies in a file: perhaps strided, perhaps encoded. */
#pragma once

#include "record/record.h"

/* Values that no trp_dtype describes. They are read as F32, a block at a time. */
typedef struct {
    const char *name;
    int64_t values; /* in a block */
    void (*decode)(float *values, const char *block);
} trp_encoding;

extern const trp_encoding trp_q8_0, trp_f8_e4m3fnuz, trp_f8_e5m2fnuz;

typedef struct {
    trp_tensor tensor;            /* data points to the first element, or is NULL */
    bool strided;                 /* not contiguous, or encoded; only for 1 or 2 dimensions */
    size_t row_step, col_step;    /* if strided: bytes between rows, and elements or blocks */
    const trp_encoding *encoding; /* or NULL */
    const char *unreadable;       /* NULL, or why not, such as "of type Q4_K" */
    int64_t row, col;             /* a chunk's offsets in the global matrix */
    /* [ndim] or NULL: the chunk's offsets, if its file gives them; other files may then have chunks
     * of this name. */
    const int64_t *offsets;
} trp_stored;

/* A tensor of one or more dimensions counts as a matrix whose columns are its last dimension. */
static inline int64_t trp_tensor_cols(const trp_tensor *tensor)
{
    return tensor->shape[tensor->ndim - 1];
}

/* -1 if the tensor would have over 2^53 elements. */
int64_t trp_tensor_rows(const trp_tensor *tensor);

/* Appends to chunks the blocks of whole, taken as a matrix, that a chunk at these offsets covers:
 * one for a vector or a matrix, and none for an empty chunk. False if a chunk of more dimensions
 * lies outside the whole tensor; trp_matrix_open checks the others. */
TRP_CHECKED bool trp_stored_add_blocks(trp_stored chunk, const int64_t *offsets,
                                       const trp_tensor *whole, trp_buf *chunks);

const char *trp_stored_type(const trp_stored *stored);

/* The last entry with this name in a list of trp_stored; all zeros if there is none. */
trp_stored trp_stored_find(const trp_buf *list, const char *name);

/* Whether two readable matrices have the same type and shape, and the same bytes in up to 64 evenly
 * spaced rows. The sample tells replicas from shards without reading either whole. */
bool trp_stored_are_replicas(const trp_stored *a, const trp_stored *b);

/* Writes rows first to end - 1 of a strided tensor, row-major. A vector is one row. Uses the
 * thread pool. */
void trp_stored_gather(const trp_stored *stored, int64_t first, int64_t end, void *to);

/* Contiguous rows of a matrix, from first on. A strided matrix gives as many as fit in a few
 * megabytes of scratch, and at least one; any other gives all up to end, without a copy. */
trp_tensor trp_stored_rows(const trp_stored *stored, int64_t first, int64_t end, trp_buf *scratch);
