/* Safetensors as PyTorch's distributed checkpoints write them: each rank's file has a chunk of a
 * tensor under the tensor's name, and DCP_SHARDING_INFO in __metadata__ gives the chunk's offsets.
 */
#pragma once

#include "checkpoint/state.h"

/* Appends a trp_stored to list for each tensor of the safetensors file that starts the source,
 * with its offsets if the file gives them. The caller adds the path to an error. */
TRP_CHECKED int trp_safetensors_list(trp_source *source, trp_buf *list, trp_arena *arena,
                                     trp_error *err);

/* Whether a tensor of the file at path may be one rank's chunk even if its offsets are 0. DCP calls
 * a file model-N-of-M if it holds whole tensors, and otherwise puts shard-RANK- before that. */
static inline bool trp_may_be_one_rank(const char *path, const trp_stored *stored)
{
    return stored->offsets && strncmp(basename(path), "model", strlen("model")) != 0;
}

/* Replaces the chunks in checkpoint->stored, which is sorted, by their tensors. Does nothing if
 * each tensor is whole. */
void trp_join_safetensors_chunks(trp_checkpoint *checkpoint);
