/* An open checkpoint, as the readers of the formats fill it in. */
#pragma once

#include "checkpoint/torch.h"
#include "io/source.h"

typedef struct trp_checkpoint trp_checkpoint;

/* Appends a trp_stored for each chunk of a sharded tensor, taken as a matrix. If the first rank's
 * file gave only a local shape, sets the matrix's global shape. */
typedef int trp_chunk_finder(trp_checkpoint *checkpoint, trp_tensor *matrix, trp_buf *chunks,
                             trp_error *err);

struct trp_checkpoint {
    trp_record weights;   /* sorted by name; valid until the checkpoint is closed */
    int64_t step;         /* the training step that was saved, or TRP_UNSET */
    bool ranks_unknown;   /* no file has the global shapes, so a missing last rank would not show */
    bool tensor_parallel; /* saved by several TP ranks; weights has rank 0's shapes */
    bool splits_known;    /* its files say how those ranks split each tensor */

    /* Private to the readers. */
    trp_buf stored;                /* a trp_stored for each of the weights, in their order */
    trp_chunk_finder *find_chunks; /* NULL unless tensors are sharded */
    const void *layout;            /* what find_chunks needs */
    trp_buf sources, maps;
    trp_buf files; /* what was mapped, so that no file is mapped or unpickled twice */
    size_t mapped; /* bytes in maps */
    size_t copied; /* bytes that trp_checkpoint_gather has allocated */
    trp_arena arena;
};

/* Sorts checkpoint->stored by name. */
void trp_checkpoint_sort(trp_checkpoint *checkpoint);

/* Maps a file until the checkpoint is closed. The caller adds the path to an error. */
TRP_CHECKED int trp_checkpoint_map(trp_checkpoint *checkpoint, const char *path, trp_bytes *file,
                                   trp_error *err);
/* Maps a PyTorch file likewise, and appends its tensors to list unless that is NULL. */
TRP_CHECKED int trp_checkpoint_map_torch(trp_checkpoint *checkpoint, const char *path,
                                         trp_torch *torch, trp_buf *list, trp_error *err);
