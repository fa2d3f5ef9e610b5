/* The weights of a Hugging Face folder, in one file or sharded, as one record. Files are mapped, so
 * only the tensors that are used get read. */
#pragma once

#include "io/source.h"
#include "record/record.h"

typedef struct {
    trp_record weights; /* sorted by name; lasts until the checkpoint is closed */
    trp_buf sources;
    trp_arena arena;
} trp_checkpoint;

bool trp_is_folder(const char *path);

/* Close it even if this fails. */
TRP_CHECKED int trp_checkpoint_open(trp_checkpoint *checkpoint, const char *folder, trp_error *err);
void trp_checkpoint_close(trp_checkpoint *checkpoint);

/* The last number in a path after checkpoint, iter or step, as in checkpoint-500, iter_0000500,
 * step500 or step_500; else TRP_UNSET. */
int64_t trp_step_in_path(const char *path);
