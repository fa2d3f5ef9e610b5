/* The documents of a blend, or those that it holds out, as records. */
#pragma once

#include "feed/blend_order.h"

typedef struct {
    trp_blend_order order; /* zeroed for held-out documents */

    /* Private. */
    const trp_blend *blend;
    bool held_out, by_source;
    struct trp_held_out_cursor {
        size_t source, run; /* the source counts in the order of the blend's file */
        int64_t listed;     /* of the run */
        trp_buf refs;       /* trp_doc_ref */
        size_t taken;
    } held;
    bool has_next;
    trp_blend_document next;
    trp_buf frame, members;
    trp_arena arena;
} trp_blend_reader;

/* With by_source, which held_out implies, a record has documents of one source, whose name is its
 * meta.dataset. blend is borrowed. Free the reader even if this fails. */
TRP_CHECKED int trp_blend_reader_init(trp_blend_reader *reader, const trp_blend *blend,
                                      bool held_out, bool by_source, trp_error *err);

/* Returns 1 and a record that lasts until the next call, or 0 at the end. */
TRP_CHECKED int trp_blend_reader_next(trp_blend_reader *reader, trp_record *docs, trp_error *err);

/* About how many tokens it gives in all; or 0 if that is unknown. */
int64_t trp_blend_reader_tokens(const trp_blend_reader *reader);

/* The source of the last record's first document. */
static inline size_t trp_blend_reader_source(const trp_blend_reader *reader)
{
    return TRP_ITEMS(reader->frame, trp_blend_document)->source;
}

/* Puts the location of this document of the last record before err's message. Returns -1. */
int trp_blend_reader_add_location(const trp_blend_reader *reader, size_t document, trp_error *err);

/* The two steps of trp_blend_reader_next, for a caller with many threads. The first appends the
 * trp_blend_document of the next record to the list, and returns their count, or -1. */
TRP_CHECKED int64_t trp_blend_reader_plan(trp_blend_reader *reader, trp_buf *list, trp_error *err);
TRP_CHECKED int trp_blend_reader_gather(const trp_blend_reader *reader,
                                        const trp_blend_document *list, size_t count, int thread_id,
                                        trp_record *docs, trp_arena *arena, trp_error *err);

void trp_blend_reader_free(trp_blend_reader *reader);
