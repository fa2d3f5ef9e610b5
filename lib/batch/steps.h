/* Makes steps of the packer's batches, and picks those of one data-parallel rank. */
#pragma once

#include "batch/options.h"
#include "batch/piece.h"
#include "batch/token_counts.h"

/* A batch that waits for its step. */
typedef struct {
    size_t first, count; /* among the queue's pieces, unless it has been evicted */
    trp_spill_range spilled;
    int64_t tokens;
    int64_t draws; /* how many numbers --rng torch draws for it */
    double cost;
    uint64_t hash;     /* of its pieces */
    bool opens_period; /* the first of a phase or an epoch, which --balance steps keeps apart */
    trp_position end;  /* the position after it */
} trp_queued_batch;

/* The hash of a position, once a batch has been added to those that it covers. */
uint64_t trp_hash_after(uint64_t hash, const trp_queued_batch *batch);

/* The batches that wait, in the order in which they were made. */
typedef struct {
    const trp_queued_batch *at;
    size_t count;
    const trp_piece *pieces, *pieces_end; /* all that are known, in order */
    size_t complete;                      /* only so many batches may leave yet */
    bool last;                            /* no more will come */
    int64_t feed_end;                     /* if so, and they are of a blend: its tokens; else 0 */
} trp_waiting;

typedef struct {
    const trp_pack_options *options;
    trp_token_counts *counts;
    bool in_blend;
    int64_t step;          /* of the last that was made */
    trp_position position; /* after the last batch that has left */
    trp_buf plans;         /* trp_batch_plan: this rank's, for the caller to take */

    /* Private. */
    trp_position resume;
    bool resuming;
    int64_t draws;
    size_t scanned; /* the batches in the buffer of --balance steps */
    int64_t scanned_tokens;
    bool cut_short; /* the end of the input has ended that buffer */
    trp_arena scratch;
} trp_steps;

/* Makes all steps that it can, and sets *taken to the number of batches that have left. */
TRP_CHECKED int trp_steps_make(trp_steps *steps, trp_waiting batches, size_t *taken,
                               trp_error *err);

/* Whether this rank may yet get batch number index, of the count batches that wait for a step. */
bool trp_steps_may_need(const trp_steps *steps, size_t index, size_t count);

/* Leaves out the batches up to a position, whose step has this number. Its restart point must be
 * that of the first batch. */
void trp_steps_resume(trp_steps *steps, trp_position position, int64_t step);
void trp_steps_free(trp_steps *steps);
