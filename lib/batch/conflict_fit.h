/* Bin packing with conflicts: the copies of an item never share a bin. */
#pragma once

#include "batch/bestfit.h"

typedef struct {
    trp_fit_bins bins;
    size_t leading;  /* the first bins, which hold all of the carried items */
    size_t trailing; /* the last bins, for which only copies of their own items were left */
} trp_fit_result;

/* Fills one bin after another, in O(n log n). next_copy[i] is the index of the next copy of item i,
 * or 0 if none follows. The items before the index `carried` go in the first bins. */
trp_fit_result trp_conflict_fit(const uint32_t *sizes, size_t count, const uint32_t *next_copy,
                                size_t carried, trp_fit_limits limits, trp_arena *arena);
