#include "batch/bestfit.h"

#include <stdbool.h>

/* Items only get smaller, so a bin that could take one can take the next, until it is used. Such
 * bins form a stack with the least room on top. The others have less room than any of those, and
 * wait in a heap, most room first, for the items to get small enough. */

typedef struct {
    int64_t room, items;
    size_t number;
} bin;

static bool before(const bin *a, const bin *b)
{
    return a->room != b->room ? a->room > b->room : a->number > b->number;
}

static void heap_push(bin *heap, size_t *count, bin next)
{
    size_t at = (*count)++;
    for (; at && before(&next, &heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = next;
}

static bin heap_pop(bin *heap, size_t *count)
{
    bin top = heap[0], last = heap[--*count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < *count; at = child) {
        child += child + 1 < *count && before(&heap[child + 1], &heap[child]);
        if (!before(&heap[child], &last))
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return top;
}

size_t trp_best_fit(const int64_t *sizes, size_t count, int64_t capacity, int64_t most,
                    size_t *bin_of, trp_arena *arena)
{
    bin *stack = trp_arena_alloc(arena, count, sizeof *stack);
    bin *heap = trp_arena_alloc(arena, count, sizeof *heap);
    size_t stacked = 0, waiting = 0, opened = 0;
    for (size_t i = 0; i < count; i++) {
        while (waiting && heap[0].room >= sizes[i])
            stack[stacked++] = heap_pop(heap, &waiting);
        bin chosen = stacked ? stack[--stacked] : (bin){capacity, 0, opened++};
        bin_of[i] = chosen.number;
        chosen.room -= sizes[i];
        if (++chosen.items < most && chosen.room)
            heap_push(heap, &waiting, chosen);
    }
    return opened;
}
