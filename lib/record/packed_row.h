/* Rows that are already packed: several documents end to end, with lists that mark where each
 * begins. trainpipe-stream(5) has the rules. */
#pragma once

#include "record/record.h"

/* Flat lists of numbers; each may be NULL. */
typedef struct {
    const trp_tensor *seq_lengths, *position_ids;
} trp_row_marks;

/* Takes a record of one document that is not yet converted, and divides it where the marks or its
 * attention_mask say. That mask is then 0 or 1. All documents have the row's doc_id and
 * document fields, and the first has its bytes. */
TRP_CHECKED int trp_row_unpack(trp_record *row, trp_row_marks marks, trp_arena *arena,
                               trp_error *err);

/* Warns if converted documents have a field position_ids that restarts within one of them. */
void trp_warn_if_packed(const trp_record *docs);
