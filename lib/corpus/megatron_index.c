#include "corpus/megatron_index.h"

#include <inttypes.h>

#include "base/util.h"

/* By Megatron's DType code. */
static const trp_dtype types[] = {TRP_OPAQUE, TRP_U8,  TRP_I8,  TRP_I16, TRP_I32,
                                  TRP_I64,    TRP_F64, TRP_F32, TRP_U16};

uint8_t trp_megatron_type(trp_dtype dtype)
{
    uint8_t type = TRP_COUNT(types) - 1;
    while (type && types[type] != dtype)
        type--;
    return type;
}

static int read_header(trp_megatron_index *index, const char *start, size_t size, trp_error *err)
{
    trp_megatron_header header = {0};
    memcpy(&header, start, TRP_MIN(size, sizeof header));
    if (memcmp(header.magic, TRP_MEGATRON_MAGIC "\0", TRP_MIN(size, sizeof header.magic)) != 0)
        return trp_fail(err,
                        "this is not a Megatron index, which begins with MMIDIDX and two zeros");
    if (size < sizeof header)
        return trp_fail(err, "cut short in its header");
    if (header.version != 1)
        return trp_fail(err, "version %" PRIu64 " of Megatron's index is unknown", header.version);
    if (!header.type || header.type >= TRP_COUNT(types))
        return trp_fail(err, "type %d of Megatron's index is unknown", header.type);
    size_t wanted = sizeof header + 12 * header.sequences + 8 * header.document_indices;
    /* A multimodal index ends with a byte for each sequence. */
    if (header.sequences > size || header.document_indices > size ||
        (size != wanted && size != wanted + header.sequences))
        return trp_fail(err,
                        "cut short or damaged: %zu bytes are not the size of %" PRIu64
                        " sequences and %" PRIu64 " document boundaries",
                        size, header.sequences, header.document_indices);
    *index = (trp_megatron_index){.dtype = types[header.type],
                                  .sequences = (int64_t)header.sequences,
                                  .documents = (int64_t)header.document_indices - 1};
    return 0;
}

static int read_entry(trp_megatron_reader *read, void *context, int64_t byte, trp_dtype dtype,
                      int64_t *value, trp_error *err)
{
    const char *data = read(context, byte, (int64_t)trp_dtype_size(dtype), err);
    if (data)
        *value = trp_int_at(data, dtype, 0);
    return data ? 0 : -1;
}

int trp_megatron_index_read(trp_megatron_index *index, size_t size, trp_megatron_reader *read,
                            void *context, trp_error *err)
{
    const char *start = read(context, 0, (int64_t)TRP_MIN(size, sizeof(trp_megatron_header)), err);
    if (!start || read_header(index, start, size, err) < 0)
        return -1;
    int64_t first = -1, end = -1, offset = 0, length = 0, last = index->sequences - 1;
    if (index->documents >= 0 &&
        (read_entry(read, context, trp_megatron_document_at(index, 0), TRP_I64, &first, err) < 0 ||
         read_entry(read, context, trp_megatron_document_at(index, index->documents), TRP_I64, &end,
                    err) < 0))
        return -1;
    /* GPT-NeoX's merge_datasets.py leaves the list of documents at [0]. */
    if ((index->ungrouped = !index->documents))
        index->documents = end = index->sequences;
    if (first != 0 || end != index->sequences)
        return trp_fail(err, "its documents do not cover its %" PRId64 " sequences",
                        index->sequences);
    if (last >= 0 &&
        (read_entry(read, context, trp_megatron_pointer_at(index, last), TRP_I64, &offset, err) <
             0 ||
         read_entry(read, context, trp_megatron_length_at(last), TRP_I32, &length, err) < 0))
        return -1;
    if (offset < 0 || offset > INT64_MAX / 2 || length < 0)
        return trp_fail(err, "the entry of its last sequence is damaged");
    index->tokens = offset / (int64_t)trp_dtype_size(index->dtype) + length;
    return 0;
}
