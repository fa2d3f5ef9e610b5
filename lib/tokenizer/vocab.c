#include "tokenizer/vocab.h"

#include "base/huge_pages.h"

/* Slots are small, so that the table stays in the CPU's cache, and their hash spares all but the
 * right entry a visit. */
typedef struct trp_vocabulary_slot {
    uint32_t hash;
    uint32_t number; /* of the entry, from 1; 0 in a free slot */
} slot;

typedef struct {
    const char *at;
    uint32_t size;
    int32_t id;
} entry;

/* Most tokens are short, and are hashed without a loop that the CPU would mispredict. */
static inline uint32_t hash_of(trp_span token)
{
    const uint8_t *p = (const uint8_t *)token.at;
    size_t n = token.size;
    if (n > 16 || !n)
        return (uint32_t)trp_span_hash(token);
    if (n < 4)
        return (uint32_t)trp_hash_pair((uint64_t)(p[0] | p[n / 2] << 8 | p[n - 1] << 16), n);
    uint32_t a, b, c, d;
    size_t inset = n < 8 ? 0 : 4;
    memcpy(&a, p, 4);
    memcpy(&b, p + inset, 4);
    memcpy(&c, p + n - 4 - inset, 4);
    memcpy(&d, p + n - 4, 4);
    return (uint32_t)trp_hash_pair((uint64_t)a << 32 | b, ((uint64_t)c << 32 | d) + n);
}

static inline entry *entry_in(const trp_vocabulary *vocabulary, const slot *s)
{
    return &TRP_ITEMS(vocabulary->entries, entry)[s->number - 1];
}

/* The token's slot, or the free one where it belongs. */
static inline slot *slot_of(const trp_vocabulary *vocabulary, trp_span token, uint32_t hash)
{
    for (size_t i = hash;; i++) {
        slot *s = &vocabulary->slots[i & (vocabulary->slot_count - 1)];
        if (!s->number)
            return s;
        const entry *e = entry_in(vocabulary, s);
        if (s->hash == hash && trp_span_equal((trp_span){e->at, e->size}, token))
            return s;
    }
}

void trp_vocabulary_reserve(trp_vocabulary *vocabulary, size_t count)
{
    slot *old = vocabulary->slots;
    size_t old_count = vocabulary->slot_count, slot_count = TRP_MAX(old_count, 512);
    while (slot_count < 2 * count)
        slot_count *= 2;
    if (slot_count == old_count)
        return;
    slot *slots = trp_huge_alloc(slot_count * sizeof *slots);
    for (const slot *s = old; s && s < old + old_count; s++) {
        size_t i = s->hash;
        while (s->number && slots[i & (slot_count - 1)].number)
            i++;
        if (s->number)
            slots[i & (slot_count - 1)] = *s;
    }
    trp_huge_free(old);
    vocabulary->slots = slots;
    vocabulary->slot_count = slot_count;
}

/* Prefetches the tokens' slots, so that those cache misses overlap. */
static void hash_all(const trp_vocabulary *vocabulary, const trp_span *tokens, size_t count,
                     uint32_t *hashes)
{
    for (size_t i = 0; i < count; i++) {
        hashes[i] = hash_of(tokens[i]);
        __builtin_prefetch(&vocabulary->slots[hashes[i] & (vocabulary->slot_count - 1)]);
    }
}

void trp_vocabulary_add_many(trp_vocabulary *vocabulary, const trp_span *tokens, const int32_t *ids,
                             size_t count)
{
    uint32_t hashes[TRP_TOKEN_BATCH];
    trp_vocabulary_reserve(vocabulary, vocabulary->count + count);
    hash_all(vocabulary, tokens, count, hashes);
    for (size_t i = 0; i < count; i++) {
        slot *s = slot_of(vocabulary, tokens[i], hashes[i]);
        if (!s->number) {
            *s = (slot){hashes[i], (uint32_t)++vocabulary->count};
            trp_buf_push(&vocabulary->entries, sizeof(entry));
        }
        *entry_in(vocabulary, s) = (entry){tokens[i].at, (uint32_t)tokens[i].size, ids[i]};
        vocabulary->longest = TRP_MAX(vocabulary->longest, tokens[i].size);
        trp_vocabulary_set_token(vocabulary, ids[i], tokens[i]);
    }
}

void trp_vocabulary_add(trp_vocabulary *vocabulary, trp_span token, int32_t id)
{
    trp_vocabulary_add_many(vocabulary, &token, &id, 1);
}

void trp_vocabulary_set_token(trp_vocabulary *vocabulary, int32_t id, trp_span token)
{
    if (trp_vocabulary_size(vocabulary) <= (size_t)id) {
        size_t more = ((size_t)id + 1 - trp_vocabulary_size(vocabulary)) * sizeof token;
        memset(trp_buf_push(&vocabulary->tokens, more), 0, more);
    }
    TRP_ITEMS(vocabulary->tokens, trp_span)[id] = token;
}

void trp_vocabulary_free(trp_vocabulary *vocabulary)
{
    trp_huge_free(vocabulary->slots);
    trp_buf_free(&vocabulary->entries);
    trp_buf_free(&vocabulary->tokens);
}

static inline int32_t id_in(const trp_vocabulary *vocabulary, const slot *s)
{
    return s->number ? entry_in(vocabulary, s)->id : TRP_UNSET;
}

int32_t trp_token_to_id(const trp_vocabulary *vocabulary, trp_span token)
{
    if (!vocabulary->count || token.size > vocabulary->longest)
        return TRP_UNSET;
    return id_in(vocabulary, slot_of(vocabulary, token, hash_of(token)));
}

void trp_tokens_to_ids(const trp_vocabulary *vocabulary, const trp_span *tokens, size_t count,
                       int32_t *ids)
{
    uint32_t hashes[TRP_TOKEN_BATCH];
    if (vocabulary->count)
        hash_all(vocabulary, tokens, count, hashes);
    for (size_t i = 0; i < count; i++)
        ids[i] = vocabulary->count ? id_in(vocabulary, slot_of(vocabulary, tokens[i], hashes[i]))
                                   : TRP_UNSET;
}
