/* The reverse complement, of ids that are ASCII and of the fields that go with them. */
#pragma once

#include "dna/tags.h"
#include "record/record.h"

/* Reverses a segment of every field of the documents in place, and complements input_ids, which are
 * U8, and labels. The tokens of the tags, which lie in the segment in order, stay as they are, and
 * the others change places across them. position_ids stay too. */
void trp_reverse_complement(trp_record *docs, trp_dna_range segment, const trp_dna_range *tags,
                            size_t tag_count);
