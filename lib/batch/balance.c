#include "batch/balance.h"

#include <stdlib.h>

#include "base/heap.h"
#include "base/random.h"

double trp_batch_cost(const trp_pack_options *o, const trp_piece *pieces, size_t count)
{
    int64_t tokens = 0, squares = 0; /* a batch has under 2^31 tokens */
    for (size_t i = 0; i < count; i++) {
        tokens += pieces[i].length;
        squares += (int64_t)pieces[i].length * pieces[i].length;
    }
    if (o->layout == TRP_FIXED) {
        int64_t rest = tokens % o->max_length;
        squares = (tokens - rest) * o->max_length + rest * rest;
    }
    return (double)tokens + (double)squares / (double)o->balance_length;
}

static int costliest_first(const void *a, const void *b, void *context)
{
    const double *costs = context;
    size_t x = *(const size_t *)a, y = *(const size_t *)b;
    return costs[x] != costs[y] ? TRP_ORDER(costs[y], costs[x]) : TRP_ORDER(x, y);
}

static size_t *sorted_by_cost(const double *costs, size_t count, trp_arena *arena)
{
    size_t *order = trp_arena_alloc(arena, count, sizeof *order);
    for (size_t i = 0; i < count; i++)
        order[i] = i;
    qsort_r(order, count, sizeof *order, costliest_first, (void *)costs);
    return order;
}

typedef struct {
    double cost;
    size_t rank, batches;
} rank_load;

static bool is_lighter(const void *x, const void *y, const void *context)
{
    (void)context;
    const rank_load *a = x, *b = y;
    return a->cost != b->cost ? a->cost < b->cost : a->rank < b->rank;
}

void trp_balance_ranks(const double *costs, size_t count, size_t ranks, size_t *rank_of,
                       trp_arena *arena)
{
    const size_t *order = sorted_by_cost(costs, count, arena);
    rank_load *heap = trp_arena_alloc(arena, ranks, sizeof *heap); /* the ranks that have room */
    for (size_t r = 0; r < ranks; r++)
        heap[r] = (rank_load){.rank = r};
    for (size_t i = 0, size = ranks; i < count; i++) {
        rank_load moved = heap[0];
        rank_of[order[i]] = moved.rank;
        moved.cost += costs[order[i]];
        if (++moved.batches == count / ranks)
            moved = heap[--size];
        trp_heap_sift_down(heap, size, sizeof moved, 0, &moved, is_lighter, NULL);
    }
}

void trp_balance_steps(const double *costs, size_t steps, size_t step_size, uint64_t seed,
                       size_t *order, trp_arena *arena)
{
    size_t count = steps * step_size;
    size_t *sorted = sorted_by_cost(costs, count, arena);
    trp_shuffle(sorted, steps, step_size * sizeof *sorted, seed);
    size_t *step_of = trp_arena_alloc(arena, count, sizeof *step_of);
    size_t *filled = trp_arena_zeroed(arena, steps, sizeof *filled);
    for (size_t i = 0; i < count; i++)
        step_of[sorted[i]] = i / step_size;
    for (size_t b = 0; b < count; b++)
        order[step_of[b] * step_size + filled[step_of[b]]++] = b;
}
