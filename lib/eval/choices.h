/* Multiple choice: follows the documents of groups, in order, and marks each group as lm-eval does
 * for acc and acc_norm. */
#pragma once

#include "eval/job.h"
#include "metric/sums.h"
#include "record/groups.h"

/* A zeroed struct has seen no document. */
typedef struct {
    trp_group_tracker tracker;
    trp_buf fields; /* of the open group's first document, with a NUL */
    size_t dataset;
    int64_t count, answer;
    bool has_lengths;
    struct trp_best_choice {
        int64_t choice;
        double score;
    } best, best_norm;
    trp_arena scratch;
} trp_choices;

/* Whether the next document, which has these fields or NULL, belongs to the open group. Call this
 * once for each document; then, if it does not, trp_choices_end; then trp_choices_add. */
bool trp_choices_continue(trp_choices *choices, size_t dataset, const char *fields);

/* Takes a choice, with the sum of its losses. */
TRP_CHECKED int trp_choices_add(trp_choices *choices, size_t dataset, const char *fields,
                                const trp_eval_job *job, double loss_sum, trp_error *err);

/* Ends the open group, and gives its sums; zeros if there is none. Its dataset and fields stay
 * until the next trp_choices_add. */
TRP_CHECKED int trp_choices_end(trp_choices *choices, trp_choice_sums *sums, trp_error *err);

void trp_choices_free(trp_choices *choices);
