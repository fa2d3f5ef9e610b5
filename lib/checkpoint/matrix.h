/* A sharded matrix as its list of chunks, so that it need never be gathered in memory. */
#pragma once

#include "checkpoint/state.h"

/* The chunks tile the matrix in row-major order. The chunks of one block row cover the same rows,
 * and together all columns. An empty matrix has no chunks. */
typedef struct {
    int64_t rows, cols;
    const char *type; /* the name of the stored type; a static string */
    trp_buf chunks;   /* of trp_stored; they borrow from the checkpoint or the tensor */
} trp_matrix;

/* tensor is 2-D, and points into checkpoint->weights; or checkpoint is NULL and tensor has data.
 * A sharded tensor whose own file has no data for it may have any dimensions; see trp_tensor_rows.
 * Fails if a chunk is unreadable, or the chunks leave gaps. Free the matrix even then. */
TRP_CHECKED int trp_matrix_open(trp_matrix *matrix, trp_checkpoint *checkpoint,
                                const trp_tensor *tensor, trp_error *err);
/* Writes the whole matrix, row-major, in the dtype of its chunks. */
void trp_matrix_gather(const trp_matrix *matrix, void *to);
void trp_matrix_free(trp_matrix *matrix);
