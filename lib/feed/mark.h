/* Resume marks: a place in a feed, and what the feed was made of, as a short string. */
#pragma once

#include "batch/position.h"
#include "feed/blend.h"

/* What a blend's order up to some phase depends on. The sums are over its files' fingerprints. A
 * change in one file, or within one source, moves the weighted sums by known multiples of the plain
 * one, which is how a mark this short can name it. */
typedef struct {
    uint64_t settings;
    uint64_t sum, sum_by_file, sum_by_source;
} trp_blend_digest;

typedef struct {
    int64_t step;
    uint64_t options; /* trp_pack_hash */
    trp_position position;
    trp_blend_digest blend; /* zeros for other input */
} trp_mark;

const char *trp_mark_text(const trp_mark *mark, trp_arena *arena);
TRP_CHECKED int trp_mark_parse(trp_mark *mark, const char *text, trp_error *err);

/* The digest for each phase of a blend whose files have fingerprints, in the arena. */
const trp_blend_digest *trp_blend_digests(const trp_blend *blend, trp_arena *arena);

/* Fails, with the cause, unless the mark can be from these options and this blend. blend and
 * digests are NULL for other input. */
TRP_CHECKED int trp_mark_check(const trp_mark *mark, uint64_t options, const trp_blend *blend,
                               const trp_blend_digest *digests, trp_error *err);
