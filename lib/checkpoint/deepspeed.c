/* DeepSpeed's folders below ZeRO stage 3. Each tensor-parallel rank TT saves its weights under
 * "module" in mp_rank_TT_model_states.pt. A PipelineModule leaves that empty, and saves each layer
 * in layer_NN[-model_TT]-model_states.pt; the first layer with weights has the embedding. */
#include "base/notice.h"
#include "base/path.h"
#include "checkpoint/embedding.h"
#include "checkpoint/mp_ranks.h"

typedef struct {
    trp_mp_ranks ranks;
    const trp_py *state; /* of mp_rank_00_model_states.pt */
} deepspeed;

/* Whether a regular expression is just this name, as "^wte\.weight$" is "wte.weight". */
static bool pattern_is(const char *pattern, const char *name)
{
    for (; *pattern; pattern++)
        if (!strchr("^$\\", *pattern) && *pattern != *name++)
            return false;
    return !*name;
}

static const trp_py *split_info(const deepspeed *d, const char *key)
{
    return trp_py_get(trp_py_get(d->state, "universal_checkpoint_info"), key);
}

static bool matches_any(const trp_py *patterns, const char *name)
{
    if (strncmp(name, "module.", strlen("module.")) == 0)
        name += strlen("module.");
    for (size_t i = 0; trp_py_item(patterns, i); i++) {
        const char *pattern = trp_py_text(trp_py_item(patterns, i), TRP_PY_TEXT);
        if (pattern && pattern_is(pattern, name))
            return true;
    }
    return false;
}

/* Whether one of the lists in universal_checkpoint_info has the tensor. */
static bool is_listed(const deepspeed *d, const char *list, const char *name)
{
    return matches_any(split_info(d, list), name);
}

/* Whether the tensor is split otherwise than into blocks of rows or columns, as a fused QKV is. */
static bool is_split_in_parts(const deepspeed *d, const char *name)
{
    const trp_py *fused = split_info(d, "parameter_with_sub_params");
    const trp_py *unsupported = split_info(d, "autotp_unsupported_parameter_patterns");
    for (size_t i = 0; trp_py_item(fused, i); i++)
        if (matches_any(trp_py_get(trp_py_item(fused, i), "patterns"), name))
            return true;
    return unsupported && unsupported->count;
}

static bool uses_autotp(const deepspeed *d)
{
    const trp_py *config = trp_py_get(trp_py_get(d->state, "ds_config"), "tensor_parallel");
    return trp_py_size(trp_py_get(config, "autotp_size")) > 1;
}

/* Megatron's layers split an embedding by rows. AutoTP may split it by rows or by columns, or give
 * each rank a replica, as sequence parallelism does. */
static int find_chunks(trp_checkpoint *checkpoint, trp_tensor *matrix, trp_buf *chunks,
                       trp_error *err)
{
    const deepspeed *d = checkpoint->layout;
    if (trp_mp_ranks_stack(checkpoint, &d->ranks, matrix, chunks, err) < 0)
        return -1;
    trp_stored *parts = TRP_ITEMS(*chunks, trp_stored);
    size_t count = TRP_LENGTH(*chunks, trp_stored);
    bool replicated = true;
    for (size_t i = 1; i < count; i++)
        replicated = replicated && trp_stored_are_replicas(&parts[0], &parts[i]);
    /* AutoTP lists every tensor but those that it splits by rows, and the aliases of tied ones. */
    bool by_rows = checkpoint->splits_known &&
                   !is_listed(d, "tp_replicated_parameter_patterns", matrix->name) &&
                   (matrix->ndim == 1 || !replicated);
    if (checkpoint->splits_known && is_split_in_parts(d, matrix->name) &&
        trp_name_kind_of(matrix->name) > TRP_NAME_HEAD)
        return trp_fail(
            err, "AutoTP split it in parts whose order is not read; export it for Hugging Face");
    if (matrix->ndim == 2 &&
        is_listed(d, "parameter_with_row_parallelism_patterns", matrix->name)) {
        /* A row-parallel weight is [outputs, inputs], and is split by inputs. */
        matrix->shape[0] = parts[0].tensor.shape[0];
        matrix->shape[1] = 0;
        for (size_t i = 0; i < count; i++) {
            parts[i].row = 0;
            parts[i].col = matrix->shape[1];
            matrix->shape[1] += parts[i].unreadable ? 0 : parts[i].tensor.shape[1];
        }
    } else if (by_rows || is_listed(d, "vocabulary_parameter_patterns", matrix->name)) {
        return 0;
    } else if (replicated) {
        if (!checkpoint->splits_known &&
            !is_listed(d, "tp_replicated_parameter_patterns", matrix->name))
            trp_notice_once("%s: \"%s\" is the same on all ranks, so one replica is measured",
                            d->ranks.folder, matrix->name);
        matrix->shape[0] = parts[0].tensor.shape[matrix->ndim == 1];
        chunks->size = sizeof *parts;
    } else if (uses_autotp(d)) {
        return trp_fail(err, "the checkpoint does not say how AutoTP split it; name the ranks' "
                             "files, with --tp-size and --gather");
    }
    return 0;
}

/* Lists the first layer that has weights, if the folder has layers, and points ranks at it. */
static int read_first_layer(trp_checkpoint *checkpoint, trp_mp_ranks *ranks, trp_strings layers,
                            trp_error *err)
{
    trp_arena *arena = &checkpoint->arena;
    checkpoint->stored.size = 0;
    for (size_t i = 0; i < layers.count && !checkpoint->stored.size; i++) {
        const char *name = layers.at[i], *path = trp_path_join(ranks->folder, name, arena);
        trp_torch torch;
        if (trp_checkpoint_map_torch(checkpoint, path, &torch, &checkpoint->stored, err) < 0)
            return trp_fail_at(err, "%s", path);
        /* Without tensor parallelism no rank follows the prefix, and the count comes to 1. */
        const char *prefix_end = strstr(name, "-model_") + strlen("-model_");
        ranks->prefix = trp_arena_copy(arena, name, (size_t)(prefix_end - name));
        ranks->suffix = "-model_states.pt";
    }
    return 0;
}

/* With a pipeline, mp_world_size counts its stages too. */
static int64_t saved_tp_size(const trp_py *state, bool pipeline)
{
    static const char *const keys[][2] = {
        {"checkpoint_parallel_dimensions", "tp_degree"},
        {"args", "tensor_model_parallel_size"}, /* Megatron-DeepSpeed */
        {"args", "model_parallel_size"},        /* GPT-NeoX */
    };
    int64_t size = pipeline ? TRP_UNSET : trp_py_size(trp_py_get(state, "mp_world_size"));
    for (size_t i = 0; pipeline && size == TRP_UNSET && i < TRP_COUNT(keys); i++)
        size = trp_py_size(trp_py_get(trp_py_get(state, keys[i][0]), keys[i][1]));
    return size;
}

int trp_read_deepspeed(trp_checkpoint *checkpoint, const char *path, trp_error *err)
{
    trp_arena *arena = &checkpoint->arena;
    deepspeed d = {.ranks = {.folder = trp_path_folder(path, arena),
                             .prefix = "mp_rank_",
                             .suffix = "_model_states.pt"}};
    trp_torch torch;
    trp_strings layers;
    path = trp_path_join(d.ranks.folder, "mp_rank_00_model_states.pt", arena);
    if (trp_checkpoint_map_torch(checkpoint, path, &torch, &checkpoint->stored, err) < 0)
        return trp_fail_at(err, "%s", path);
    d.state = torch.root;
    checkpoint->step = trp_torch_step(&torch);
    if (trp_folder_match(d.ranks.folder, "layer_*-model_states.pt", &layers, arena, err) < 0 ||
        (layers.count && read_first_layer(checkpoint, &d.ranks, layers, err) < 0) ||
        trp_mp_ranks_count(&d.ranks, saved_tp_size(d.state, layers.count), arena, err) < 0)
        return -1;
    checkpoint->layout = trp_arena_copy(arena, &d, sizeof d);
    checkpoint->tensor_parallel = d.ranks.count > 1;
    checkpoint->splits_known =
        uses_autotp(&d) && !layers.count &&
        trp_py_item(split_info(&d, "parameter_with_row_parallelism_patterns"), 0);
    checkpoint->find_chunks = checkpoint->tensor_parallel ? find_chunks : NULL;
    return 0;
}
