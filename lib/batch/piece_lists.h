/* The lists in a batch's meta that run parallel to doc_ids, with an item for each piece of a
 * document and then one for any filler: meta.fields.NAME, and meta.doc_offsets.
 *
 * Users' own keys of these names, with other kinds of value, count as absent. */
#pragma once

#include "batch/layout.h"

typedef struct {
    trp_meta *fields;       /* [sequences before the filler] or NULL: each one's document fields */
    const int64_t *offsets; /* likewise: the place of each one's first token in its document */
} trp_piece_lists;

/* Reads the lists into the arena. Returns false, and gives none, unless they have one item for each
 * sequence: a fixed row may hold pieces of several documents. */
bool trp_piece_lists_read(trp_piece_lists *lists, const trp_meta *meta, const trp_layout *layout,
                          trp_arena *arena);

/* Makes the lists in meta, which is a copy of the batch's, follow their sequences from the batch's
 * old layout to a new one. A sequence that begins within its parent gets a larger offset, if the
 * batch has offsets or doc_ids. Lists without one item for each old sequence stay as they are. */
void trp_piece_lists_follow(trp_meta *meta, const trp_layout *layout, const trp_layout *old,
                            const trp_record *batch, trp_arena *arena);

/* Removes the lists that trp_piece_lists_follow would leave as they are. True if there were any. */
bool trp_piece_lists_remove_unaligned(trp_meta *meta, const trp_layout *old, trp_arena *arena);
