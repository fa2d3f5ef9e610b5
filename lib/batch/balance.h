/* Evens out the work of data-parallel ranks. A batch's cost is the sum of its sequences' costs. */
#pragma once

#include "batch/options.h"
#include "batch/piece.h"

/* L + L^2 / --balance-length for each sequence of L tokens. */
double trp_batch_cost(const trp_pack_options *options, const trp_piece *pieces, size_t count);

/* Assigns the count batches of a step to the ranks, as many to each: the costliest first, and each
 * to the rank with the least cost so far. Sets rank_of[i] for the batch of costs[i]. */
void trp_balance_ranks(const double *costs, size_t count, size_t ranks, size_t *rank_of,
                       trp_arena *arena);

/* Puts batches of like cost into one step, and shuffles the steps. order gets the batches' indexes,
 * step after step, and rising within each. */
void trp_balance_steps(const double *costs, size_t steps, size_t step_size, uint64_t seed,
                       size_t *order, trp_arena *arena);
