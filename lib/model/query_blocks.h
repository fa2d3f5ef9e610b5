/* Which keys each query of a pass sees, as the query blocks and key ranges of the backend. */
#pragma once

#include "model/pass.h"

typedef struct {
    trp_query_block *at; /* by row, in host memory */
    int32_t count;
    int64_t *chunk_starts;            /* [chunks + 1]: the first block of each chunk of rows */
    const trp_query_block *on_device; /* NULL if the GPU is full */
} trp_query_blocks;

/* The blocks of all rows. Sets the call's key_ranges and first_keys. */
trp_query_blocks trp_query_blocks_list(const trp_pass *pass, trp_attention *call);

/* Narrows the blocks to the scored rows, numbered anew from 0. Lists those rows in kept, which has
 * room for all, and returns their number, at least 1.
 *
 * A block costs a GPU the same however few queries it has, so none is split. If positions_matter to
 * what a query sees, a block therefore also keeps the rows between its scored ones. */
int32_t trp_query_blocks_narrow(const trp_pass *pass, trp_query_blocks *blocks,
                                bool positions_matter, int32_t *kept);
