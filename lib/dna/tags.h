/* Finds Evo 2's phylogenetic tags, such as |d__Bacteria;p__Bacillota|, in DNA. A window may begin
 * or end within a tag, so a bar alone does not say on which side the tag lies. dna-prep(1) gives
 * the rules, which are those of BioNeMo's mask_phylogenetic_tags. */
#pragma once

#include "base/memory.h"

/* Tokens first to end - 1. */
typedef struct {
    int64_t first, end;
} trp_dna_range;

/* By byte: an IUPAC code in either case, or one of - @ #. */
extern const bool trp_is_dna_letter[256];

/* In either case. A sum, since compilers make of | a bit test that does not vectorise. */
static inline uint8_t trp_is_acgt(uint8_t c)
{
    c |= 32;
    return (uint8_t)((c == 'a') + (c == 'c') + (c == 'g') + (c == 't'));
}

/* Appends to tags a trp_dna_range for each bar and each tag of a segment of the text that has no
 * special token. They are in order and do not overlap. */
void trp_find_tags(const uint8_t *text, trp_dna_range segment, trp_buf *tags);
