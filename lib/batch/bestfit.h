/* Best-fit decreasing. */
#pragma once

#include <stdint.h>

#include "base/memory.h"

/* Puts items, which come longest first, each in the bin with the least room that will do; of equal
 * ones, the first opened. A bin holds at most capacity in all, and at most `most` items. Sets
 * bin_of[i], numbering the bins as they open, and returns their count. O(n log n). */
size_t trp_best_fit(const int64_t *sizes, size_t count, int64_t capacity, int64_t most,
                    size_t *bin_of, trp_arena *arena);
