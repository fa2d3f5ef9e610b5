/* The head of a model: from the last hidden states to the scores of the micro-batch. */
#pragma once

#include "model/pass.h"

/* What the head adds to. Each list is in host memory, with an item for each score of the batch. */
typedef struct {
    trp_score *model;
    trp_score *reference, *differences; /* only with a reference; see add_differences */
} trp_head_sums;

/* Adds the logits of this rank's rows and its ids below vocab_size. reference is NULL, or a second
 * model's pass over the same batch, with the same backend and vocabulary shard. Ends the passes. */
TRP_CHECKED int trp_head_score(trp_pass *pass, trp_pass *reference, int64_t vocab_size,
                               trp_head_sums sums);

/* Gives batch->take_logits the logits of all scores. A collective of tp and cp. */
TRP_CHECKED int trp_head_logits(trp_pass *pass, int64_t vocab_size);
