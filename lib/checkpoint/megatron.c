/* Megatron's folders mp_rank_TT[_PPP][_EEE], each with a PyTorch file. The embedding is on the
 * first pipeline stage, and each tensor-parallel rank TT has some of its rows. */
#include "base/path.h"
#include "checkpoint/mp_ranks.h"

static int find_chunks(trp_checkpoint *checkpoint, trp_tensor *matrix, trp_buf *chunks,
                       trp_error *err)
{
    return trp_mp_ranks_stack(checkpoint, checkpoint->layout, matrix, chunks, err);
}

int trp_read_megatron(trp_checkpoint *checkpoint, const char *path, trp_error *err)
{
    trp_arena *arena = &checkpoint->arena;
    trp_torch torch;
    if (trp_checkpoint_map_torch(checkpoint, path, &torch, &checkpoint->stored, err) < 0)
        return trp_fail_at(err, "%s", path);
    trp_mp_ranks ranks = {.folder = trp_path_folder(trp_path_folder(path, arena), arena),
                          .prefix = "mp_rank_"};
    ranks.suffix = strstr(path + strlen(ranks.folder), ranks.prefix) + strlen("mp_rank_00");
    const trp_py *saved = trp_py_get(trp_py_get(torch.root, "args"), "tensor_model_parallel_size");
    if (trp_mp_ranks_count(&ranks, trp_py_size(saved), arena, err) < 0)
        return -1;
    checkpoint->step = trp_torch_step(&torch);
    checkpoint->layout = trp_arena_copy(arena, &ranks, sizeof ranks);
    checkpoint->find_chunks = find_chunks;
    checkpoint->tensor_parallel = ranks.count > 1;
    return 0;
}
