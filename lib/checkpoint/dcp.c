/* PyTorch's distributed checkpoints. The pickle .metadata has the shape of each tensor, and for
 * each chunk its place in the tensor and in a data file. A chunk is a whole PyTorch file, or a
 * tensor of a safetensors file. Without collectives, each rank writes a __RANK.metadata that has
 * only its own chunks. */
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/path.h"
#include "checkpoint/dcp_safetensors.h"
#include "checkpoint/readers.h"
#include "format/sniff.h"

typedef struct {
    const char *folder;
    /* For each metadata file, a dict from (fqn, offset) to (relative_path, offset, length). */
    const trp_py **storage_data;
    size_t count;
} dcp;

/* Where one chunk, or one value that is no tensor, is saved. */
typedef struct {
    const char *file;
    int64_t offset, length;
    const trp_py *chunk_offsets; /* of the chunk within its tensor */
} storage_info;

static int by_file(const void *a, const void *b)
{
    return strcmp(((const storage_info *)a)->file, ((const storage_info *)b)->file);
}

static int add_storage_infos(const trp_py *dict, const char *name, trp_buf *infos, trp_error *err)
{
    for (size_t i = 0; i < dict->count; i += 2) {
        const trp_py *key = dict->items[i], *value = dict->items[i + 1];
        if (!trp_same(trp_py_text(trp_py_get(key, "fqn"), TRP_PY_TEXT), name))
            continue;
        storage_info p = {.file = trp_py_text(trp_py_get(value, "relative_path"), TRP_PY_TEXT),
                          .offset = trp_py_size(trp_py_get(value, "offset")),
                          .length = trp_py_size(trp_py_get(value, "length")),
                          .chunk_offsets = trp_py_get(key, "offset")};
        const char *transform =
            trp_py_text(trp_py_item(trp_py_get(value, "transform_descriptors"), 0), TRP_PY_TEXT);
        if (!p.file || strnlen(p.file, TRP_MAX_NAME) == TRP_MAX_NAME || strchr(p.file, '/') ||
            p.offset < 0 || p.length < 0)
            return trp_fail(err, ".metadata does not give each chunk a place within the folder");
        if (transform)
            return trp_fail(err, "it was saved through the extension %.64s, which is not read",
                            transform);
        trp_buf_add(infos, &p, sizeof p);
    }
    return 0;
}

static int find_storage_infos(const dcp *d, const char *name, trp_buf *infos, trp_error *err)
{
    for (size_t i = 0; i < d->count; i++)
        if (add_storage_infos(d->storage_data[i], name, infos, err) < 0)
            return -1;
    if (infos->size)
        qsort(infos->data, TRP_LENGTH(*infos, storage_info), sizeof(storage_info), by_file);
    return 0;
}

static int open_saved_value(trp_bytes file, const storage_info *p, trp_torch *torch,
                            trp_arena *arena, trp_error *err)
{
    trp_bytes rest = trp_bytes_from(file, (uint64_t)p->offset);
    trp_bytes saved = trp_bytes_take(&rest, (uint64_t)p->length);
    if (saved.truncated)
        return trp_fail(err,
                        "cut short: it has %zu bytes, but .metadata puts %" PRId64 " at %" PRId64,
                        file.size, p->length, p->offset);
    if (!trp_bytes_start_with(saved, "PK\3\4"))
        return trp_fail(
            err, "what lies at byte %" PRId64 " is neither torch.save's format nor safetensors",
            p->offset);
    return trp_torch_open(torch, saved, arena, err);
}

/* Sets chunk->tensor.ndim to -1 if the value is no tensor. */
static int read_torch_chunk(trp_bytes file, const storage_info *p, trp_stored *chunk,
                            trp_arena *arena, trp_error *err)
{
    trp_torch torch;
    *chunk = (trp_stored){.tensor.ndim = -1};
    if (open_saved_value(file, p, &torch, arena, err) < 0)
        return -1;
    return trp_torch_tensor(&torch, torch.root, chunk, err);
}

/* All tensors of a data file have one offset: that of the safetensors file that holds them. */
static int read_safetensors_chunk(trp_bytes rest, const storage_info *p, const trp_tensor *whole,
                                  const int64_t *offsets, trp_stored *chunk, trp_arena *arena,
                                  trp_error *err)
{
    trp_source source = {.data = rest.data, .size = rest.size, .ended = true, .mapped = true};
    trp_buf list = {0};
    int rc = trp_safetensors_list(&source, &list, arena, err);
    *chunk = trp_stored_find(&list, whole->name);
    trp_buf_free(&list);
    if (rc == 0 && (chunk->tensor.ndim != whole->ndim ||
                    (chunk->offsets &&
                     memcmp(chunk->offsets, offsets, (size_t)whole->ndim * sizeof *offsets) != 0)))
        return trp_fail(err, "it lacks a chunk that .metadata puts at byte %" PRId64, p->offset);
    return rc;
}

/* *taken counts the file's bytes that the tensor's chunks use; more than its size means overlap. */
static int add_chunk(trp_bytes file, const storage_info *p, const trp_tensor *whole,
                     trp_buf *chunks, size_t *taken, trp_arena *arena, trp_error *err)
{
    trp_bytes rest = trp_bytes_from(file, (uint64_t)p->offset);
    bool safetensors = trp_starts_as_frame(rest.data, rest.size);
    int64_t offsets[TRP_MAX_DIMS] = {0};
    int ndim = trp_py_sizes(p->chunk_offsets, offsets, TRP_MAX_DIMS);
    trp_arena scratch = {0};
    trp_stored chunk;
    int rc = safetensors ? read_safetensors_chunk(rest, p, whole, offsets, &chunk, &scratch, err)
                         : read_torch_chunk(file, p, &chunk, &scratch, err);
    if (rc >= 0) {
        chunk.tensor.name = whole->name;
        chunk.offsets = NULL;
        chunk.unreadable = trp_arena_text(arena, chunk.unreadable);
    }
    trp_arena_free(&scratch);
    if (rc < 0)
        return -1;
    if (ndim != whole->ndim || (chunk.tensor.ndim != ndim && !chunk.unreadable) ||
        !trp_stored_add_blocks(chunk, offsets, whole, chunks))
        return trp_fail(err, "the chunk at byte %" PRId64 " is not part of a %s", p->offset,
                        whole->ndim == 2 ? "matrix" : "tensor of this shape");
    if ((*taken += safetensors ? rest.size : (size_t)p->length) > file.size)
        return trp_fail(err, ".metadata puts several chunks in the same bytes");
    return 0;
}

static int find_chunks(trp_checkpoint *checkpoint, trp_tensor *matrix, trp_buf *chunks,
                       trp_error *err)
{
    const dcp *d = checkpoint->layout;
    trp_arena *arena = &checkpoint->arena;
    trp_buf infos = {0};
    trp_bytes file = {0};
    size_t taken = 0;
    int rc = find_storage_infos(d, matrix->name, &infos, err);
    for (size_t i = 0; rc == 0 && i < TRP_LENGTH(infos, storage_info); i++) {
        const storage_info *p = &TRP_ITEMS(infos, storage_info)[i];
        if (!i || by_file(p - 1, p)) {
            taken = 0;
            rc = trp_checkpoint_map(checkpoint, trp_path_join(d->folder, p->file, arena), &file,
                                    err);
        }
        if (rc == 0)
            rc = add_chunk(file, p, matrix, chunks, &taken, arena, err);
        if (rc < 0)
            trp_error_prefix(err, "%s", p->file);
    }
    trp_buf_free(&infos);
    return rc;
}

/* Plain PyTorch saves a number as it saves a chunk. */
static int read_saved_step(trp_checkpoint *checkpoint, const char *key, trp_error *err)
{
    const dcp *d = checkpoint->layout;
    trp_buf infos = {0};
    int rc = find_storage_infos(d, key, &infos, err);
    if (rc == 0 && infos.size) {
        const storage_info *p = TRP_ITEMS(infos, storage_info);
        const char *path = trp_path_join(d->folder, p->file, &checkpoint->arena);
        trp_bytes file;
        trp_torch torch;
        if (trp_checkpoint_map(checkpoint, path, &file, err) < 0 ||
            open_saved_value(file, p, &torch, &checkpoint->arena, err) < 0)
            rc = trp_fail_at(err, "%s", p->file);
        else
            checkpoint->step = trp_py_size(torch.root);
    }
    trp_buf_free(&infos);
    return rc < 0 ? trp_fail_at(err, "%s", d->folder) : 0;
}

/* Megatron-Core and NeMo keep whatever is not sharded in common.pt. */
static int read_step(trp_checkpoint *checkpoint, const dcp *d, trp_error *err)
{
    const char *path = trp_path_join(d->folder, "common.pt", &checkpoint->arena);
    if (access(path, F_OK) == 0) {
        trp_bytes file;
        trp_torch torch;
        if (trp_checkpoint_map(checkpoint, path, &file, err) < 0 ||
            trp_torch_open(&torch, file, &checkpoint->arena, err) < 0)
            return trp_fail_at(err, "%s", path);
        checkpoint->step = trp_torch_step(&torch);
    }
    for (const char *const *key = trp_step_keys; *key && checkpoint->step == TRP_UNSET; key++)
        if (read_saved_step(checkpoint, *key, err) < 0)
            return -1;
    return 0;
}

static int read_metadata(trp_checkpoint *checkpoint, dcp *d, const char *path, trp_error *err)
{
    trp_arena *arena = &checkpoint->arena;
    trp_bytes file;
    const trp_py *root;
    if (trp_checkpoint_map(checkpoint, path, &file, err) < 0 ||
        trp_pickle_read(file, &root, arena, err) < 0)
        return -1;
    const trp_py *tensors = trp_py_get(root, "state_dict_metadata");
    const trp_py *infos = trp_py_get(root, "storage_data");
    if (!tensors || tensors->kind != TRP_PY_DICT || !infos || infos->kind != TRP_PY_DICT)
        return trp_fail(err, "it lacks state_dict_metadata or storage_data");
    d->storage_data = trp_arena_extend(arena, d->storage_data, d->count, sizeof(trp_py *));
    d->storage_data[d->count++] = infos;
    for (size_t i = 0; i < tensors->count; i += 2) {
        trp_tensor t = {.name = trp_py_text(tensors->items[i], TRP_PY_TEXT), .dtype = TRP_OPAQUE};
        t.ndim = trp_py_sizes(trp_py_get(tensors->items[i + 1], "size"), t.shape, TRP_MAX_DIMS);
        if (!t.name || strnlen(t.name, TRP_MAX_NAME) == TRP_MAX_NAME)
            return trp_fail(err, "a tensor has no name, or too long a one");
        if (t.ndim >= 0)
            trp_buf_add(&checkpoint->stored, &(trp_stored){.tensor = t}, sizeof(trp_stored));
    }
    return 0;
}

/* Keeps one entry for a tensor that several ranks list. If they disagree on its shape, it gets the
 * largest, which its chunks then fail to make up. */
static void merge_entries(trp_checkpoint *checkpoint)
{
    trp_checkpoint_sort(checkpoint);
    trp_stored *stored = TRP_ITEMS(checkpoint->stored, trp_stored);
    size_t kept = 0;
    for (size_t i = 0; i < TRP_LENGTH(checkpoint->stored, trp_stored); i++) {
        if (!kept || !trp_same(stored[kept - 1].tensor.name, stored[i].tensor.name))
            stored[kept++] = stored[i];
        int64_t *shape = stored[kept - 1].tensor.shape;
        for (int d = 0; d < TRP_MAX_DIMS; d++)
            shape[d] = TRP_MAX(shape[d], stored[i].tensor.shape[d]);
    }
    checkpoint->stored.size = kept * sizeof *stored;
}

/* Counts up to the highest rank that left any file, so that a rank without metadata is noticed. */
static int read_each_rank(trp_checkpoint *checkpoint, dcp *d, trp_error *err)
{
    trp_arena *arena = &checkpoint->arena;
    trp_strings names;
    int64_t last = 0;
    if (trp_folder_match(d->folder, "__[0-9]*", &names, arena, err) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++) {
        int64_t rank = strtoll(names.at[i] + strlen("__"), NULL, 10);
        last = TRP_MAX(last, rank);
    }
    for (int64_t rank = 0; rank <= last; rank++) {
        const char *path = trp_path_join(
            d->folder, trp_arena_printf(arena, "__%" PRId64 ".metadata", rank), arena);
        if (read_metadata(checkpoint, d, path, err) < 0)
            return trp_fail_at(err, "%s", path);
    }
    merge_entries(checkpoint);
    return 0;
}

int trp_read_dcp(trp_checkpoint *checkpoint, const char *path, trp_error *err)
{
    dcp d = {.folder = trp_path_folder(path, &checkpoint->arena)};
    if (!trp_same(basename(path), ".metadata")) {
        if (read_each_rank(checkpoint, &d, err) < 0)
            return -1;
    } else if (read_metadata(checkpoint, &d, path, err) < 0) {
        return trp_fail_at(err, "%s", path);
    }
    checkpoint->layout = trp_arena_copy(&checkpoint->arena, &d, sizeof d);
    checkpoint->find_chunks = find_chunks;
    return read_step(checkpoint, &d, err);
}
