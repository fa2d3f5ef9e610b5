/* This rank's batches that wait for the model. They are run in micro-batches, and their scores go
 * to the accumulator, batch by batch. model_eval.c fills the queue. */
#pragma once

#include "eval/accumulator.h"
#include "eval/load_model.h"
#include "eval/sequences.h"

typedef struct {
    trp_batch_tag tag;
    size_t score_count;
} trp_queued_batch;

typedef struct {
    trp_sequences sequences;
    trp_buf batches;      /* trp_queued_batch; their scores are those of the sequences, in order */
    trp_arena tags_arena; /* for what the tags point to; reset when the queue has run */

    /* For the time left. */
    double share_read;    /* of the input; unknown unless between 0 and 1 */
    int64_t tokens_ahead; /* of all ranks: what the input read so far has yet to queue */

    /* Private. */
    const trp_loaded_model *loaded;
    const trp_model *reference;
    const trp_model_spec *spec;
    trp_accumulator *acc;
    int64_t tokens_run;
    trp_buf scores;         /* trp_score; held until all those of their batch have arrived */
    trp_router_sums router; /* of the batches in the queue, which are then of one dataset */
} trp_batch_queue;

/* Borrows all four. reference may be NULL; spec is the model's, with the limits of both. */
trp_batch_queue trp_batch_queue_new(const trp_loaded_model *model, const trp_model *reference,
                                    const trp_model_spec *spec, trp_accumulator *acc);
void trp_batch_queue_free(trp_batch_queue *queue);

/* All ranks call this before every batch. Runs the queue if it is full, or if a batch of this
 * dataset cannot join it. */
TRP_CHECKED int trp_batch_queue_make_room(trp_batch_queue *queue, size_t dataset, trp_error *err);
/* A collective of all ranks: runs the queue, and has the accumulator gather. */
TRP_CHECKED int trp_batch_queue_run(trp_batch_queue *queue, trp_error *err);
