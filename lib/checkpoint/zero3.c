/* DeepSpeed's folders at ZeRO stage 3, where "module" holds empty tensors. Each parameter is
 * flattened, padded, and cut into equal partitions, one a data-parallel rank. A rank's optimizer
 * file has its partitions end to end in fp32_flat_groups, in the order of param_shapes. Those of
 * frozen parameters are in its model file, under frozen_param_fragments. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/path.h"
#include "checkpoint/readers.h"

typedef struct {
    const char *name; /* as in the list of weights: "module." and the key */
    const trp_py *shape;
    int64_t size;   /* of one partition, in elements */
    int64_t offset; /* within a rank's flat groups; TRP_UNSET if frozen */
} parameter;

typedef struct {
    const char *folder;
    const char *optimizer_prefix; /* of the optimizer files' names */
    int64_t ranks;
    int64_t flat_size; /* elements in a rank's flat groups */
    parameter *parameters;
    size_t count;
} zero3;

static const char MODULE[] = "module.";

/* Appends the parameters of a dict from names to shapes. */
static int add_parameters(zero3 *z, const trp_py *shapes, bool frozen, trp_arena *arena,
                          trp_error *err)
{
    for (size_t i = 0; shapes && shapes->kind == TRP_PY_DICT && i < shapes->count; i += 2) {
        const char *key = trp_py_text(shapes->items[i], TRP_PY_TEXT);
        int64_t shape[TRP_MAX_DIMS];
        int ndim = trp_py_sizes(shapes->items[i + 1], shape, TRP_MAX_DIMS);
        double numel = 1;
        for (int d = 0; d < ndim; d++)
            numel *= (double)shape[d];
        if (!key || ndim < 0 || numel + (double)z->flat_size > 0x1p53 || z->count == 1 << 20)
            return trp_fail(err, "its list of parameter shapes is damaged");
        parameter p = {.name = trp_arena_printf(arena, "%s%.*s", MODULE, TRP_MAX_NAME, key),
                       .shape = shapes->items[i + 1],
                       .size = trp_divide_up((int64_t)numel, z->ranks),
                       .offset = frozen ? TRP_UNSET : z->flat_size};
        z->flat_size += frozen ? 0 : p.size;
        z->parameters = trp_arena_extend(arena, z->parameters, z->count, sizeof p);
        z->parameters[z->count++] = p;
    }
    return 0;
}

static bool is_flat(const trp_stored *stored)
{
    return stored->tensor.ndim == 1 && !stored->strided && !stored->unreadable;
}

static const void *element_at(const trp_tensor *vector, int64_t index)
{
    return (const char *)vector->data + (size_t)index * trp_dtype_size(vector->dtype);
}

/* find_trained and find_frozen set partition->data and dtype. data stays NULL if the file's sizes
 * are not those that the parameter shapes give. */
static int find_trained(const zero3 *z, const trp_torch *torch, const parameter *p,
                        trp_tensor *partition, trp_error *err)
{
    const trp_py *groups =
        trp_py_get(trp_py_get(torch->root, "optimizer_state_dict"), "fp32_flat_groups");
    int64_t start = 0;
    for (size_t i = 0; trp_py_item(groups, i) && start <= z->flat_size; i++) {
        trp_stored group;
        int rc = trp_torch_tensor(torch, trp_py_item(groups, i), &group, err);
        if (rc < 0)
            return -1;
        if (!rc || !is_flat(&group))
            continue;
        if (start <= p->offset && p->offset + p->size <= start + group.tensor.shape[0]) {
            partition->dtype = group.tensor.dtype;
            partition->data = element_at(&group.tensor, p->offset - start);
        }
        start += group.tensor.shape[0];
    }
    if (start != z->flat_size)
        partition->data = NULL;
    return 0;
}

static void find_frozen(const trp_buf *tensors, const parameter *p, trp_tensor *partition,
                        trp_arena *arena)
{
    const char *name =
        trp_arena_printf(arena, "frozen_param_fragments.%s", p->name + strlen(MODULE));
    trp_stored fragment = trp_stored_find(tensors, name);
    if (is_flat(&fragment) && fragment.tensor.shape[0] == p->size)
        *partition = fragment.tensor;
}

static int read_partition(trp_checkpoint *checkpoint, const parameter *p, int64_t rank,
                          trp_tensor *partition, trp_error *err)
{
    const zero3 *z = checkpoint->layout;
    trp_arena *arena = &checkpoint->arena;
    bool frozen = p->offset == TRP_UNSET;
    const char *file =
        trp_arena_printf(arena, "%szero_pp_rank_%" PRId64 "_mp_rank_00_%s_states.pt",
                         frozen ? "" : z->optimizer_prefix, rank, frozen ? "model" : "optim");
    trp_torch torch;
    trp_buf tensors = {0};
    int rc = trp_checkpoint_map_torch(checkpoint, trp_path_join(z->folder, file, arena), &torch,
                                      frozen ? &tensors : NULL, err);
    if (rc == 0 && frozen)
        find_frozen(&tensors, p, partition, arena);
    else if (rc == 0)
        rc = find_trained(z, &torch, p, partition, err);
    trp_buf_free(&tensors);
    if (rc == 0 && !partition->data)
        rc = trp_fail(err,
                      "its partitions do not have the sizes that %" PRId64 " ranks would give; "
                      "convert the folder with zero_to_fp32.py",
                      z->ranks);
    return rc < 0 ? trp_fail_at(err, "%s", file) : 0;
}

/* A partition holds elements first to end - 1 of the matrix. It may begin and end within a row, so
 * it makes up to three chunks: the rest of a row, whole rows, and the start of a row. */
static void add_chunks(const trp_tensor *partition, int64_t first, int64_t end, int64_t cols,
                       trp_buf *chunks)
{
    for (int64_t at = first; at < end;) {
        int64_t width = TRP_MIN(cols - at % cols, end - at);
        int64_t rows = width == cols ? (end - at) / cols : 1;
        trp_stored chunk = {.tensor = {.dtype = partition->dtype,
                                       .ndim = 2,
                                       .shape = {rows, width},
                                       .data = element_at(partition, at - first)},
                            .row = at / cols,
                            .col = at % cols};
        trp_buf_add(chunks, &chunk, sizeof chunk);
        at += rows * width;
    }
}

static int find_chunks(trp_checkpoint *checkpoint, trp_tensor *matrix, trp_buf *chunks,
                       trp_error *err)
{
    const zero3 *z = checkpoint->layout;
    const parameter *p = NULL;
    for (size_t i = 0; i < z->count; i++)
        if (trp_same(z->parameters[i].name, matrix->name))
            p = &z->parameters[i];
    if (!p)
        return trp_fail(err, "it is not among the parameters that ZeRO-3 partitioned");
    int64_t cols = trp_tensor_cols(matrix), numel = trp_tensor_rows(matrix) * cols;
    for (int64_t rank = 0, first = 0; first < numel; rank++, first += p->size) {
        trp_tensor partition = {0};
        if (read_partition(checkpoint, p, rank, &partition, err) < 0)
            return -1;
        add_chunks(&partition, first, TRP_MIN(first + p->size, numel), cols, chunks);
    }
    return 0;
}

static int by_name(const void *name, const void *stored)
{
    return strcmp(name, ((const trp_stored *)stored)->tensor.name);
}

/* Gives the empty tensors their shapes, and drops the aliases of tied parameters. */
static void restore_shapes(trp_checkpoint *checkpoint, const zero3 *z, const trp_py *aliases)
{
    trp_checkpoint_sort(checkpoint);
    trp_stored *stored = TRP_ITEMS(checkpoint->stored, trp_stored), *found;
    size_t count = TRP_LENGTH(checkpoint->stored, trp_stored), kept = 0;
    if (!count)
        return;
    for (size_t i = 0; aliases && aliases->kind == TRP_PY_DICT && i < aliases->count; i += 2) {
        const char *key = trp_py_text(aliases->items[i], TRP_PY_TEXT);
        const char *name =
            trp_arena_printf(&checkpoint->arena, "%s%.*s", MODULE, TRP_MAX_NAME, key ? key : "");
        if ((found = bsearch(name, stored, count, sizeof *stored, by_name)))
            found->tensor.ndim = -1;
    }
    for (size_t i = 0; i < z->count; i++) {
        const parameter *p = &z->parameters[i];
        if ((found = bsearch(p->name, stored, count, sizeof *stored, by_name))) {
            *found = (trp_stored){.tensor = {.name = p->name, .dtype = TRP_OPAQUE}};
            found->tensor.ndim = trp_py_sizes(p->shape, found->tensor.shape, TRP_MAX_DIMS);
        }
    }
    for (size_t i = 0; i < count; i++)
        if (stored[i].tensor.ndim >= 0)
            stored[kept++] = stored[i];
    checkpoint->stored.size = kept * sizeof *stored;
}

static int read_parameters(zero3 *z, const trp_py *state, trp_arena *arena, trp_error *err)
{
    const trp_py *groups = trp_py_get(state, "param_shapes");
    z->ranks = trp_py_size(trp_py_get(state, "dp_world_size"));
    if (trp_py_size(trp_py_get(state, "mp_world_size")) > 1 &&
        trp_py_size(trp_py_get(trp_py_get(state, "checkpoint_parallel_dimensions"), "tp_degree")) !=
            1)
        return trp_fail(err, "ZeRO-3 together with tensor parallelism is not read");
    /* Without the number of ranks, the tensors stay empty, and are refused as such. */
    if (z->ranks < 1 || z->ranks > INT32_MAX)
        return 0;
    for (size_t i = 0; trp_py_item(groups, i); i++)
        if (add_parameters(z, trp_py_item(groups, i), false, arena, err) < 0)
            return -1;
    return add_parameters(z, trp_py_get(state, "frozen_param_shapes"), true, arena, err);
}

int trp_read_zero3(trp_checkpoint *checkpoint, const char *path, trp_error *err)
{
    trp_arena *arena = &checkpoint->arena;
    zero3 z = {.folder = trp_path_folder(path, arena)};
    trp_torch torch;
    trp_strings bf16;
    path = trp_path_join(z.folder, "zero_pp_rank_0_mp_rank_00_model_states.pt", arena);
    if (trp_checkpoint_map_torch(checkpoint, path, &torch, &checkpoint->stored, err) < 0 ||
        read_parameters(&z, torch.root, arena, err) < 0)
        return trp_fail_at(err, "%s", path);
    if (trp_folder_match(z.folder, "bf16_zero_pp_rank_*", &bf16, arena, err) < 0)
        return -1;
    z.optimizer_prefix = bf16.count ? "bf16_" : "";
    restore_shapes(checkpoint, &z, trp_py_get(torch.root, "shared_params"));
    checkpoint->step = trp_torch_step(&torch);
    checkpoint->layout = trp_arena_copy(arena, &z, sizeof z);
    checkpoint->find_chunks = find_chunks;
    return 0;
}
