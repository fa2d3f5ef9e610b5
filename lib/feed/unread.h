/* Packing without reading: the packer plans from the lengths in an index, and each rank then reads
 * the tokens of its own batches alone. */
#pragma once

#include "batch/pack.h"
#include "corpus/indexed_open.h"
#include "feed/blend_order.h"

/* Gives the packer all that is left of a blend's feed. */
TRP_CHECKED int trp_pack_blend(trp_packer *packer, const trp_pack_options *options,
                               trp_blend_order *order, trp_error *err);

/* Gives the packer the documents of a file, and returns 1; or 0, if the file has to be read whole.
 * The set, the arena and the options must outlast the packer's batches. */
TRP_CHECKED int trp_pack_indexed_file(trp_packer *packer, const char *path,
                                      const trp_read_options *options, trp_indexed_set *set,
                                      trp_arena *arena, trp_error *err);

/* Points the plan at copies of its pieces, in the arena, of which none is unread. */
TRP_CHECKED int trp_plan_read(trp_batch_plan *plan, const trp_pack_options *options,
                              trp_indexed_cache *cache, trp_arena *arena, trp_error *err);
