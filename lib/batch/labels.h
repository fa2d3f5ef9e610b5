/* The labels of a batch, and their loss_weights. */
#pragma once

#include "batch/layout.h"

/* Sets an *objective of TRP_UNSET to meta.objective, if there is one. */
TRP_CHECKED int trp_objective_read(const trp_meta *meta, int *objective, trp_error *err);

/* Tells whether the batch's labels are causal and still to be shifted. Without an objective, a
 * batch that has labels and no shift_labels is a usage error. */
TRP_CHECKED int trp_labels_need_shift(const trp_record *batch, int objective, bool *needed,
                                      trp_error *err);

/* shift_labels for these labels: each moves one position back within its sequence. */
trp_tensor trp_labels_shift(const trp_tensor *labels, const trp_layout *layout, trp_arena *arena);

/* The same move for loss_weights, which keep their name; the last of each sequence becomes 0. */
trp_tensor trp_weights_shift(const trp_tensor *weights, const trp_layout *layout, trp_arena *arena);

/* The batch's loss_weights, if they are numbers in the shape of trp_batch_labels; else NULL. */
trp_tensor *trp_batch_weights(const trp_record *batch);

/* The shift_labels of a batch, else its labels, else NULL. */
const trp_tensor *trp_batch_labels(const trp_record *batch);

/* How many of trp_batch_labels are not -100. */
int64_t trp_batch_loss_tokens(const trp_record *batch);

/* How many elements of an integer tensor differ from value. */
int64_t trp_count_other_than(const trp_tensor *tensor, int64_t value);
