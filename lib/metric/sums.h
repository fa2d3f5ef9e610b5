/* The sums behind a validation report. Those of any two parts of a dataset add up to the whole's.
 */
#pragma once

#include "metric/score.h"
#include "metric/spread.h"

/* Start with zeros. */
typedef struct {
    int64_t tokens, correct, nonfinite; /* tokens counts the nonfinite ones, which the rest omit */
    double loss_sum, loss_scatter;
    int64_t batches, scored_batches;
    double batch_mean_sum;
    int64_t bytes; /* of the scored text; TRP_UNSET once any part's is unknown */
} trp_loss_sums;

/* Of one batch. */
trp_loss_sums trp_loss_sums_of(const trp_score *scores, size_t count, int64_t bytes);
void trp_loss_sums_add(trp_loss_sums *sums, const trp_loss_sums *more);

/* Each is NaN where it is undefined. */
typedef struct {
    double loss, perplexity, acc, batch_mean_loss, loss_stderr, bits_per_byte;
} trp_loss_metrics;

trp_loss_metrics trp_loss_metrics_of(const trp_loss_sums *sums);
