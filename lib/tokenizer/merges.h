/* Byte-pair encoding: the ranked merges of pairs of tokens. */
#pragma once

#include "base/span.h"

typedef struct {
    struct trp_merge_bucket *buckets;
    size_t bucket_count, count;
} trp_merges;

typedef struct {
    int32_t left, right, merged;
    uint32_t rank; /* from 1; the lowest merges first */
} trp_merge_rule;

/* Of a pair that is listed twice, the later rule counts. */
trp_merges trp_merges_new(const trp_merge_rule *rules, size_t count);
void trp_merges_free(trp_merges *merges);

/* One thread's memory. Start with zeros. */
typedef struct {
    trp_buf symbols, queue;
} trp_merges_scratch;

/* Merges the pair of lowest rank, leftmost first, until no merge applies or min_count ids are left,
 * in n log n time. n < 2^31. Returns how many ids remain. */
size_t trp_merges_apply(const trp_merges *merges, int32_t *ids, size_t n, size_t min_count,
                        trp_merges_scratch *scratch);

enum { TRP_NEW_WORDS = 16 };

/* One of several words that are encoded together. */
typedef struct {
    trp_span text;
    size_t first, count; /* of its ids, in an array that the words share */
    bool cacheable;      /* no character was dropped, and nothing failed */
} trp_new_word;

/* As trp_merges_apply with a min_count of 1, for up to TRP_NEW_WORDS words. Updates their counts.
 */
void trp_merges_apply_many(const trp_merges *merges, int32_t *ids, trp_new_word *words,
                           size_t count, trp_merges_scratch *scratch);
