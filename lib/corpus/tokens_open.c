/* Chooses the reader for an input of documents: by a file beside it, or by format/sniff.h. */

#include "base/notice.h"
#include "base/path.h"
#include "corpus/arrow.h"
#include "corpus/megatron.h"
#include "corpus/sidecar.h"
#include "corpus/tokens.h"
#include "format/sniff.h"

static trp_token_opener *const openers[] = {
    [TRP_FORMAT_NUMPY] = trp_numpy_open,
    [TRP_FORMAT_LLMC] = trp_llmc_open,
    [TRP_FORMAT_RAW_IDS] = trp_raw_open,
};

/* The pair is known by its names, so that a damaged index is reported as one. */
static bool is_megatron(const trp_source *source, const char *path, trp_arena *arena)
{
    trp_binary_format format = trp_sniff_magic(source->data, source->size);
    if (trp_ends_with(path, ".idx"))
        return format == TRP_FORMAT_MEGATRON_INDEX ||
               trp_path_is_file(trp_megatron_name(path, ".bin", arena));
    return trp_ends_with(path, ".bin") && format != TRP_FORMAT_NUMPY && format != TRP_FORMAT_LLMC &&
           !trp_has_frame_header(source) &&
           trp_path_is_file(trp_megatron_name(path, ".idx", arena));
}

/* Leaves *open NULL for frames and text. */
static int choose_opener(trp_token_file *file, trp_source *source, const char *path,
                         const trp_read_options *options, trp_token_opener **open, trp_error *err)
{
    bool prefix = trp_megatron_is_prefix(path);
    source->name = path;
    if (!prefix && trp_source_attach(source, path, err) < 0)
        return -1;
    const char *owner = trp_sidecar_owner(
        prefix ? trp_megatron_name(path, ".bin", &file->arena) : path, &file->arena);
    if (owner)
        return trp_misuse(err, "this holds no ids, but belongs to %s; name only that file", owner);
    if (prefix || is_megatron(source, trp_megatron_follow_link(path, &file->arena), &file->arena)) {
        *open = trp_megatron_open;
        return 0;
    }
    if (trp_sidecar_find(path, TRP_DATATROVE_INDEX, &file->arena)) {
        *open = trp_datatrove_open;
        return 0;
    }
    if (trp_arrow_can_read(source, path))
        return trp_arrow_open(source, options->field, options->keep, err);
    if (trp_input_unwrap(source, err) < 0)
        return -1;
    int format = trp_sniff_token_file(source, options->raw->dtype != TRP_UNSET, err);
    if (format > 0)
        *open = openers[format];
    return TRP_MIN(format, 0);
}

static int open_mask(trp_token_file *file, const char *path, trp_error *err)
{
    const char *mask = trp_sidecar_find(path, TRP_LOSS_MASK_FILE, &file->arena);
    int64_t tokens = file->total;
    if (file->source->mapped)
        tokens = (int64_t)(file->source->size / trp_dtype_size(file->dtype));
    if (!mask || file->mask.path)
        return 0;
    if (!strstr(basename(mask), "label") && !strstr(basename(mask), "loss"))
        trp_notice_once("%s is read as the loss mask of %s, with 1 for a token that takes loss",
                        mask, path);
    return trp_mask_file_open(&file->mask, mask, tokens, &file->arena, err);
}

int trp_tokens_open(trp_token_file *file, trp_source *source, const char *path,
                    const trp_read_options *options, trp_error *err)
{
    trp_token_opener *open = NULL;
    *file = (trp_token_file){.total = TRP_UNSET, .stop = TRP_UNSET};
    if (choose_opener(file, source, path, options, &open, err) < 0)
        return -1;
    if (!open)
        return 0;
    file->source = source;
    if (open(file, path, options->raw, err) < 0 || trp_tokens_check_size(file, err) < 0)
        return -1;
    return open_mask(
        file, open == trp_megatron_open ? trp_megatron_name(path, ".bin", &file->arena) : path,
        err);
}
