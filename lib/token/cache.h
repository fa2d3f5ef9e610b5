/* One thread's memory of the ids of words, which is where most of the speed comes from. It takes
 * 8 MB for short words and at most 2 MB for long ones, however much text goes by. */
#pragma once

#include "token/scan.h"

/* Appends a word's int32_t ids. Returns whether they may be remembered. */
typedef bool trp_word_encoder(void *context, trp_span word, trp_buf *ids);

/* Set encode and context; the rest starts as zeros. */
typedef struct {
    trp_word_encoder *encode;
    void *context;
    struct trp_cached_word *slots;
    trp_buf spill;
    trp_arena arena;
} trp_word_cache;

/* Appends the ids of up to TRP_WORD_BATCH words, none of them empty. Memory is readable up to
 * limit. */
void trp_word_cache_encode(trp_word_cache *cache, const trp_span *words, size_t count,
                           const char *limit, trp_buf *ids);
void trp_word_cache_free(trp_word_cache *cache);
