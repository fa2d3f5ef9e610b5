/* The order in which a blend gives the documents of its sources. Users' runs depend on every step
 * here; trainpipe-blend(5) writes them down. */
#pragma once

#include "feed/blend.h"
#include "feed/shuffle.h"

typedef struct {
    int64_t documents, tokens; /* given so far */
    size_t phase;              /* of the last document */
    bool ended;

    /* Private. */
    const trp_blend *blend;
    struct trp_source_cursor {
        trp_source_shuffle shuffle; /* zeroed until a phase draws on the source */
        int64_t phase_start;        /* the tokens that it had given when the phase began */
        const trp_doc_ref *next;    /* NULL once it has had its epochs */
        int64_t middle;             /* of that document among its tokens in the phase, times 2 */
    } * sources;
    int64_t *shares, share_sum;
    size_t *heap, heap_size; /* the sources with a share, the one that is due first on top */
    bool heap_is_stale;
    size_t slowest;
    int64_t phase_start;
    trp_arena arena;
} trp_blend_order;

/* blend is borrowed. Free the order even if this fails. */
TRP_CHECKED int trp_blend_order_init(trp_blend_order *order, const trp_blend *blend,
                                     trp_error *err);

/* Returns 1 and the next document, or 0 at the end. Uses the thread pool. */
TRP_CHECKED int trp_blend_order_next(trp_blend_order *order, trp_blend_document *document,
                                     trp_error *err);

/* Passes over documents until they have so many tokens or more, or the feed ends. Takes time for
 * each phase and source, not for each document. */
TRP_CHECKED int trp_blend_order_seek(trp_blend_order *order, int64_t tokens, trp_error *err);

/* Ends the feed, or begins a phase, if that is due before the next document. The two calls above
 * do so themselves, but only once they need that document. */
void trp_blend_order_follow_limits(trp_blend_order *order);

static inline const trp_source_shuffle *trp_blend_order_given(const trp_blend_order *order,
                                                              size_t source)
{
    return &order->sources[source].shuffle;
}

void trp_blend_order_free(trp_blend_order *order);
