#include "checkpoint/dcp_safetensors.h"

#include "format/safetensors.h"

/* sharding maps each name to {"saved_offsets": [row, column, ...]}. */
static int read_saved_offsets(trp_stored *chunk, const trp_meta *sharding, trp_arena *arena,
                              trp_error *err)
{
    const char *text = trp_meta_get(sharding, chunk->tensor.name);
    trp_meta entry;
    trp_ints offsets = {0};
    if (!text || trp_meta_read(&entry, text, strlen(text), arena, err) < 0 ||
        trp_meta_ids(&entry, "saved_offsets", &offsets, arena, err) < 0 ||
        offsets.count != (size_t)chunk->tensor.ndim)
        return trp_fail(err, "\"%.200s\" lacks saved_offsets for its dimensions",
                        chunk->tensor.name);
    int64_t *copy = trp_arena_zeroed(arena, TRP_MAX_DIMS, sizeof *copy);
    for (size_t d = 0; d < offsets.count; d++)
        copy[d] = offsets.at[d];
    chunk->offsets = copy;
    return 0;
}

int trp_safetensors_list(trp_source *source, trp_buf *list, trp_arena *arena, trp_error *err)
{
    trp_record file;
    trp_frame_keys keys;
    trp_meta sharding;
    size_t size;
    if (trp_safetensors_read(source, &file, &keys, &size, arena, err) < 0)
        return -1;
    const char *info = keys.dcp_sharding_info;
    if (info && trp_meta_read(&sharding, info, strlen(info), arena, err) < 0)
        return trp_fail_at(err, "DCP_SHARDING_INFO");
    for (size_t i = 0; i < file.count; i++) {
        trp_stored stored = {.tensor = file.tensors[i]};
        if (info && read_saved_offsets(&stored, &sharding, arena, err) < 0)
            return trp_fail_at(err, "DCP_SHARDING_INFO");
        trp_buf_add(list, &stored, sizeof stored);
    }
    return 0;
}

static const int64_t *offsets_of(const trp_stored *chunk)
{
    static const int64_t origin[TRP_MAX_DIMS];
    return chunk->offsets ? chunk->offsets : origin;
}

typedef struct {
    const trp_stored *at;
    size_t count;
} chunk_list;

static int find_chunks(trp_checkpoint *checkpoint, trp_tensor *matrix, trp_buf *chunks,
                       trp_error *err)
{
    const chunk_list *all = checkpoint->layout;
    for (const trp_stored *chunk = all->at; chunk < all->at + all->count; chunk++)
        if (trp_same(chunk->tensor.name, matrix->name) &&
            !trp_stored_add_blocks(*chunk, offsets_of(chunk), matrix, chunks))
            return trp_fail(err, "its saved_offsets are too large");
    return 0;
}

static bool are_of_one_tensor(const trp_stored *a, const trp_stored *b)
{
    return a->offsets && b->offsets && a->tensor.ndim == b->tensor.ndim &&
           trp_same(a->tensor.name, b->tensor.name);
}

void trp_join_safetensors_chunks(trp_checkpoint *checkpoint)
{
    trp_stored *stored = TRP_ITEMS(checkpoint->stored, trp_stored);
    size_t count = TRP_LENGTH(checkpoint->stored, trp_stored), tensors = 0;
    bool split = false;
    for (size_t i = 0; i < count; i++) {
        split |= i && are_of_one_tensor(&stored[i - 1], &stored[i]);
        for (int d = 0; d < stored[i].tensor.ndim; d++)
            split |= offsets_of(&stored[i])[d] != 0;
    }
    if (!split || checkpoint->find_chunks)
        return;
    chunk_list all = {.at = trp_arena_copy(&checkpoint->arena, stored, checkpoint->stored.size),
                      .count = count};
    for (size_t i = 0; i < count; i++) {
        const trp_stored *chunk = &all.at[i];
        if (!i || !are_of_one_tensor(chunk - 1, chunk)) {
            stored[tensors] = (trp_stored){.tensor = chunk->tensor};
            stored[tensors++].tensor.data = NULL;
        }
        /* No file has the whole shape, so a tensor ends where its last chunk does. */
        int64_t *shape = stored[tensors - 1].tensor.shape;
        for (int d = 0; d < chunk->tensor.ndim; d++)
            shape[d] = TRP_MAX(shape[d], offsets_of(chunk)[d] + chunk->tensor.shape[d]);
    }
    checkpoint->stored.size = tensors * sizeof *stored;
    checkpoint->layout = trp_arena_copy(&checkpoint->arena, &all, sizeof all);
    checkpoint->find_chunks = find_chunks;
    checkpoint->ranks_unknown = true;
}
