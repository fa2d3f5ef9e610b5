/* The ids of the words seen so far, which is where most of the speed comes from. All threads share
 * one cache, of at most 20 MiB however much text goes by. */
#pragma once

#include "tokenizer/merges.h"
#include "tokenizer/scanner.h"

typedef struct trp_word_cache trp_word_cache;

trp_word_cache *trp_word_cache_new(trp_arena *arena);
void trp_word_cache_free(trp_word_cache *cache);

/* Appends a word's int32_t ids. Returns whether the ids may be cached. */
typedef bool trp_word_encoder(void *context, trp_span word, trp_buf *ids);

/* The same for up to TRP_NEW_WORDS words, with no effect but on them and on ids. */
typedef void trp_words_encoder(void *context, trp_new_word *words, size_t count, trp_buf *ids);

/* One thread's use of the cache. */
typedef struct {
    trp_word_cache *cache;
    trp_word_encoder *encode;       /* for the words that miss */
    trp_words_encoder *encode_many; /* NULL if that would be no faster */
    void *context;

    /* Private; zeros at first. */
    bool entered;
    size_t inserted;
} trp_word_cache_client;

/* Appends the ids of words of UTF-8. Memory is readable up to limit. From this call until
 * trp_word_cache_leave, the thread must not wait for another. */
void trp_word_cache_encode(trp_word_cache_client *client, trp_words words, const char *limit,
                           trp_buf *ids);
void trp_word_cache_leave(trp_word_cache_client *client);
