/* The loss and the prediction at each scored position of a batch, from its logits, which may come
 * in slices of the vocabulary. */
#pragma once

#include "backend/backend.h"
#include "record/record.h"

typedef struct {
    trp_score *at; /* in an arena, by cell */
    size_t count;
    int64_t vocab_size; /* the columns added so far */
} trp_scores;

/* Finds the scored positions of a record from its shift_labels, or its labels and its objective,
 * which may be TRP_UNSET. */
TRP_CHECKED int trp_scores_begin(trp_scores *scores, const trp_record *batch, int objective,
                                 trp_arena *arena, trp_error *err);

/* The first n columns of logits [cells, V] are the next slice of the vocabulary. Adds this rank's
 * share of that slice, columns first to end - 1: on the GPU if it can, else on the thread pool. */
TRP_CHECKED int trp_scores_add(trp_scores *scores, const trp_tensor *logits, int64_t n,
                               int64_t first, int64_t end, const trp_gpu *gpu, trp_error *err);

/* Checks, after the last slice, that each target was in the vocabulary. */
TRP_CHECKED int trp_scores_check(const trp_scores *scores, trp_error *err);
/* Checks that one label, which is not -100, is in the vocabulary. */
TRP_CHECKED int trp_check_label(int64_t label, int64_t position, int64_t vocab_size,
                                trp_error *err);
