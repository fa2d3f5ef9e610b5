/* The indexed files that are flat arrays of ids. A document's location is its first token's offset.
 */
#include <inttypes.h>

#include "corpus/indexed.h"

static int read_array(const trp_indexed_file *file, trp_indexed_cache *cache, trp_doc_part part,
                      trp_record *document, trp_arena *arena, trp_error *err)
{
    for (size_t f = 0; f < file->prototype->count; f++) {
        trp_tensor field = file->prototype->tensors[f];
        int64_t width = (int64_t)trp_dtype_size(field.dtype);
        int64_t start =
            (f ? file->mask_start : file->ids_start) + (part.location + part.first) * width;
        const char *data = trp_file_read(&cache->files, f ? &file->mask : &file->data, start,
                                         part.count * width, err);
        if (!data)
            return -1;
        field.shape[0] = part.count;
        field.data = trp_arena_copy(arena, data, trp_tensor_bytes(&field));
        trp_record_append(document, field, arena);
    }
    return 0;
}

static int damaged(const trp_indexed_file *file, int64_t document, trp_error *err)
{
    return trp_fail(err, "%s: the index is damaged, at or soon after document %" PRId64,
                    file->index.path, document);
}

/* Copies count I64 from the index. */
static int read_entries(const trp_indexed_file *file, trp_indexed_cache *cache, int64_t byte,
                        int64_t count, int64_t *to, trp_error *err)
{
    const char *data = trp_file_read(&cache->files, &file->index, byte, 8 * count, err);
    if (data)
        memcpy(to, data, 8 * (size_t)count);
    return data ? 0 : -1;
}

static bool rises_within(const int64_t *edges, int64_t count, int64_t limit)
{
    bool good = edges[0] >= 0 && edges[count] <= limit;
    for (int64_t d = 0; d < count; d++)
        good &= edges[d] <= edges[d + 1];
    return good;
}

static int list_ends(const trp_indexed_file *file, trp_indexed_cache *cache, int64_t first,
                     int64_t count, trp_doc_ref *refs, int64_t *tokens_before, trp_error *err)
{
    int64_t *edges = (void *)trp_buf_room(&cache->scratch, 8 * (size_t)(count + 1));
    edges[0] = 0;
    if (read_entries(file, cache, 8 * (first - !!first), count + !!first, edges + !first, err) < 0)
        return -1;
    if (!rises_within(edges, count, file->tokens))
        return damaged(file, first, err);
    *tokens_before = edges[0];
    for (int64_t d = 0; d < count; d++)
        if (trp_doc_ref_set(&refs[d], file, first + d, edges[d], edges[d + 1] - edges[d], err) < 0)
            return -1;
    return 0;
}

/* The token at which a sequence of Megatron's begins. */
static int sequence_start(const trp_indexed_file *file, trp_indexed_cache *cache, int64_t sequence,
                          int64_t *start, trp_error *err)
{
    int64_t byte, width = (int64_t)trp_dtype_size(file->megatron.dtype);
    *start = file->tokens;
    if (sequence == file->megatron.sequences)
        return 0;
    if (read_entries(file, cache, trp_megatron_pointer_at(&file->megatron, sequence), 1, &byte,
                     err) < 0)
        return -1;
    *start = byte % width ? -1 : byte / width;
    return 0;
}

/* The lengths of the sequences must add up to the distance between two of their pointers. */
static int list_megatron(const trp_indexed_file *file, trp_indexed_cache *cache, int64_t first,
                         int64_t count, trp_doc_ref *refs, int64_t *tokens_before, trp_error *err)
{
    const trp_megatron_index *index = &file->megatron;
    int64_t *edges = (void *)trp_buf_room(&cache->scratch, 8 * (size_t)(count + 1)), at, end;
    if (index->ungrouped)
        trp_fill(edges, TRP_I64, first, 1, (size_t)count + 1);
    else if (read_entries(file, cache, trp_megatron_document_at(index, first), count + 1, edges,
                          err) < 0)
        return -1;
    if (!rises_within(edges, count, index->sequences))
        return damaged(file, first, err);
    if (sequence_start(file, cache, edges[0], &at, err) < 0 ||
        sequence_start(file, cache, edges[count], &end, err) < 0)
        return -1;
    if (at < 0 || at > end || end > file->tokens || (!first && at))
        return damaged(file, first, err);
    *tokens_before = at;
    const char *lengths =
        trp_file_read(&cache->files, &file->index, trp_megatron_length_at(edges[0]),
                      4 * (edges[count] - edges[0]), err);
    if (!lengths)
        return -1;
    for (int64_t d = 0; d < count; d++) {
        int64_t start = at;
        for (int64_t s = edges[d]; s < edges[d + 1]; s++, lengths += 4) {
            int32_t length;
            memcpy(&length, lengths, sizeof length);
            if (length < 0 || (at += length) > end)
                return damaged(file, first + d, err);
        }
        if (trp_doc_ref_set(&refs[d], file, first + d, start, at - start, err) < 0)
            return -1;
    }
    return at == end ? 0 : damaged(file, first, err);
}

const trp_indexed_format trp_indexed_megatron = {.list = list_megatron, .read = read_array};
const trp_indexed_format trp_indexed_ends = {.list = list_ends, .read = read_array};
