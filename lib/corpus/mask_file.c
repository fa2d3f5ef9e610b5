#include "corpus/mask_file.h"

#include "corpus/npy.h"
#include "format/sniff.h"

static int wrong_size(const trp_mask_file *mask, bool too_short, trp_error *err)
{
    return trp_fail(err,
                    "the loss mask %s has %s values than there are tokens: one of the two files is "
                    "cut short, or --raw-dtype is wrong",
                    mask->path, too_short ? "fewer" : "more");
}

static int open_values(trp_mask_file *mask, trp_arena *arena, trp_error *err)
{
    trp_source *source = &mask->source;
    trp_npy_header header = {TRP_U8};
    if (trp_source_attach(source, mask->path, err) < 0 || trp_input_unwrap(source, err) < 0 ||
        (trp_sniff_magic(source->data, source->size) == TRP_FORMAT_NUMPY &&
         trp_npy_read(&header, source, arena, err) < 0))
        return -1;
    mask->dtype = header.dtype;
    return 0;
}

static bool is_all_ones(const char *bytes, size_t size)
{
    return size && bytes[0] == 1 && !memcmp(bytes, bytes + 1, size - 1);
}

int trp_mask_file_open(trp_mask_file *mask, const char *path, int64_t tokens, trp_arena *arena,
                       trp_error *err)
{
    const trp_source *source = &mask->source;
    mask->path = path;
    mask->field = "loss_mask";
    if (open_values(mask, arena, err) < 0)
        return trp_fail_at(err, "%s", path);
    if (!source->mapped)
        return 0;
    size_t width = trp_dtype_size(mask->dtype);
    if (tokens != TRP_UNSET && source->size / width != (size_t)tokens)
        return wrong_size(mask, source->size / width < (size_t)tokens, err);
    /* datatrove writes such masks for pre-training text, whose long documents may be split. */
    mask->all_ones = width == 1 && is_all_ones(source->data, source->size);
    return 0;
}

int trp_mask_file_attach(trp_mask_file *mask, trp_record *docs, trp_arena *arena, trp_error *err)
{
    if (!mask->path)
        return 0;
    trp_tensor field = {mask->field, mask->dtype, 1, {docs->tensors[0].shape[0]}};
    int rc = trp_source_need(&mask->source, trp_tensor_bytes(&field), err);
    if (rc <= 0)
        return rc < 0 ? trp_fail_at(err, "%s", mask->path) : wrong_size(mask, true, err);
    field.data = mask->source.data;
    trp_source_skip(&mask->source, trp_tensor_bytes(&field));
    if (!mask->all_ones)
        trp_record_append(docs, field, arena);
    return 0;
}

int trp_mask_file_finish(trp_mask_file *mask, trp_error *err)
{
    int rc = mask->path ? trp_source_need(&mask->source, 1, err) : 0;
    return rc < 0 ? trp_fail_at(err, "%s", mask->path) : rc ? wrong_size(mask, false, err) : 0;
}
