/* Megatron's folders mp_rank_TT[_PPP][_EEE], each with a PyTorch file. The embedding is on the
 * first pipeline stage, and each tensor-parallel rank TT has some of its rows. */
#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/path.h"
#include "checkpoint/format.h"

static const char STEM[] = "mp_rank_";

typedef struct {
    const char *folder;
    const char *ending; /* of a rank's path, after TT */
    int64_t count;
} ranks;

/* Appends the rank's part of the matrix, below the rows that it has so far. */
static int add_rank(trp_checkpoint *checkpoint, const char *path, trp_tensor *matrix,
                    trp_buf *chunks, trp_error *err)
{
    trp_torch torch;
    trp_buf list = {0};
    trp_stored chunk = {0};
    int rc = trp_checkpoint_map_torch(checkpoint, path, &torch, &list, err);
    for (size_t i = 0; i < TRP_LENGTH(list, trp_stored); i++)
        if (trp_same(TRP_ITEMS(list, trp_stored)[i].tensor.name, matrix->name))
            chunk = TRP_ITEMS(list, trp_stored)[i];
    trp_buf_free(&list);
    if (rc < 0)
        return -1;
    if (trp_torch_step(&torch) != checkpoint->step)
        return trp_fail(err, "it is of another iteration than the first rank");
    if (chunk.tensor.ndim != 2)
        return trp_fail(err, "it lacks this matrix");
    chunk.row = matrix->shape[0];
    matrix->shape[0] += chunk.unreadable ? 0 : chunk.tensor.shape[0];
    trp_buf_add(chunks, &chunk, sizeof chunk);
    return 0;
}

static int find_chunks(trp_checkpoint *checkpoint, trp_tensor *matrix, trp_buf *chunks,
                       trp_error *err)
{
    const ranks *r = checkpoint->layout;
    matrix->shape[0] = 0;
    for (int64_t i = 0; i < r->count; i++) {
        const char *path = trp_arena_printf(&checkpoint->arena, "%s/%s%02" PRId64 "%s", r->folder,
                                            STEM, i, r->ending);
        if (add_rank(checkpoint, path, matrix, chunks, err) < 0)
            return trp_fail_at(err, "%s", path + strlen(r->folder) + 1);
    }
    return 0;
}

/* Counts up to the highest rank that is there, so that a missing one is noticed. */
static int count_ranks(ranks *r, trp_error *err)
{
    DIR *dir = opendir(r->folder);
    if (!dir)
        return trp_fail(err, "%s: %s", r->folder, strerror(errno));
    for (const struct dirent *entry; (entry = readdir(dir));) {
        if (strncmp(entry->d_name, STEM, strlen(STEM)) != 0)
            continue;
        int64_t rank = strtoll(entry->d_name + strlen(STEM), NULL, 10);
        if (rank >= r->count && rank < INT64_MAX)
            r->count = rank + 1;
    }
    closedir(dir);
    return 0;
}

int trp_read_mp_ranks(trp_checkpoint *checkpoint, const char *path, trp_error *err)
{
    trp_arena *arena = &checkpoint->arena;
    trp_torch torch;
    if (trp_checkpoint_map_torch(checkpoint, path, &torch, &checkpoint->stored, err) < 0)
        return trp_fail_at(err, "%s", path);
    ranks r = {trp_path_folder(trp_path_folder(path, arena), arena)};
    r.ending = strstr(path + strlen(r.folder), STEM) + strlen("mp_rank_00");
    if (count_ranks(&r, err) < 0)
        return -1;
    int64_t saved =
        trp_py_size(trp_py_get(trp_py_get(torch.root, "args"), "tensor_model_parallel_size"));
    if (saved != TRP_UNSET && saved != r.count)
        return trp_fail(err,
                        "%s: it was saved by %" PRId64 " tensor-parallel ranks, but has the "
                        "folders of %" PRId64,
                        r.folder, saved, r.count);
    checkpoint->step = trp_torch_step(&torch);
    checkpoint->layout = trp_arena_copy(arena, &r, sizeof r);
    checkpoint->find_chunks = find_chunks;
    return 0;
}
