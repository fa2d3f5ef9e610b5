/* The pieces and batches that are planned and still needed, in order. Batches leave in steps. */
#pragma once

#include "batch/steps.h"

/* How many short batches the last pieces may need, as one of them may be a copy of another. More
 * short batches mean that the corpus is too small for the batch size. */
enum { TRP_MAX_LEFTOVER_BATCHES = 2 };

typedef struct {
    const trp_pack_options *options;
    int64_t budget;     /* trp_pack_budget(options) */
    trp_buf pieces;     /* trp_piece: the pieces of the batches, then the ungrouped ones */
    size_t grouped;     /* how many of the pieces are in batches */
    trp_buf deferred;   /* trp_piece: pieces whose tokens the open batch holds already */
    trp_buf open_group; /* trp_piece: those of a group of documents whose end has not come */
    trp_token_counts counts;
    int64_t dropped_at_end; /* tokens, by --drop-last */
    bool reordered;         /* the order is no longer that of --allow-copies */

    /* Set by the packer, for the positions. */
    bool seekable;                 /* the input can be entered at a restart point */
    trp_restart_point cursor;      /* at the piece that is being added */
    int64_t phase, previous_phase; /* of that piece's document, and of the document before */
    int64_t period_start; /* the first doc_index of a phase or epoch that no batch has yet, or 0 */
    uint64_t samples[64]; /* hashes of the first ids of the documents at places 2^k - 1 */

    /* How many leading pieces of each list outlast their record. Reordering must lower these. */
    size_t retained, deferred_retained, open_group_retained;
    const void *oldest_borrowed; /* input_ids of the first borrowed record in use, or NULL */

    /* Private. */
    trp_plan_receiver receiver;
    bool lent;       /* the store holds the tokens of pieces that best fit has taken */
    size_t evicted;  /* how many of the first batches have left memory */
    size_t measured; /* how many of the first batches are evicted or in held_bytes */
    int64_t held_bytes;
    size_t spill_end;      /* the bytes of the receiver's file that are in use */
    trp_buf batches;       /* trp_queued_batch */
    trp_position position; /* after the last batch */
    trp_steps steps;
    bool dropped; /* a dropped piece still lies after the last, for --label-next-row */
    int64_t batch_count, oldest_doc_index;
    trp_arena store;
} trp_queue;

/* options is borrowed. The queue must not move afterwards. */
void trp_queue_init(trp_queue *queue, const trp_pack_options *options, trp_plan_receiver receiver);

/* Goes on after a step that ended at this position. The input must begin at its restart point. */
void trp_queue_resume(trp_queue *queue, trp_position position, int64_t step);

/* Call where no piece waits for a batch, so many tokens into the piece that is being added. */
void trp_queue_allow_restart(trp_queue *queue, int64_t tokens, int64_t buffer_number);

/* The index into samples for the document at this place of the input, or -1 if it has none. */
static inline int trp_queue_sample_of(int64_t doc_index)
{
    return doc_index & (doc_index + 1) ? -1 : __builtin_ctzll((uint64_t)doc_index + 1);
}

static inline size_t trp_queue_ungrouped(const trp_queue *queue)
{
    return TRP_LENGTH(queue->pieces, trp_piece) - queue->grouped;
}

/* Whether any piece is ungrouped or lent. */
static inline bool trp_queue_has_unbatched(const trp_queue *queue)
{
    return queue->lent || trp_queue_ungrouped(queue);
}

static inline void trp_queue_push(trp_queue *queue, const trp_piece *piece)
{
    *(trp_piece *)trp_buf_push(&queue->pieces, sizeof *piece) = *piece;
}

/* How many batches have been made, for all ranks. */
static inline int64_t trp_queue_batches(const trp_queue *queue)
{
    return queue->batch_count;
}

/* Makes a batch of the first count ungrouped pieces. */
void trp_queue_group(trp_queue *queue, size_t count);
void trp_queue_drop_ungrouped(trp_queue *queue);

/* Removes the first count ungrouped pieces. The tokens of those that were retained stay in place,
 * until the loan ends with the pieces pushed again. */
void trp_queue_lend(trp_queue *queue, size_t count);
void trp_queue_end_loan(trp_queue *queue);

/* Call wherever keeping copies apart changes the order. Warns within the steps of --skip-steps. */
void trp_queue_mark_reordered(trp_queue *queue);
/* Call as soon as a batch is left short to keep copies apart: a trainer may never reach the end. */
void trp_warn_of_short_batches(void);

/* Emits this rank's batches of the steps that are complete, and forgets those steps. If the
 * batches that still wait take much memory, it spills those that the rank may need. */
TRP_CHECKED int trp_queue_emit(trp_queue *queue, trp_error *err);
/* Like trp_queue_emit, at the end of the input, where the last step is completed or dropped. */
TRP_CHECKED int trp_queue_finish(trp_queue *queue, trp_error *err);

/* Makes all pieces outlast their record, by copying the tokens that are not borrowed. */
void trp_queue_retain(trp_queue *queue);
void trp_queue_free(trp_queue *queue);
