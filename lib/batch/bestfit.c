#include "batch/bestfit.h"

#include "base/heap.h"

enum { DIGIT_BITS = 16, DIGIT_MASK = (1 << DIGIT_BITS) - 1 };

/* A stable counting sort of item indexes, by one digit of their sizes. order lists the items to
 * sort; NULL stands for all. Items of size 0 are left out, and *count is lowered to match. */
static uint32_t *sort_by_digit(const uint32_t *sizes, const uint32_t *order, size_t *count,
                               int shift, uint32_t largest, trp_arena *arena)
{
    size_t digits = TRP_MIN(largest >> shift, DIGIT_MASK) + 1;
    uint32_t *end = trp_arena_zeroed(arena, digits, sizeof *end);
    for (size_t i = 0; i < *count; i++) {
        uint32_t size = sizes[order ? order[i] : i];
        end[size >> shift & DIGIT_MASK] += size != 0;
    }
    for (size_t digit = digits - 1; digit-- > 0;)
        end[digit] += end[digit + 1];
    size_t i = *count;
    *count = end[0];
    uint32_t *sorted = trp_arena_alloc(arena, *count, sizeof *sorted);
    while (i-- > 0) {
        uint32_t item = order ? order[i] : (uint32_t)i;
        if (sizes[item])
            sorted[--end[sizes[item] >> shift & DIGIT_MASK]] = item;
    }
    return sorted;
}

/* A radix sort. Every rank sorts every buffer, so qsort would be much of what a rank costs. */
uint32_t *trp_fit_sort(const uint32_t *sizes, size_t count, size_t *sorted, trp_arena *arena)
{
    uint32_t largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = TRP_MAX(largest, sizes[i]);
    *sorted = count;
    uint32_t *order = sort_by_digit(sizes, NULL, sorted, 0, largest, arena);
    return largest > DIGIT_MASK ? sort_by_digit(sizes, order, sorted, DIGIT_BITS, largest, arena)
                                : order;
}

/* A bin that has room. */
typedef struct {
    uint32_t room, items, number, last;
} bin;

static bool has_more_room(const void *x, const void *y, const void *context)
{
    (void)context;
    const bin *a = x, *b = y;
    return a->room != b->room ? a->room > b->room : a->number > b->number;
}

static void heap_push(trp_buf *bins, bin next)
{
    size_t at = TRP_LENGTH(*bins, bin);
    bin *heap = (bin *)trp_buf_push(bins, sizeof next) - at;
    for (; at && has_more_room(&next, &heap[(at - 1) / 2], NULL); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = next;
}

static bin stack_pop(trp_buf *bins)
{
    bins->size -= sizeof(bin);
    return TRP_ITEMS(*bins, bin)[TRP_LENGTH(*bins, bin)];
}

static bin heap_pop(trp_buf *bins)
{
    bin *heap = TRP_ITEMS(*bins, bin), top = heap[0], last = stack_pop(bins);
    trp_heap_sift_down(heap, TRP_LENGTH(*bins, bin), sizeof last, 0, &last, has_more_room, NULL);
    return top;
}

/* The bins that can take the item form a stack with the least room on top. The other bins have less
 * room than any on the stack, and wait in a heap, most room first, for a smaller item. */
static void fit_sums(trp_fit_bins *bins, const uint32_t *sizes, const uint32_t *order, size_t count,
                     trp_fit_limits limits)
{
    trp_buf stack = {0}, heap = {0};
    for (size_t i = 0; i < count;) {
        uint32_t size = sizes[order[i]];
        while (heap.size && TRP_ITEMS(heap, bin)->room >= size)
            *(bin *)trp_buf_push(&stack, sizeof(bin)) = heap_pop(&heap);
        bin chosen = stack.size ? stack_pop(&stack)
                                : (bin){.room = (uint32_t)limits.capacity,
                                        .number = (uint32_t)TRP_LENGTH(bins->first, uint32_t),
                                        .last = TRP_NO_ITEM};
        /* The bin stays the best fit for items of this size. */
        do {
            trp_fit_append(bins, &chosen.last, order[i++]);
            chosen.room -= size;
        } while (++chosen.items < limits.max_items && chosen.room >= size && i < count &&
                 sizes[order[i]] == size);
        if (chosen.items < limits.max_items && chosen.room)
            heap_push(&heap, chosen);
    }
    trp_buf_free(&stack);
    trp_buf_free(&heap);
}

/* Rows cost the width of the longest, so neighbours in length are the best fit. */
static void fit_rows(trp_fit_bins *bins, const uint32_t *sizes, const uint32_t *order, size_t count,
                     trp_fit_limits limits)
{
    for (size_t i = 0; i < count;) {
        uint32_t last = TRP_NO_ITEM;
        for (int64_t rows = trp_fit_rows(limits, sizes[order[i]]); rows && i < count; rows--)
            trp_fit_append(bins, &last, order[i++]);
    }
}

/* An item's size is read only before the item is placed, so its link can take that place. */
trp_fit_bins trp_best_fit(uint32_t *sizes, size_t count, trp_fit_limits limits, trp_arena *arena)
{
    trp_fit_bins bins = {.next = sizes};
    const uint32_t *order = trp_fit_sort(sizes, count, &count, arena);
    (limits.row_multiple ? fit_rows : fit_sums)(&bins, sizes, order, count, limits);
    return bins;
}
