/* The sums behind a validation report. The sums of any parts of a dataset add up to the dataset's.
 */
#pragma once

#include "metric/score.h"
#include "metric/spread.h"

/* The size of the scored text, for bits_per_byte. */
typedef struct {
    int64_t bytes;      /* TRP_UNSET once the size of any part is unknown */
    int64_t loose_ends; /* not 0 while pieces of a split document are missing; see val-eval(1) */
} trp_text_size;

void trp_text_size_add(trp_text_size *text, trp_text_size more);

/* Of multiple choice: the groups, and those whose best choice is the right one. */
typedef struct {
    int64_t groups, correct;
    int64_t correct_norm; /* TRP_UNSET once the length of any choice is unknown */
} trp_choice_sums;

/* Against a reference model, over the tokens whose loss is finite. */
typedef struct {
    double kl_sum, loss_diff_sum, loss_diff_scatter;
    int64_t top1_agreed;
} trp_reference_sums;

/* Over the tokens whose loss is finite. A token without loss_weights weighs 1. */
typedef struct {
    bool any; /* some token has loss_weights */
    double weight_sum, loss_sum;
} trp_weighted_sums;

/* A zeroed struct is the sums of nothing. */
typedef struct {
    int64_t tokens, correct, nonfinite; /* tokens includes the nonfinite ones */
    double loss_sum, loss_scatter;      /* the scatter is the sum of (loss - mean)^2 */
    int64_t batches, scored_batches;
    double batch_mean_sum;
    trp_text_size text;
    trp_choice_sums choices;
    trp_reference_sums reference;
    trp_weighted_sums weighted;
} trp_loss_sums;

/* The sums of one batch. */
trp_loss_sums trp_loss_sums_of(const trp_score *scores, size_t count, trp_text_size text);
void trp_loss_sums_add(trp_loss_sums *sums, const trp_loss_sums *more);

/* Each is NaN where it is undefined. */
typedef struct {
    double loss, perplexity, acc, batch_mean_loss, loss_stderr, bits_per_byte, weighted_loss;
    double choice_acc, choice_acc_stderr, choice_acc_norm, choice_acc_norm_stderr;
    double reference_loss, loss_diff, loss_diff_stderr, kl, top1_agreement;
} trp_loss_metrics;

trp_loss_metrics trp_loss_metrics_of(const trp_loss_sums *sums);
