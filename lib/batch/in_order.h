/* Grouping in input order: the strategies greedy and fill, and the fixed layout. */
#pragma once

#include "base/hash_map.h"
#include "batch/occupancy.h"
#include "batch/queue.h"

/* A zeroed struct has an empty open batch. The open batch is the queue's ungrouped pieces. */
typedef struct {
    trp_occupancy open;
    int64_t cuts, labelled_cuts; /* made to fill a batch or row */

    /* For keeping copies apart. The keys of both maps are fingerprints of pieces. */
    trp_hash_map held_from; /* 1 + the first position of the piece that the open batch holds */
    trp_hash_map deferred_copies; /* how many copies of the piece are deferred */
    bool retry_deferred;          /* a batch has closed since the deferred pieces were tried */
} trp_in_order;

/* Takes each document's pieces in order, and a group's all at once; uses them up. May emit batches,
 * so that few wait in the queue. */
TRP_CHECKED int trp_in_order_add(trp_in_order *grouper, trp_queue *queue, trp_piece *piece,
                                 trp_error *err);

/* Closes the open batch, and as many more as the deferred pieces need. */
void trp_in_order_flush(trp_in_order *grouper, trp_queue *queue, bool drop_short);
void trp_in_order_free(trp_in_order *grouper);
