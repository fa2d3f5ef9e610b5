/* What dna-prep(1) does to documents whose ids are ASCII. */
#pragma once

#include "dna/targets.h"

/* The state of a run. */
typedef struct {
    const trp_dna_options *options;
    int64_t eos_id; /* a special token besides those of meta, or TRP_UNSET */

    /* Private. */
    int64_t documents;
    int64_t sampled, sampled_bases, sampled_uracils; /* of the input's first tokens */
    trp_buf tags; /* the trp_dna_range of each tag in the record */
} trp_dna_prep;

/* options is borrowed. */
static inline trp_dna_prep trp_dna_prep_make(const trp_dna_options *options, int64_t eos_id)
{
    return (trp_dna_prep){.options = options, .eos_id = eos_id};
}

/* Takes all records of the input, in order; their ids may be of any type. prepared borrows from
 * docs and the arena. On failure, *bad_index is the document at fault. */
TRP_CHECKED int trp_dna_prepare(trp_dna_prep *prep, const trp_record *docs, trp_record *prepared,
                                size_t *bad_index, trp_arena *arena, trp_error *err);
void trp_dna_prep_free(trp_dna_prep *prep);
