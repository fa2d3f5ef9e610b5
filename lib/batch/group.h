/* The strategies that group pieces into batches. */
#pragma once

#include "batch/queue.h"

/* Set the queue and the budget; the rest starts as zeros. */
typedef struct {
    trp_queue queue;
    int64_t budget;
    int64_t rows, cells, width; /* of the open batch; under best-fit, cells of the buffer */
    int64_t buffers;
    int64_t fill_cuts, labelled_cuts;
    trp_arena scratch;
} trp_grouper;

/* The most cells that a batch may have. */
int64_t trp_pack_budget(const trp_pack_options *options);

/* May hand on batches, to keep few of them waiting. */
TRP_CHECKED int trp_grouper_add(trp_grouper *grouper, trp_piece piece, trp_error *err);

/* Makes batches of all pieces so far. At the end of the input, --drop-last applies. */
void trp_grouper_flush(trp_grouper *grouper, bool at_end);
