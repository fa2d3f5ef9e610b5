/* A hash table with linear probing, in which the usual word costs one cache line. An entry never
 * changes once it is published, and the lock serves only to empty the table when it is full. */
#include "tokenizer/word_cache.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/huge_pages.h"

enum {
    SLOT_BITS = 19,
    MAX_WORDS = 5 << (SLOT_BITS - 3),
    PROBES = 32,
    OVERFLOW_BYTES = (4 << 20) - 4096, /* so that all fits in ten huge pages */
    SHORT = 16,                        /* a word of up to this many bytes is its own key */
    LONGEST = 256,                     /* a longer word is not cached */
    FEW = 3,                           /* ids that fit in an entry; more go to the overflow area */
    COUNTED_TOGETHER = 64, /* new words, so that threads seldom share the counter's cache line */
};

/* A short word's bytes, filled up with 0xff; or a hash, and then 0xfe and the size. UTF-8 has
 * neither byte, so no two short words have one key, nor a short and a long one. */
typedef struct {
    uint64_t low, high;
} key;

/* An entry's state is one of these, or else the number of its ids, from 1 to FEW. */
enum { FREE = 0, OVERFLOWS = FEW + 1, BEING_WRITTEN };

typedef struct {
    key key;
    union {
        int32_t ids[FEW];
        struct {
            uint32_t at, size; /* of the ids, in bytes; the text of a long word follows them */
        } overflow;
    };
    _Atomic uint32_t state;
} entry;

typedef struct {
    entry entries[(1 << SLOT_BITS) + PROBES];
    char overflow[OVERFLOW_BYTES];
} table;

struct trp_word_cache {
    _Alignas(64) table *table;
    atomic_bool full;
    /* What threads write has cache lines of its own. */
    _Alignas(64) atomic_size_t words;
    atomic_size_t overflow_used;
    _Alignas(64) pthread_rwlock_t lock;
};

trp_word_cache *trp_word_cache_new(trp_arena *arena)
{
    trp_word_cache *cache = trp_arena_zeroed(arena, 1, sizeof *cache);
    cache->table = trp_huge_alloc(sizeof(table));
    cache->lock = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
    return cache;
}

void trp_word_cache_free(trp_word_cache *cache)
{
    trp_huge_free(cache->table);
}

void trp_word_cache_leave(trp_word_cache_client *client)
{
    if (client->entered)
        pthread_rwlock_unlock(&client->cache->lock);
    client->entered = false;
}

/* If the cache is full, every thread comes here within a batch of words, or leaves; the last one
 * gets the lock. */
static void enter(trp_word_cache_client *client)
{
    trp_word_cache *cache = client->cache;
    while (cache->full) {
        trp_word_cache_leave(client);
        if (pthread_rwlock_trywrlock(&cache->lock) != 0) {
            usleep(100);
            continue;
        }
        if (cache->full) {
            memset(cache->table->entries, 0, sizeof cache->table->entries);
            cache->words = cache->overflow_used = 0;
            cache->full = false;
        }
        pthread_rwlock_unlock(&cache->lock);
    }
    if (!client->entered)
        pthread_rwlock_rdlock(&cache->lock);
    client->entered = true;
}

__attribute__((noinline)) static key key_slow_path(trp_span word)
{
    key k = {UINT64_MAX, UINT64_MAX};
    if (word.size > SHORT)
        return (key){word.size > LONGEST ? 0 : trp_span_hash(word), word.size << 8 | 0xfe};
    memcpy(&k, word.at, word.size);
    return k;
}

/* The SHORT bytes from the word's start on must be readable. */
static inline key key_of(trp_span word)
{
    static const uint8_t zeros_then_ones[2 * SHORT] = {[SHORT... 2 * SHORT - 1] = 0xff};
    if (__builtin_expect(word.size > SHORT, 0))
        return key_slow_path(word);
    key k, fill;
    memcpy(&k, word.at, sizeof k);
    memcpy(&fill, zeros_then_ones + SHORT - word.size, sizeof fill);
    return (key){k.low | fill.low, k.high | fill.high};
}

static inline bool same_key(const key *a, const key *b)
{
    return a->low == b->low && a->high == b->high;
}

static inline entry *home_of(table *t, key k)
{
    return &t->entries[(k.low * 0x9e3779b97f4a7c15 + k.high * 0xbf58476d1ce4e5b9) >>
                       (64 - SLOT_BITS)];
}

static inline uint32_t state_of(const entry *e)
{
    return atomic_load_explicit(&e->state, memory_order_acquire);
}

/* Whether an entry in this state holds its ids itself: 1 <= state <= FEW, in one comparison. */
static inline bool has_own_ids(size_t state)
{
    return state - 1 < FEW;
}

/* The word's ids, as bytes. The span is NULL if the word is not cached. */
static trp_span find(const table *t, const entry *home, const key *k, trp_span word)
{
    uint32_t state;
    for (const entry *e = home; e < home + PROBES && (state = state_of(e)) != FREE; e++) {
        if (state == BEING_WRITTEN || !same_key(&e->key, k))
            continue;
        if (state != OVERFLOWS)
            return (trp_span){(const char *)e->ids, state * sizeof(int32_t)};
        trp_span ids = {t->overflow + e->overflow.at, e->overflow.size};
        if (word.size <= SHORT || !memcmp(trp_span_end(ids), word.at, word.size))
            return ids;
    }
    return (trp_span){0};
}

/* Two threads may insert one word, which only wastes an entry. */
static void insert(trp_word_cache_client *client, entry *home, key k, trp_span word, trp_span ids)
{
    trp_word_cache *cache = client->cache;
    size_t text = word.size > SHORT ? word.size : 0, count = ids.size / sizeof(int32_t);
    bool overflows = text || !count || count > FEW;
    size_t at = overflows ? atomic_fetch_add(&cache->overflow_used, ids.size + text) : 0;
    if (at + ids.size + text > OVERFLOW_BYTES ||
        (++client->inserted % COUNTED_TOGETHER == 0 &&
         atomic_fetch_add(&cache->words, COUNTED_TOGETHER) >= MAX_WORDS)) {
        cache->full = true;
        return;
    }
    entry *e = home;
    while (state_of(e) != FREE ||
           !atomic_compare_exchange_strong(&e->state, &(uint32_t){FREE}, BEING_WRITTEN))
        if (++e == home + PROBES)
            return;
    e->key = k;
    if (overflows) {
        e->overflow.at = (uint32_t)at;
        e->overflow.size = (uint32_t)ids.size;
        memcpy(cache->table->overflow + at + ids.size, word.at, text);
    }
    memcpy(overflows ? cache->table->overflow + at : (char *)e->ids, ids.at, ids.size);
    atomic_store_explicit(&e->state, overflows ? OVERFLOWS : (uint32_t)count, memory_order_release);
}

/* The words of one call, with the place of each in the table. */
typedef struct {
    trp_words words;
    key keys[TRP_WORD_BATCH];
    entry *homes[TRP_WORD_BATCH];
    size_t looked_ahead; /* up to this word */
} batch;

/* Caches some of the new words from first on. They are encoded together, so that the cache misses
 * of one overlap the work on the others. */
static void look_ahead(trp_word_cache_client *client, batch *b, size_t first, trp_buf *ids)
{
    trp_new_word new_words[TRP_NEW_WORDS];
    size_t places[TRP_NEW_WORDS], count = 0, i = first, before = ids->size;
    for (; i < b->words.count && count < TRP_NEW_WORDS; i++) {
        if (has_own_ids(state_of(b->homes[i])) && same_key(&b->homes[i]->key, &b->keys[i]))
            continue;
        trp_span word = trp_word_at(b->words, i);
        if (word.size > LONGEST || find(client->cache->table, b->homes[i], &b->keys[i], word).at)
            continue;
        bool listed = false;
        for (size_t j = 0; j < count; j++)
            listed |= b->homes[places[j]] == b->homes[i];
        places[count] = i;
        new_words[count].text = word;
        count += !listed;
    }
    b->looked_ahead = i;
    client->encode_many(client->context, new_words, count, ids);
    for (size_t j = 0; j < count; j++) {
        const trp_new_word *w = &new_words[j];
        if (w->cacheable)
            insert(client, b->homes[places[j]], b->keys[places[j]], w->text,
                   (trp_span){ids->data + w->first * sizeof(int32_t), w->count * sizeof(int32_t)});
    }
    ids->size = before;
}

__attribute__((noinline)) static void encode_slow_path(trp_word_cache_client *client, batch *b,
                                                       size_t i, trp_buf *ids)
{
    const table *t = client->cache->table;
    trp_span word = trp_word_at(b->words, i), found = find(t, b->homes[i], &b->keys[i], word);
    if (!found.at && client->encode_many && i >= b->looked_ahead) {
        look_ahead(client, b, i, ids);
        found = find(t, b->homes[i], &b->keys[i], word);
    }
    size_t before = ids->size;
    if (found.at)
        trp_span_add(ids, found);
    else if (client->encode(client->context, word, ids) && word.size <= LONGEST)
        insert(client, b->homes[i], b->keys[i], word,
               (trp_span){ids->data + before, ids->size - before});
}

void trp_word_cache_encode(trp_word_cache_client *client, trp_words words, const char *limit,
                           trp_buf *ids)
{
    enter(client);
    table *t = client->cache->table;
    batch b;
    b.words = words;
    b.looked_ahead = 0;
    size_t count = words.count, readable = count;
    for (; readable && limit - words.starts[readable - 1] < SHORT; readable--) {
        b.keys[readable - 1] = key_slow_path(trp_word_at(words, readable - 1));
        b.homes[readable - 1] = home_of(t, b.keys[readable - 1]);
    }
#pragma GCC unroll 2
    for (size_t i = 0; i < readable; i++) {
        key k = b.keys[i] = key_of(trp_word_at(words, i));
        __builtin_prefetch(b.homes[i] = home_of(t, k));
    }
    /* Alternates between a run of words with few ids in their home entries, and one other word. */
    for (size_t i = 0; i < count; i++) {
        char *out = trp_buf_room(ids, count * sizeof t->entries->ids);
#pragma GCC unroll 2
        for (; i < count; i++) {
            const entry *e = b.homes[i];
            size_t state = state_of(e);
            if (__builtin_expect(!has_own_ids(state) || !same_key(&e->key, &b.keys[i]), 0))
                break;
            memcpy(out, e->ids, sizeof e->ids);
            out += state * sizeof(int32_t);
        }
        ids->size = (size_t)(out - ids->data);
        if (i < count)
            encode_slow_path(client, &b, i, ids);
    }
}
