/* What the readers of the formats share. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "checkpoint/torch.h"

/* Adds to checkpoint->stored the tensors that the file at path holds or lists. */
typedef int trp_format_reader(trp_checkpoint *checkpoint, const char *path, trp_error *err);

/* Errors name the file. */
trp_format_reader trp_read_weights_file; /* safetensors, PyTorch or GGUF, by content */
trp_format_reader trp_read_index;        /* Hugging Face's list of shards */
trp_format_reader trp_read_loose_shards; /* all .safetensors files of the folder at path */
trp_format_reader trp_read_dcp;          /* .metadata */
trp_format_reader trp_read_mp_ranks;     /* the file of Megatron's first rank */

/* Errors do not name the file. */
trp_format_reader trp_read_gguf;

/* These keep a file mapped until the checkpoint is closed. Errors do not name it. */
TRP_CHECKED int trp_checkpoint_map(trp_checkpoint *checkpoint, const char *path, trp_bytes *file,
                                   trp_error *err);
/* Appends the tensors of a PyTorch file to list. */
TRP_CHECKED int trp_checkpoint_map_torch(trp_checkpoint *checkpoint, const char *path,
                                         trp_torch *torch, trp_buf *list, trp_error *err);
