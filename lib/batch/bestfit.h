/* Bin packing for the best-fit strategy, which pack-collate(1) defines. A buffer of tiny documents
 * has tens of millions of items, so sizes and indexes have 32 bits. An item of size 0 is left out.
 */
#pragma once

#include "base/memory.h"
#include "base/util.h"

/* Ends a list of items. Every index is smaller. */
#define TRP_NO_ITEM UINT32_MAX

typedef struct {
    int64_t capacity, max_items;
    /* 0 if a bin costs the sum of its sizes. Otherwise its items are padded rows, each as wide as
     * the largest, rounded up to this multiple, which divides the capacity. */
    int64_t row_multiple;
} trp_fit_limits;

/* The bins in the order in which they open, each a linked list of its items in the order in which
 * they were placed. The caller must free the member first. */
typedef struct {
    trp_buf first;  /* uint32_t, by bin */
    uint32_t *next; /* by item */
} trp_fit_bins;

/* Puts the item in the bin whose last item is *last, or in a new bin if that is TRP_NO_ITEM. */
static inline void trp_fit_append(trp_fit_bins *bins, uint32_t *last, uint32_t item)
{
    if (*last == TRP_NO_ITEM)
        trp_buf_add(&bins->first, &item, sizeof item);
    else
        bins->next[*last] = item;
    bins->next[item] = TRP_NO_ITEM;
    *last = item;
}

/* How many items a bin takes if all have this size. */
static inline int64_t trp_fit_rows(trp_fit_limits limits, int64_t size)
{
    int64_t width = trp_round_up(size, TRP_MAX(limits.row_multiple, 1));
    return TRP_MIN(limits.capacity / width, limits.max_items);
}

/* The items' indexes by falling size; equal sizes keep their order. *sorted gets their count. */
uint32_t *trp_fit_sort(const uint32_t *sizes, size_t count, size_t *sorted, trp_arena *arena);

/* Best fit decreasing, in O(n log n), of sizes up to the capacity. Overwrites sizes, whose memory
 * becomes the result's next. */
trp_fit_bins trp_best_fit(uint32_t *sizes, size_t count, trp_fit_limits limits, trp_arena *arena);
