/* The endless, shuffled sequence of one source's documents, which can be entered at any token.
 * Users' runs depend on every step here; trainpipe-blend(5) writes them down.
 *
 * A group counts as one document. The source is cut into stripes. Each pass reads every stripe once
 * round, from a random place. A window takes the next block of each stripe, and shuffles those
 * documents. So the windows before any one cover a single range of each stripe, whose tokens the
 * index gives at once. */
#pragma once

#include "feed/corpus.h"

typedef struct {
    int64_t documents, tokens; /* given so far, in all passes */

    /* Private. */
    const trp_corpus *corpus;
    trp_indexed_cache *caches; /* one for each thread */
    uint64_t seed;
    int64_t stripes, windows;
    struct trp_shuffle_window {
        int64_t pass, number;
        int64_t documents_before, tokens_before, tokens; /* the first two count all passes */
    } window;
    trp_buf refs; /* trp_doc_ref: the window's; empty until it is loaded */
} trp_source_shuffle;

/* peers is the number of sources that share the memory for windows. The corpus must have tokens. */
trp_source_shuffle trp_source_shuffle_make(const trp_corpus *corpus, int64_t seed, size_t peers,
                                           trp_indexed_cache *caches);

/* Returns the next document, which lasts until the next call; or NULL. Uses the thread pool. */
const trp_doc_ref *trp_source_shuffle_peek(trp_source_shuffle *shuffle, trp_error *err);

/* Moves past the document that was peeked at. */
static inline void trp_source_shuffle_take(trp_source_shuffle *shuffle, const trp_doc_ref *next)
{
    shuffle->documents++;
    shuffle->tokens += next->length;
}

/* Moves, forwards or back, to the document that holds this token of the sequence. */
TRP_CHECKED int trp_source_shuffle_seek(trp_source_shuffle *shuffle, int64_t token, trp_error *err);

/* Frees the window. It is loaded again if it is needed. */
void trp_source_shuffle_free(trp_source_shuffle *shuffle);
