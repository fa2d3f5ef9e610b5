/* PyTorch files, one for each tensor-parallel rank, that have the same tensor names. */
#pragma once

#include "checkpoint/readers.h"

/* The file of rank 1 is folder/prefix + "01" + suffix. */
typedef struct {
    const char *folder, *prefix, *suffix;
    int64_t count;
} trp_mp_ranks;

/* Sets count from the highest rank in the folder, so that a missing one is noticed. saved is the
 * number of ranks that the checkpoint records, or TRP_UNSET; another count is an error. */
TRP_CHECKED int trp_mp_ranks_count(trp_mp_ranks *ranks, int64_t saved, trp_arena *arena,
                                   trp_error *err);

/* As a trp_chunk_finder: concatenates the ranks' shards of the matrix along dimension 0.
 * Those of a vector become matrices of one row. */
TRP_CHECKED int trp_mp_ranks_stack(trp_checkpoint *checkpoint, const trp_mp_ranks *ranks,
                                   trp_tensor *matrix, trp_buf *chunks, trp_error *err);
