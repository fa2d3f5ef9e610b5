/* The options of pack-collate(1), and the limits of a batch that follow from them. */
#pragma once

#include "batch/layout.h"
#include "record/vocab.h"

typedef enum { TRP_THD, TRP_PADDED, TRP_FIXED } trp_layout_kind;
typedef enum { TRP_GREEDY, TRP_FILL, TRP_BEST_FIT } trp_strategy;
typedef enum { TRP_SPLIT, TRP_TRUNCATE, TRP_DROP, TRP_REFUSE, TRP_CROP } trp_overlong;
typedef enum { TRP_UNBALANCED, TRP_BALANCE_RANKS, TRP_BALANCE_STEPS } trp_balance;
typedef enum { TRP_COUNTER, TRP_TORCH } trp_rng;

/* The flags of pack-collate(1). */
typedef struct {
    int layout, strategy, overlong, objective, rng, balance;
    int64_t max_tokens, batch_size, max_length, stride, buffer_tokens;
    int64_t pad_to_multiple_of, pad_sequences_to;
    int64_t seed, rng_pad;
    double mlm_probability, mask_replace_prob, random_replace_prob;
    int64_t dp_size, dp_rank, batches_per_step, skip_steps, balance_length;
    int int32; /* ids leave as I32, not I64 */
    bool drop_last, shift_labels, attention_mask, seq_idx, doc_ids, no_position_ids;
    bool allow_copies, label_next_row;
    trp_vocab vocab; /* unset values come from the documents' meta */
    trp_strings keep;
} trp_pack_options;

/* What the width of every batch is a multiple of. */
static inline int64_t trp_pack_multiple(const trp_pack_options *o)
{
    return trp_lcm(o->pad_to_multiple_of, o->pad_sequences_to);
}

/* Whether a sequence may run on from batch to batch, and so be longer than the budget. */
static inline bool trp_pack_spans_batches(const trp_pack_options *o)
{
    return o->strategy == TRP_FILL && o->layout != TRP_FIXED;
}

static inline int64_t trp_pack_max_rows(const trp_pack_options *o)
{
    return o->batch_size == TRP_UNSET ? TRP_MAX_BATCH : o->batch_size;
}

/* The batches of all ranks in one step. */
static inline int64_t trp_pack_step_size(const trp_pack_options *o)
{
    return o->dp_size * o->batches_per_step;
}

/* A hash of the options that decide which tokens each batch holds, and how they are masked. */
uint64_t trp_pack_hash(const trp_pack_options *options);

/* The most tokens that a batch may have, padding included. */
int64_t trp_pack_budget(const trp_pack_options *options);

trp_pack_options trp_pack_defaults(void);
/* Checks the options and rounds --max-tokens down. Call it before any other use of the options. */
TRP_CHECKED int trp_pack_validate(trp_pack_options *options, trp_error *err);
