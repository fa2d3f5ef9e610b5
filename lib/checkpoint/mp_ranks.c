#include "checkpoint/mp_ranks.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/path.h"

static int read_shard(trp_checkpoint *checkpoint, const char *path, const char *name,
                      trp_stored *shard, int64_t *step, trp_error *err)
{
    trp_torch torch;
    trp_buf list = {0};
    int rc = trp_checkpoint_map_torch(checkpoint, path, &torch, &list, err);
    *shard = trp_stored_find(&list, name);
    trp_buf_free(&list);
    *step = rc == 0 ? trp_torch_step(&torch) : TRP_UNSET;
    return rc;
}

int trp_mp_ranks_stack(trp_checkpoint *checkpoint, const trp_mp_ranks *ranks, trp_tensor *matrix,
                       trp_buf *chunks, trp_error *err)
{
    trp_arena *arena = &checkpoint->arena;
    int64_t step, first_step = TRP_UNSET;
    if (matrix->ndim > 2)
        return trp_fail(err, "tensor-parallel shards of more than two dimensions, such as those of "
                             "fused experts, are not joined; export it for Hugging Face");
    matrix->shape[0] = 0;
    for (int64_t i = 0; i < ranks->count; i++) {
        const char *file =
            trp_arena_printf(arena, "%s%02" PRId64 "%s", ranks->prefix, i, ranks->suffix);
        trp_stored chunk = {0};
        if (read_shard(checkpoint, trp_path_join(ranks->folder, file, arena), matrix->name, &chunk,
                       &step, err) < 0)
            return trp_fail_at(err, "%s", file);
        first_step = i ? first_step : step;
        if (step != first_step)
            return trp_fail(err, "%s: it is of another iteration than the first rank", file);
        if (chunk.tensor.ndim != matrix->ndim)
            return trp_fail(err, "%s: it lacks this %s", file,
                            matrix->ndim == 1 ? "vector" : "matrix");
        *(matrix->ndim == 1 ? &chunk.col : &chunk.row) = matrix->shape[0];
        matrix->shape[0] += chunk.unreadable ? 0 : chunk.tensor.shape[0];
        if (matrix->ndim == 1) {
            chunk.tensor.ndim = 2;
            chunk.tensor.shape[1] = chunk.tensor.shape[0];
            chunk.tensor.shape[0] = 1;
        }
        trp_buf_add(chunks, &chunk, sizeof chunk);
    }
    return 0;
}

int trp_mp_ranks_count(trp_mp_ranks *ranks, int64_t saved, trp_arena *arena, trp_error *err)
{
    trp_strings names;
    size_t prefix = strlen(ranks->prefix);
    if (trp_folder_match(ranks->folder, "*", &names, arena, err) < 0)
        return -1;
    ranks->count = 1;
    for (size_t i = 0; i < names.count; i++) {
        int64_t rank = strncmp(names.at[i], ranks->prefix, prefix)
                           ? 0
                           : strtoll(names.at[i] + prefix, NULL, 10);
        if (rank >= ranks->count && rank < INT64_MAX)
            ranks->count = rank + 1;
    }
    if (saved != TRP_UNSET && saved != ranks->count)
        return trp_fail(err,
                        "%s: it was saved by %" PRId64 " tensor-parallel ranks, but has the "
                        "files of %" PRId64,
                        ranks->folder, saved, ranks->count);
    return 0;
}
