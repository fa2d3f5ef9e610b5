/* val-eval's reports for people: on the dashboard, and summed up on a terminal. */
#pragma once

#include "eval/accumulator.h"
#include "run/dashboard.h"

/* Takes a finished accumulator, and a board that was opened without panels. */
TRP_CHECKED int trp_eval_dashboard_add(trp_dashboard *board, const trp_accumulator *acc,
                                       trp_error *err);

/* Gives a notice for each of the first values of --by and the first datasets, if progress is shown.
 */
void trp_eval_summarize(const trp_accumulator *acc);
