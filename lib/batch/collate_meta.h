/* Writes the meta of a planned batch, in the arena. */
#pragma once

#include "batch/options.h"
#include "batch/piece.h"

/* meta.fields: a list like doc_ids for each kept name that is no tensor of the batch, and for the
 * fields of groups. Call it once the batch has its per-token tensors. */
void trp_collate_doc_fields(const trp_pack_options *options, const trp_batch_plan *plan,
                            bool has_filler, trp_record *batch, trp_arena *arena);

/* The keys that describe the batch as a whole: its objective, step, padding and text. */
void trp_collate_meta(const trp_pack_options *options, const trp_batch_plan *plan,
                      const trp_layout *layout, int64_t loss_tokens, trp_record *batch,
                      trp_arena *arena);
