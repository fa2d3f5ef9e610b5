/* The weights in a file or folder of any format that tev-stat(1) lists, as one record. Files are
 * mapped, so only the tensors that are used get read. */
#pragma once

#include "checkpoint/state.h"

/* Whether path is a folder, a PyTorch or GGUF file, or a file that only makes sense with its
 * folder, such as an index. */
bool trp_is_checkpoint(const char *path);
/* Whether path is a GGUF file, or a folder in which only such files hold weights. */
bool trp_is_gguf(const char *path);
/* Whether path is a regular file of uncompressed safetensors. */
bool trp_is_safetensors_file(const char *path);

/* Reads only names and shapes. A tensor has data if it is contiguous in one file; matrix.h reads
 * strided and sharded tensors too. Close the checkpoint even if this fails. */
TRP_CHECKED int trp_checkpoint_list(trp_checkpoint *checkpoint, const char *path, trp_error *err);
/* Gives one of checkpoint->weights its data, or else the type TRP_OPAQUE. A strided tensor, and one
 * in several chunks, is copied. Refuses tensor-parallel ranks unless splits_known. The caller adds
 * the path. */
TRP_CHECKED int trp_checkpoint_gather(trp_checkpoint *checkpoint, trp_tensor *tensor,
                                      trp_error *err);
/* Lists the checkpoint, and gathers every tensor. */
TRP_CHECKED int trp_checkpoint_open(trp_checkpoint *checkpoint, const char *path, trp_error *err);
void trp_checkpoint_close(trp_checkpoint *checkpoint);

/* The last number in a path after checkpoint, iter or step, as in checkpoint-500, iter_0000500,
 * step500 or step_500; else TRP_UNSET. "." and ".." stand for their full paths. */
int64_t trp_step_in_path(const char *path);
