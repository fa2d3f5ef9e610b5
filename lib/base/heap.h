/* Binary heaps in arrays of any item type. The root, at index 0, is the item that comes first. */
#pragma once

#include <stdbool.h>
#include <string.h>

/* Whether item a comes before item b. */
typedef bool trp_heap_order(const void *a, const void *b, const void *context);

/* Replaces the item at index at with *item, and moves that down to its place among the count items.
 * item must not point at one of them. Always inlined, so that before is too. */
__attribute__((always_inline)) static inline void
trp_heap_sift_down(void *heap, size_t count, size_t item_size, size_t at, const void *item,
                   trp_heap_order *before, const void *context)
{
    char *items = heap;
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count &&
                 before(items + (child + 1) * item_size, items + child * item_size, context);
        if (!before(items + child * item_size, item, context))
            break;
        memcpy(items + at * item_size, items + child * item_size, item_size);
    }
    memcpy(items + at * item_size, item, item_size);
}
