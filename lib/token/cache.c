#include "token/cache.h"

enum {
    SLOTS = (1 << 18) - 8, /* with the last one's probes, just within four huge pages */
    PROBES = 4,
    SHORT = 15,    /* a word of up to this many bytes is its own key */
    LONGEST = 256, /* a longer word is not remembered */
    FEW = 3,
    MOST_SPILL = 2 << 20,
};

/* A short word's bytes, zeros, and its size in the last byte; or a hash, and the size. */
typedef struct {
    uint64_t low, high;
} key;

typedef struct trp_cached_word {
    key key; /* zeros in a free slot */
    /* The ids of a short word that has few. For any other, ids[0] is where its ids lie in the
     * spill, with its text after them, ids[1] is their number, and count is 0. */
    int32_t ids[FEW];
    uint32_t count;
} slot;

static inline key key_of(trp_span word, const char *limit)
{
    static const uint8_t ones_then_zeros[2 * sizeof(key)] = {[0 ... sizeof(key) - 1] = 0xff};
    if (word.size > SHORT)
        return (key){word.size > LONGEST ? 0 : trp_span_hash(word), word.size};
    key k, mask, padded = {0};
    memcpy(&mask, ones_then_zeros + sizeof mask - word.size, sizeof mask);
    bool room = limit - word.at >= (ptrdiff_t)sizeof k;
    memcpy(&k, room ? word.at : memcpy(&padded, word.at, word.size), sizeof k);
    return (key){k.low & mask.low, (k.high & mask.high) | (uint64_t)word.size << 56};
}

static inline bool same_key(key a, key b)
{
    return !((a.low ^ b.low) | (a.high ^ b.high));
}

static bool recall(const trp_word_cache *cache, const slot *s, trp_span word, trp_buf *ids)
{
    if (s->count) {
        trp_buf_add(ids, s->ids, s->count * sizeof(int32_t));
        return true;
    }
    const char *spilled = cache->spill.data + s->ids[0];
    size_t bytes = (size_t)s->ids[1] * sizeof(int32_t);
    if (memcmp(spilled + bytes, word.at, word.size) != 0)
        return false;
    trp_buf_add(ids, spilled, bytes);
    return true;
}

static void remember(trp_word_cache *cache, slot *s, key k, trp_span word, trp_span ids)
{
    size_t count = ids.size / sizeof(int32_t);
    if (word.size <= SHORT && count <= FEW) {
        *s = (slot){k, .count = (uint32_t)count};
        memcpy(s->ids, ids.at, ids.size);
    } else if (cache->spill.size + ids.size + word.size <= MOST_SPILL) {
        *s = (slot){k, {(int32_t)cache->spill.size, (int32_t)count}};
        trp_span_add(&cache->spill, ids);
        trp_span_add(&cache->spill, word);
    } else {
        memset(cache->slots, 0, (SLOTS + PROBES) * sizeof *s);
        cache->spill.size = 0;
    }
}

/* Common words come early and keep the first slots; the rest take turns in the last. */
__attribute__((noinline)) static void look_further(trp_word_cache *cache, slot *s, key k,
                                                   trp_span word, trp_buf *ids)
{
    for (const slot *last = s + PROBES - 1; s < last && s->key.high && !same_key(s->key, k);)
        s++;
    if (same_key(s->key, k) && recall(cache, s, word, ids))
        return;
    size_t before = ids->size;
    if (cache->encode(cache->context, word, ids) && word.size <= LONGEST && ids->size > before)
        remember(cache, s, k, word, (trp_span){ids->data + before, ids->size - before});
}

void trp_word_cache_encode(trp_word_cache *cache, const trp_span *words, size_t count,
                           const char *limit, trp_buf *ids)
{
    if (!cache->slots)
        cache->slots = trp_arena_zeroed(&cache->arena, SLOTS + PROBES, sizeof(slot));
    /* All slots are asked for before any is read, so that the waits for memory overlap. */
    key keys[TRP_WORD_BATCH];
    slot *homes[TRP_WORD_BATCH];
    for (size_t i = 0; i < count; i++) {
        key k = keys[i] = key_of(words[i], limit);
        homes[i] = cache->slots + ((trp_hash_pair(k.low, k.high) >> 32) * SLOTS >> 32);
        __builtin_prefetch(homes[i]);
    }
    for (size_t i = 0; i < count; i++) {
        char *out = trp_buf_room(ids, count * sizeof(int32_t[FEW + 1]));
        for (; i < count && same_key(homes[i]->key, keys[i]) && homes[i]->count; i++) {
            memcpy(out, (const char *)homes[i] + sizeof(key), sizeof(int32_t[FEW + 1]));
            out += homes[i]->count * sizeof(int32_t);
        }
        ids->size = (size_t)(out - ids->data);
        if (i < count)
            look_further(cache, homes[i], keys[i], words[i], ids);
    }
}

void trp_word_cache_free(trp_word_cache *cache)
{
    trp_buf_free(&cache->spill);
    trp_arena_free(&cache->arena);
}
