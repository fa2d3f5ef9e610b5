/* The passes of dna-prep(1) that go token by token: the loss mask, the loss weights and the case.
 */
#pragma once

#include "dna/tags.h"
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

typedef enum { TRP_DNA_LETTER, TRP_DNA_SPECIAL, TRP_DNA_INVALID } trp_dna_kind;

/* The tokens of one record. Their ids are bytes, so that each pass is short and vectorises. */
typedef struct {
    const trp_dna_options *options;
    const trp_record *in;
    uint8_t *text;      /* the ids, which are written too */
    uint8_t kinds[256]; /* trp_dna_kind, by id */

    /* The other fields that are written, or NULL. */
    uint8_t *mask;
    float *weights;
    uint8_t *new_labels; /* where the documents had none */
    int32_t *labels;     /* their own */
} trp_dna_tokens;

/* Writes a range of the fields. The mask and the weights go by the case that the targets came in.
 * Tags are left for the caller to mask. Safe on several threads, for ranges that do not overlap. */
void trp_dna_write_targets(const trp_dna_tokens *tokens, trp_dna_range range);
