#include "checkpoint/checkpoint.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>

#include "base/path.h"
#include "checkpoint/dcp_safetensors.h"
#include "checkpoint/matrix.h"
#include "checkpoint/readers.h"

int trp_checkpoint_list(trp_checkpoint *checkpoint, const char *path, trp_error *err)
{
    *checkpoint = (trp_checkpoint){.step = TRP_UNSET};
    bool folder = trp_path_is_folder(path);
    if ((folder ? trp_read_folder : trp_read_weights_file)(checkpoint, path, err) < 0)
        return -1;
    trp_checkpoint_sort(checkpoint);
    trp_join_safetensors_chunks(checkpoint);
    trp_stored *stored = TRP_ITEMS(checkpoint->stored, trp_stored);
    size_t count = TRP_LENGTH(checkpoint->stored, trp_stored);
    for (size_t i = 0; i < count; i++) {
        trp_tensor tensor = stored[i].tensor;
        if (i && trp_same(stored[i - 1].tensor.name, tensor.name))
            return trp_fail(err, "%s: two tensors are named \"%.200s\"%s", path, tensor.name,
                            folder ? ", so its files are not one checkpoint; " TRP_NAME_THE_FILES
                                   : "");
        if (stored[i].strided)
            tensor.data = NULL;
        trp_record_append(&checkpoint->weights, tensor, &checkpoint->arena);
    }
    return 0;
}

/* Any number of views can share one storage, so the copies need a bound. */
static int alloc_copy(trp_checkpoint *checkpoint, trp_tensor *tensor, void **data, trp_error *err)
{
    size_t size = checkpoint->mapped;
    for (size_t i = 0; i < TRP_LENGTH(checkpoint->sources, trp_source); i++)
        size += TRP_ITEMS(checkpoint->sources, trp_source)[i].size;
    if ((checkpoint->copied += trp_tensor_bytes(tensor)) > 8 * size)
        return trp_fail(err, "its views are many times larger than its files");
    *data = trp_tensor_alloc(tensor, &checkpoint->arena);
    return 0;
}

static int gather_chunks(trp_checkpoint *checkpoint, trp_tensor *tensor, trp_error *err)
{
    trp_matrix matrix;
    void *data;
    int rc = trp_matrix_open(&matrix, checkpoint, tensor, err);
    const trp_stored *chunks = TRP_ITEMS(matrix.chunks, trp_stored);
    tensor->data = NULL;
    if (rc == 0 && checkpoint->tensor_parallel) {
        tensor->shape[0] = matrix.rows;
        tensor->shape[tensor->ndim - 1] = matrix.cols;
    }
    if (rc == 0 && matrix.chunks.size) {
        tensor->dtype = chunks->tensor.dtype;
        if (matrix.chunks.size == sizeof *chunks && !chunks->strided)
            tensor->data = chunks->tensor.data;
        else if ((rc = alloc_copy(checkpoint, tensor, &data, err)) == 0)
            trp_matrix_gather(&matrix, data);
    }
    trp_matrix_free(&matrix);
    if (!tensor->data)
        tensor->dtype = TRP_OPAQUE;
    return rc;
}

int trp_checkpoint_gather(trp_checkpoint *checkpoint, trp_tensor *tensor, trp_error *err)
{
    const trp_stored *stored =
        &TRP_ITEMS(checkpoint->stored, trp_stored)[tensor - checkpoint->weights.tensors];
    void *data;
    if (checkpoint->tensor_parallel && !checkpoint->splits_known)
        return trp_fail(err,
                        "its tensors are split among tensor-parallel ranks, whose files do not "
                        "say in what order the rows of q and k join; export it for Hugging Face");
    if (checkpoint->tensor_parallel && tensor->ndim > 0 && !stored->unreadable)
        return gather_chunks(checkpoint, tensor, err);
    if (tensor->data || stored->unreadable)
        return 0;
    if (stored->strided) {
        if (alloc_copy(checkpoint, tensor, &data, err) < 0)
            return -1;
        trp_stored_gather(stored, 0, tensor->ndim == 2 ? tensor->shape[0] : 1, data);
        return 0;
    }
    if (checkpoint->find_chunks && tensor->ndim > 0)
        return gather_chunks(checkpoint, tensor, err);
    tensor->dtype = TRP_OPAQUE;
    return 0;
}

int trp_checkpoint_open(trp_checkpoint *checkpoint, const char *path, trp_error *err)
{
    if (trp_checkpoint_list(checkpoint, path, err) < 0)
        return -1;
    for (size_t i = 0; i < checkpoint->weights.count; i++)
        if (trp_checkpoint_gather(checkpoint, &checkpoint->weights.tensors[i], err) < 0)
            return trp_fail_at(err, "%s", path);
    return 0;
}

void trp_checkpoint_close(trp_checkpoint *checkpoint)
{
    for (size_t i = 0; i < TRP_LENGTH(checkpoint->sources, trp_source); i++)
        trp_source_close(&TRP_ITEMS(checkpoint->sources, trp_source)[i]);
    trp_buf_free(&checkpoint->sources);
    trp_mappings_free(&checkpoint->maps);
    trp_buf_free(&checkpoint->files);
    trp_buf_free(&checkpoint->stored);
    trp_arena_free(&checkpoint->arena);
    *checkpoint = (trp_checkpoint){0};
}

int64_t trp_step_in_path(const char *path)
{
    static const char *const words[] = {"checkpoint", "iter", "step"};
    char full[PATH_MAX];
    if (!path[strspn(path, "./")] && realpath(path, full))
        path = full;
    int64_t step = TRP_UNSET;
    for (const char *p = path; *p; p++) {
        for (size_t i = 0; i < TRP_COUNT(words); i++) {
            size_t n = strlen(words[i]);
            if ((p > path && isalpha((uint8_t)p[-1])) || strncmp(p, words[i], n) != 0)
                continue;
            const char *digits = p + n + (p[n] == '-' || p[n] == '_' || p[n] == '=');
            size_t count = strspn(digits, "0123456789");
            if (count > 0 && count < 19 && !isalpha((uint8_t)digits[count]))
                step = strtoll(digits, NULL, 10);
        }
    }
    return step;
}
