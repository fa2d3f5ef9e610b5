/* A matrix as the chunks that it is saved in, so that it need never be put together. */
#pragma once

#include "checkpoint/checkpoint.h"

/* The chunks form bands, from the top down. Those of a band have the same rows, and run from the
 * left to the right edge. An empty matrix has none. */
typedef struct {
    int64_t rows, cols;
    const char *type; /* static */
    trp_buf chunks;   /* of trp_stored; they borrow from the checkpoint or the tensor */
} trp_matrix;

/* tensor is 2-D, and points into checkpoint->weights; or checkpoint is NULL and tensor has data.
 * Fails if it cannot be read, or its chunks do not make it up. Free the matrix even then. */
TRP_CHECKED int trp_matrix_open(trp_matrix *matrix, trp_checkpoint *checkpoint,
                                const trp_tensor *tensor, trp_error *err);
void trp_matrix_free(trp_matrix *matrix);
