/* The middle of the packer: splits, truncates, crops or drops documents, and hands their pieces to
 * the strategy, those of a group all at once. It keeps the queue's cursor at the current piece. */
#pragma once

#include "batch/fit_buffer.h"
#include "batch/in_order.h"

/* Zeroed but for its queue, it has seen no document. */
typedef struct {
    trp_queue *queue;
    trp_in_order in_order;     /* for greedy and fill */
    trp_fit_buffer fit_buffer; /* for best-fit */
    int64_t packed_before;     /* the tokens of the first pieces that a resumed run has packed */
    struct trp_open_group {    /* its pieces wait in the queue */
        bool open, dropped;
        int64_t tokens; /* of its documents */
        trp_occupancy size;
    } group;
    int64_t empty, split, truncated, dropped; /* documents */
    int64_t dropped_groups, dropped_group_tokens;
} trp_splitter;

/* Takes a document, for which the caller has set all of piece but length and last. One that is
 * in_group joins the open group. Returns -2 if the document itself is at fault. */
TRP_CHECKED int trp_splitter_add(trp_splitter *splitter, trp_piece *piece, int64_t length,
                                 trp_error *err);

/* Places the open group, if there is one, or drops all of it. Call this before any document that
 * does not continue that group, and at the end. */
TRP_CHECKED int trp_splitter_end_group(trp_splitter *splitter, trp_error *err);

/* Makes batches of all pieces so far, but for those of the open group. */
TRP_CHECKED int trp_splitter_flush(trp_splitter *splitter, bool drop_short, trp_error *err);

/* Tells what was split, cut or dropped. Call it after trp_queue_finish. */
void trp_splitter_report(const trp_splitter *splitter);
void trp_splitter_free(trp_splitter *splitter);
