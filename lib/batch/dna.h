/* What dna-prep(1) does to documents whose ids are ASCII. */
#pragma once

#include "record/documents.h"

typedef enum { TRP_UPPERCASE_LABELS, TRP_UPPERCASE_INPUTS, TRP_UPPERCASE_ALL } trp_uppercase;

/* The flags of dna-prep(1). */
typedef struct {
    double reverse_complement;
    int64_t seed;
    bool mask_tags, acgt_only, weighs_lowercase;
    float lowercase_weight;
    int uppercase; /* trp_uppercase, or TRP_UNSET */
} trp_dna_options;

/* Set options and eos_id; the rest starts as zeros. */
typedef struct {
    const trp_dna_options *options;
    int64_t eos_id; /* a special token besides those of meta, or TRP_UNSET */

    /* Private. */
    int64_t documents;
    int64_t sampled, sampled_bases, sampled_uracils; /* of the input's first tokens */
    trp_buf tags; /* the trp_dna_range of each tag in the record */
} trp_dna_prep;

/* Takes all records of the input, in order; their ids may be of any type. prepared borrows from
 * docs and the arena. On failure, *bad_index is the document at fault. */
TRP_CHECKED int trp_dna_prepare(trp_dna_prep *prep, const trp_record *docs, trp_record *prepared,
                                size_t *bad_index, trp_arena *arena, trp_error *err);
void trp_dna_prep_free(trp_dna_prep *prep);
