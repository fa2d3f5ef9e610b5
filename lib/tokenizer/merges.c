#include "tokenizer/merges.h"

#include "base/huge_pages.h"

enum { WAYS = 4 };

/* One cache line of the hash table, which is searched without a branch. A full one overflows into
 * the next. */
typedef struct trp_merge_bucket {
    uint64_t pairs[WAYS];
    uint64_t merges[WAYS]; /* rank << 32 | the merged id; 0 in a free place */
} bucket;

static inline uint64_t pair_of(int32_t left, int32_t right)
{
    return (uint64_t)(uint32_t)left << 32 | (uint32_t)right;
}

static inline bucket *home_of(const trp_merges *merges, uint64_t pair)
{
    return &merges->buckets[(pair * 0x9e3779b97f4a7c15 >> 32) * merges->bucket_count >> 32];
}

static inline bucket *bucket_after(const trp_merges *merges, bucket *b)
{
    return b + 1 < merges->buckets + merges->bucket_count ? b + 1 : merges->buckets;
}

typedef struct {
    uint64_t pair;
    bucket *home;
} lookup;

static inline lookup begin_lookup(const trp_merges *merges, uint64_t pair)
{
    lookup l = {pair, home_of(merges, pair)};
    __builtin_prefetch(l.home);
    return l;
}

/* The pair's entry in merges, or 0. */
static inline uint64_t find_merge(const trp_merges *merges, lookup l)
{
    for (bucket *b = l.home;; b = bucket_after(merges, b)) {
        uint64_t found = 0;
        for (size_t i = WAYS; i-- > 0;) { /* backwards, as a free place looks like the pair 0, 0 */
            uint64_t merge = b->merges[i];
            __asm__("" : "+r"(merge), "+r"(found)); /* or GCC makes branches of the selection */
            found = b->pairs[i] == l.pair ? merge : found;
        }
        /* The search ends if the pair is found, or the bucket is not full. */
        if (__builtin_expect(!(b->merges[WAYS - 1] & -(uint64_t)!found), 1))
            return found;
    }
}

static void insert(trp_merges *merges, trp_merge_rule rule)
{
    uint64_t pair = pair_of(rule.left, rule.right);
    for (bucket *b = home_of(merges, pair);; b = bucket_after(merges, b)) {
        size_t at = WAYS;
        for (size_t i = WAYS; i-- > 0;)
            at = (!b->merges[i] | (b->pairs[i] == pair)) ? i : at;
        if (at == WAYS)
            continue;
        b->pairs[at] = pair;
        b->merges[at] = (uint64_t)rule.rank << 32 | (uint32_t)rule.merged;
        return;
    }
}

trp_merges trp_merges_new(const trp_merge_rule *rules, size_t count)
{
    enum { AHEAD = 16 };
    trp_merges merges = {.bucket_count = count * 5 / 8 + 1, .count = count};
    merges.buckets = trp_huge_alloc(merges.bucket_count * sizeof(bucket));
    for (size_t i = 0; i < count; i++) {
        const trp_merge_rule *later = &rules[TRP_MIN(i + AHEAD, count - 1)];
        __builtin_prefetch(home_of(&merges, pair_of(later->left, later->right)));
        insert(&merges, rules[i]);
    }
    return merges;
}

void trp_merges_free(trp_merges *merges)
{
    trp_huge_free(merges->buckets);
}

/* A short word's pairs are searched in fixed groups, which spares the branch predictor. */
enum { GROUP = 12, SHORT = 3 * GROUP };

/* A linked list of the tokens at places 1 to n. Place 0 and place n + 1 stand for the word's ends.
 */
typedef struct {
    size_t n, count;
    /* Of a token's merge with the next: (rank - 1) << 32 | place. Rank 0, for none, comes last. */
    uint64_t order[SHORT + GROUP];
    int32_t ids[SHORT + 2], merged[SHORT + 2];
    /* The pairs that are new, and whose order is not yet known. */
    size_t pending;
    lookup lookups[SHORT];
    uint8_t places[SHORT];

    uint8_t previous[SHORT + 2], next[SHORT + 2];
} short_word;

static inline void start_short_word(short_word *w, const trp_merges *merges, const int32_t *ids,
                                    size_t n)
{
    w->n = w->count = n;
    w->pending = n ? n - 1 : 0;
    w->ids[0] = w->ids[n + 1] = TRP_UNSET;
    memset(w->order + n, 0xff, GROUP * sizeof *w->order);
    for (size_t at = 1; at <= n; at++) {
        w->ids[at] = ids[at - 1];
        w->previous[at] = (uint8_t)(at - 1);
        w->next[at] = (uint8_t)(at + 1);
        w->places[at - 1] = (uint8_t)at;
        if (at < n)
            w->lookups[at - 1] = begin_lookup(merges, pair_of(ids[at - 1], ids[at]));
    }
}

/* Makes the next merge, if there is one. Searching all pairs takes fewer mispredicted branches than
 * a heap does. */
static inline bool merge_once(short_word *w, const trp_merges *merges)
{
    for (size_t i = 0; i < w->pending; i++) {
        uint64_t found = find_merge(merges, w->lookups[i]), at = w->places[i];
        w->order[at] = ((found >> 32) - 1) << 32 | at;
        w->merged[at] = (int32_t)(uint32_t)found;
    }
    uint64_t best = UINT64_MAX;
    for (size_t first = 1; first < w->n; first += GROUP)
        for (size_t k = 0; k < GROUP; k++)
            best = TRP_MIN(best, w->order[first + k]);
    if (best >> 32 == UINT32_MAX)
        return false;
    size_t at = (uint32_t)best, before = w->previous[at], after = w->next[w->next[at]];
    int32_t id = w->ids[at] = w->merged[at];
    w->order[w->next[at]] = UINT64_MAX;
    w->next[at] = (uint8_t)after;
    w->previous[after] = (uint8_t)at;
    w->count--;
    /* All pairs with an end of the word are looked up as one, which stays in the CPU's cache. */
    w->lookups[0] = begin_lookup(merges, pair_of(w->ids[before], id) | -(uint64_t)(before == 0));
    w->lookups[1] = begin_lookup(merges, pair_of(id, w->ids[after]) | -(uint64_t)(after > w->n));
    w->places[0] = (uint8_t)before;
    w->places[1] = (uint8_t)at;
    w->pending = 2;
    return true;
}

static inline size_t finish_short_word(const short_word *w, int32_t *ids)
{
    for (size_t i = 0, at = 1; i < w->count; i++, at = w->next[at])
        ids[i] = w->ids[at];
    return w->count;
}

/* A token of a long word, in a linked list, and its merge with the next. */
typedef struct {
    int32_t previous, next; /* -1 and n at the ends */
    uint32_t rank;          /* 0 if it has none */
    int32_t merged;
} symbol;

typedef struct {
    const trp_merges *merges;
    int32_t *ids, n;
    symbol *symbols;
    uint64_t *heap; /* rank << 32 | place; an entry is stale if that symbol's rank has changed */
    size_t heap_size;
} word;

static inline void sift_up(uint64_t *heap, size_t hole, uint64_t key)
{
    for (; hole && heap[(hole - 1) / 2] > key; hole = (hole - 1) / 2)
        heap[hole] = heap[(hole - 1) / 2];
    heap[hole] = key;
}

static inline uint64_t pop(word *w)
{
    uint64_t *heap = w->heap, top = heap[0];
    size_t hole = 0, last = --w->heap_size;
    for (size_t child; (child = 2 * hole + 1) < last; hole = child) {
        child += heap[child + 1] < heap[child];
        heap[hole] = heap[child];
    }
    sift_up(heap, hole, heap[last]);
    return top;
}

/* The place of the next merge, or -1. */
static inline int32_t next_merge(word *w)
{
    while (w->heap_size) {
        uint64_t top = pop(w);
        if (w->symbols[(uint32_t)top].rank == top >> 32)
            return (int32_t)(uint32_t)top;
    }
    return -1;
}

static inline void rank_pair(word *w, int32_t at)
{
    symbol *s = &w->symbols[at];
    uint64_t found =
        s->next < w->n
            ? find_merge(w->merges, begin_lookup(w->merges, pair_of(w->ids[at], w->ids[s->next])))
            : 0;
    s->rank = (uint32_t)(found >> 32);
    s->merged = (int32_t)(uint32_t)found;
    if (found)
        sift_up(w->heap, w->heap_size++, (uint64_t)s->rank << 32 | (uint32_t)at);
}

static inline void merge_pair(word *w, int32_t at)
{
    symbol *s = &w->symbols[at], *right = &w->symbols[s->next];
    w->ids[at] = s->merged;
    right->rank = 0;
    s->next = right->next;
    if (s->next < w->n) {
        w->symbols[s->next].previous = at;
        __builtin_prefetch(home_of(w->merges, pair_of(s->merged, w->ids[s->next])));
    }
    if (s->previous >= 0)
        rank_pair(w, s->previous);
    rank_pair(w, at);
}

size_t trp_merges_apply(const trp_merges *merges, int32_t *ids, size_t n, size_t min_count,
                        trp_merges_scratch *scratch)
{
    if (n <= SHORT) {
        short_word s;
        start_short_word(&s, merges, ids, n);
        while (s.count > min_count && merge_once(&s, merges))
            ;
        return finish_short_word(&s, ids);
    }
    /* A merge takes one entry off the heap and adds at most two. */
    word w = {.merges = merges,
              .ids = ids,
              .n = (int32_t)n,
              .symbols = (void *)trp_buf_room(&scratch->symbols, n * sizeof(symbol)),
              .heap = (void *)trp_buf_room(&scratch->queue, 2 * n * sizeof(uint64_t))};
    for (int32_t at = 0; at < w.n; at++) {
        w.symbols[at] = (symbol){.previous = at - 1, .next = at + 1};
        rank_pair(&w, at);
    }
    for (int32_t at; n > min_count && (at = next_merge(&w)) >= 0; n--)
        merge_pair(&w, at);
    size_t kept = 0;
    for (int32_t at = 0; at < w.n; at = w.symbols[at].next)
        ids[kept++] = ids[at];
    return kept;
}

/* The short words take turns, so that each one's lookups have arrived when its turn comes again. */
void trp_merges_apply_many(const trp_merges *merges, int32_t *ids, trp_new_word *words,
                           size_t count, trp_merges_scratch *scratch)
{
    short_word states[TRP_NEW_WORDS];
    size_t active[TRP_NEW_WORDS], active_count = 0;
    for (size_t i = 0; i < count; i++) {
        trp_new_word *w = &words[i];
        if (w->count > SHORT) {
            w->count = trp_merges_apply(merges, ids + w->first, w->count, 1, scratch);
            continue;
        }
        start_short_word(&states[i], merges, ids + w->first, w->count);
        active[active_count++] = i;
    }
    while (active_count) {
        size_t kept = 0;
        for (size_t turn = 0; turn < active_count; turn++) {
            size_t i = active[turn];
            if (merge_once(&states[i], merges))
                active[kept++] = i;
            else
                words[i].count = finish_short_word(&states[i], ids + words[i].first);
        }
        active_count = kept;
    }
}
