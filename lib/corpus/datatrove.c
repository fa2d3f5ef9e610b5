/* datatrove's token files, which nanotron trains on: raw ids in x.ds, and in x.ds.index the U64 end
 * of each document, in tokens. */
#include <inttypes.h>

#include "corpus/sidecar.h"
#include "corpus/tokens.h"
#include "format/sniff.h"

static int64_t end_of(const trp_token_file *file, int64_t document)
{
    return trp_int_at(file->index.data, TRP_U64, (size_t)document);
}

static int find_stop(trp_token_file *file, trp_error *err)
{
    if (file->document == file->documents)
        return 0;
    int64_t stop = end_of(file, file->document);
    if (stop < file->start)
        return trp_fail(err,
                        "%s is damaged: document %" PRId64 " starts at token %" PRId64
                        " and ends at %" PRId64,
                        file->index.name, file->document, file->start, stop);
    file->stop = stop;
    return 1;
}

/* Ids and ends can begin with any bytes, so only its name says that a file is compressed. */
static int unwrap_by_name(trp_source *source, const char *path, trp_error *err)
{
    return path[trp_codec_stem(path)] ? trp_input_unwrap(source, err) : 0;
}

static int read_index(trp_token_file *file, const char *path, trp_error *err)
{
    trp_source *index = &file->index;
    if (trp_source_attach(index, path, err) < 0 || unwrap_by_name(index, path, err) < 0 ||
        trp_source_need(index, SIZE_MAX, err) < 0)
        return -1;
    if (index->size % sizeof(uint64_t))
        return trp_fail(err, "cut short: %zu bytes are no whole number of 8-byte document ends",
                        index->size);
    file->documents = (int64_t)(index->size / sizeof(uint64_t));
    return 0;
}

/* Without --raw-dtype, the size of the file over the tokens of its index is the width of an id. */
static int infer_dtype(trp_token_file *file, const char *path, trp_error *err)
{
    size_t size = file->source->size;
    int64_t tokens = file->documents ? end_of(file, file->documents - 1) : 0;
    if (path[trp_codec_stem(path)] || (tokens && !file->source->mapped))
        return trp_misuse(err, "it is compressed, empty or no regular file; give --raw-dtype");
    file->dtype = size / 2 == (size_t)tokens ? TRP_U16 : TRP_U32;
    if (size / trp_dtype_size(file->dtype) != (size_t)tokens)
        return trp_fail(err,
                        "%zu bytes are not the %" PRId64 " tokens that %s lists, in uint16 or "
                        "uint32: one of the two files is cut short",
                        size, tokens, file->index.name);
    return 0;
}

int trp_datatrove_open(trp_token_file *file, const char *path, const trp_raw_flags *flags,
                       trp_error *err)
{
    const char *index = trp_sidecar_find(path, TRP_DATATROVE_INDEX, &file->arena);
    file->find_stop = find_stop;
    file->index_kind = TRP_ENDS_INDEX;
    file->dtype = trp_raw_dtype(flags);
    if (!index)
        return trp_fail(err, "its index was removed while it was being opened");
    if (read_index(file, index, err) < 0)
        return trp_fail_at(err, "%s", index);
    if (unwrap_by_name(file->source, path, err) < 0)
        return -1;
    return flags->dtype == TRP_UNSET ? infer_dtype(file, path, err) : 0;
}
