/* The order of a shuffle or a blend, from the documents' lengths alone. Users' runs depend on every
 * step here; doc-mix(1) writes them down. */
#pragma once

#include "feed/clusters.h"

/* Documents that are shuffled together: those of one file in a blend, else all. */
typedef struct {
    trp_doc_entry *entries; /* borrowed, and shuffled in place */
    size_t count;
    double weight;
    trp_clusters clusters; /* if there are any, each epoch draws its entries from them */

    /* Set by the mixer. */
    int64_t tokens; /* of the first epoch */
    int64_t tokens_drawn, epochs_done;
    size_t next;
    uint64_t share;       /* of the output's tokens, times TRP_SHARE_SCALE */
    double behind, ahead; /* the most tokens by which the source has missed its share */
} trp_mix_source;

#define TRP_SHARE_SCALE 0x1p40

typedef struct {
    trp_mix_source *sources;
    size_t count;
    int64_t seed;
    int64_t epochs, tokens; /* limits; either may be TRP_UNSET */

    int64_t tokens_drawn;
    size_t *heap, heap_size; /* sources, the one that is due first on top */
} trp_mixer;

/* A mixer of count sources of weight 1, which have no entries yet. */
trp_mixer trp_mixer_make(size_t count, int64_t seed, int64_t epochs, int64_t tokens,
                         trp_arena *arena);

/* Call once the sources have their entries and weights, whose sum must be finite and above 0. */
void trp_mixer_start(trp_mixer *mixer);

/* Gives the next document, or returns false at a limit. A source with a weight but only empty
 * documents is always due, so that only the limit on epochs ends it. */
bool trp_mixer_next(trp_mixer *mixer, trp_doc_entry *entry);

/* The most tokens by which the source has missed its share of any part of the output so far. */
double trp_mixer_drift(const trp_mixer *mixer, const trp_mix_source *source);
