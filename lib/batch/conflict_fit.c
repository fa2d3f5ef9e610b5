#include "batch/conflict_fit.h"

/* A hierarchical bitset: a bit of a higher level is set if its word one level down is not 0. */
enum { LEVELS = 6 };
typedef struct {
    uint64_t *words[LEVELS];
} bitset;

static bitset bitset_new(size_t limit, trp_arena *arena)
{
    bitset set;
    for (int level = 0; level < LEVELS; level++) {
        limit = limit / 64 + 2;
        set.words[level] = trp_arena_zeroed(arena, limit, sizeof(uint64_t));
    }
    return set;
}

static bool bitset_has(const bitset *set, size_t n)
{
    return set->words[0][n / 64] >> n % 64 & 1;
}

static void bitset_add(bitset *set, size_t n)
{
    for (int level = 0; level < LEVELS; level++, n /= 64)
        set->words[level][n / 64] |= (uint64_t)1 << n % 64;
}

static void bitset_remove(bitset *set, size_t n)
{
    for (int level = 0; level < LEVELS; level++, n /= 64)
        if (set->words[level][n / 64] &= ~((uint64_t)1 << n % 64))
            break;
}

/* The least member from n on, or SIZE_MAX. n is at most the limit. */
static size_t bitset_next(const bitset *set, size_t n)
{
    int level = 0;
    for (; !(set->words[level][n / 64] >> n % 64); n = n / 64 + 1)
        if (++level == LEVELS)
            return SIZE_MAX;
    n += (size_t)__builtin_ctzll(set->words[level][n / 64] >> n % 64);
    while (level--)
        n = n * 64 + (size_t)__builtin_ctzll(set->words[level][n]);
    return n;
}

typedef struct {
    trp_fit_limits limits;
    const uint32_t *sizes;
    size_t count; /* of the items that have a size */
    /* By falling size. Padded rows go by rising size instead: a copy that must wait then joins a
     * wider bin, and pads only its own row. */
    uint32_t *sorted;
    uint32_t *slot_of;     /* by item: its position in sorted */
    uint32_t *copies;      /* by item: the number of copies from this one on */
    uint32_t *by_copies;   /* the items with the most first */
    size_t first_unplaced; /* in by_copies */
    bool *is_placed;       /* by item */
    bitset available;      /* slots of unplaced items whose earlier copies are all in closed bins */
    int64_t largest, unplaced_size, unplaced_count;

    trp_fit_bins bins;
    uint32_t bin_last; /* these describe the open bin */
    int64_t bin_items, bin_sum, bin_width;
} fitter;

/* indexes is the length of the lists by item. */
static void sort_items(fitter *f, size_t indexes, trp_arena *arena)
{
    for (size_t i = 0; i < indexes; i++) {
        f->largest = TRP_MAX(f->largest, f->sizes[i]);
        f->unplaced_size += f->sizes[i];
    }
    uint32_t *keys = trp_arena_copy(arena, f->sizes, indexes * sizeof *keys);
    for (size_t i = 0; i < indexes && f->limits.row_multiple; i++)
        keys[i] = keys[i] ? (uint32_t)f->largest + 1 - keys[i] : 0;
    f->sorted = trp_fit_sort(keys, indexes, &f->count, arena);
    f->unplaced_count = (int64_t)f->count;
    f->slot_of = keys;
    for (size_t slot = 0; slot < f->count; slot++)
        f->slot_of[f->sorted[slot]] = (uint32_t)slot;
}

static void count_copies(fitter *f, size_t indexes, const uint32_t *next_copy, trp_arena *arena)
{
    f->copies = trp_arena_zeroed(arena, indexes, sizeof *f->copies);
    f->available = bitset_new(f->count, arena);
    for (size_t i = indexes; i-- > 0;) {
        if (!f->sizes[i])
            continue;
        size_t next = next_copy[i];
        f->copies[i] = next ? f->copies[next] + 1 : 1;
        bitset_add(&f->available, f->slot_of[i]);
        if (next)
            bitset_remove(&f->available, f->slot_of[next]);
    }
    f->by_copies = trp_fit_sort(f->copies, indexes, &f->count, arena);
}

/* Puts the item in this slot in the open bin, if the item is available and fits. */
static bool try_place(fitter *f, size_t slot)
{
    if (slot == SIZE_MAX || !bitset_has(&f->available, slot))
        return false;
    uint32_t item = f->sorted[slot];
    int64_t size = f->sizes[item], width = TRP_MAX(f->bin_width, size);
    if (f->bin_items == f->limits.max_items ||
        (f->limits.row_multiple ? f->bin_items >= trp_fit_rows(f->limits, width)
                                : f->bin_sum + size > f->limits.capacity))
        return false;
    bitset_remove(&f->available, slot);
    f->is_placed[item] = true;
    trp_fit_append(&f->bins, &f->bin_last, item);
    f->unplaced_count--;
    f->unplaced_size -= size;
    f->bin_items++;
    f->bin_sum += size;
    f->bin_width = width;
    return true;
}

/* An item is urgent if it has a copy left for each full bin that is still to come. Left for later,
 * its copies would end up in bins that nothing else can fill. */
static void place_urgent(fitter *f, int64_t full_bins)
{
    while (f->first_unplaced < f->count && f->is_placed[f->by_copies[f->first_unplaced]])
        f->first_unplaced++;
    for (size_t i = f->first_unplaced; i < f->count; i++) {
        int64_t copies = f->copies[f->by_copies[i]];
        if (copies < full_bins || copies < f->copies[f->by_copies[f->first_unplaced]] - 1)
            break;
        try_place(f, f->slot_of[f->by_copies[i]]);
    }
}

static int64_t full_bins_left(const fitter *f)
{
    int64_t items = f->unplaced_count;
    if (f->limits.row_multiple)
        return items / trp_fit_rows(f->limits, f->largest);
    return TRP_MAX(items / f->limits.max_items, f->unplaced_size / f->limits.capacity);
}

/* The first slot after `low` whose item fits the room of the open bin. */
static size_t first_fitting(const fitter *f, size_t low)
{
    size_t high = f->count;
    while (low + 1 < high) {
        size_t middle = low + (high - low) / 2;
        *(f->bin_sum + f->sizes[f->sorted[middle]] > f->limits.capacity ? &low : &high) = middle;
    }
    return high;
}

/* Fills the open bin with the largest items that fit, or with the shortest rows from `slot` on. */
static void fill_bin(fitter *f, size_t slot)
{
    while (f->bin_items < f->limits.max_items &&
           (slot = bitset_next(&f->available, slot)) != SIZE_MAX) {
        if (try_place(f, slot))
            continue;
        if (f->limits.row_multiple)
            break;
        slot = first_fitting(f, slot);
    }
}

/* Opens a bin with carried items, and rows about as wide. False if no carried item is left. */
static bool place_carried(fitter *f, size_t carried)
{
    size_t widest = 0;
    for (size_t i = 0; i < carried; i++)
        if (f->sizes[i] && try_place(f, f->slot_of[i]))
            widest = TRP_MAX(widest, f->slot_of[i]);
    if (f->bin_items && f->limits.row_multiple)
        fill_bin(f, widest - TRP_MIN(widest, (size_t)trp_fit_rows(f->limits, f->bin_width)));
    return f->bin_items;
}

trp_fit_result trp_conflict_fit(const uint32_t *sizes, size_t count, const uint32_t *next_copy,
                                size_t carried, trp_fit_limits limits, trp_arena *arena)
{
    fitter f = {.limits = limits, .sizes = sizes};
    f.is_placed = trp_arena_zeroed(arena, count, sizeof *f.is_placed);
    f.bins.next = trp_arena_alloc(arena, count, sizeof *f.bins.next);
    sort_items(&f, count, arena);
    count_copies(&f, count, next_copy, arena);
    trp_fit_result result = {0};
    for (size_t bin = 0; f.unplaced_count; bin++) {
        int64_t full_bins = full_bins_left(&f);
        f.bin_items = f.bin_sum = f.bin_width = 0;
        f.bin_last = TRP_NO_ITEM;
        if (result.leading == bin)
            result.leading += place_carried(&f, carried);
        place_urgent(&f, full_bins);
        fill_bin(&f, 0);
        result.trailing += bitset_next(&f.available, 0) == SIZE_MAX;
        for (uint32_t item = TRP_ITEMS(f.bins.first, uint32_t)[bin]; item != TRP_NO_ITEM;
             item = f.bins.next[item])
            if (next_copy[item])
                bitset_add(&f.available, f.slot_of[next_copy[item]]);
    }
    result.bins = f.bins;
    return result;
}
