/* A tensor stream with an index, as an indexed file. A document's location is the byte at which its
 * frame begins, times 2^PLACE_BITS, plus its place in the frame. */

#include "corpus/indexed.h"
#include "format/stream_index.h"
#include "record/doc_fields.h"

enum { PLACE_BITS = 16 };

static int damaged(const trp_indexed_file *file, trp_error *err)
{
    return trp_fail(err, "%s: its index and its frames disagree; tensor-cat writes the file anew",
                    file->path);
}

static const trp_tensor *find(const trp_frame_view *view, const char *name)
{
    return trp_record_find(&view->header.record, name);
}

/* Moves cache->frame to a documents frame, which then has 1-D input_ids. */
static int open_frame(const trp_indexed_file *file, trp_indexed_cache *cache, int64_t byte,
                      trp_error *err)
{
    if (trp_frame_view_open(&cache->frame, &cache->files, &file->data, byte, "documents", err) < 0)
        return -1;
    const trp_tensor *ids = find(&cache->frame, "input_ids");
    return ids && ids->ndim == 1 ? 0 : damaged(file, err);
}

static int read_ints(const trp_frame_view *view, trp_indexed_cache *cache, const char *name,
                     int64_t first, int64_t count, void *to, trp_error *err)
{
    const trp_tensor *tensor = find(view, name);
    const void *data = trp_frame_view_read(view, &cache->files, tensor, first, count, err);
    if (data)
        trp_convert(to, TRP_I64, data, tensor->dtype, (size_t)count);
    return data ? 0 : -1;
}

static int read_row(trp_indexed_cache *cache, int64_t number, trp_index_row *row, trp_error *err)
{
    return read_ints(&cache->end_frame, cache, TRP_INDEX_TENSOR, 3 * number, 3, row, err);
}

/* Returns the number of the last row that does not begin after the document, or -1. */
static int64_t find_row(const trp_indexed_file *file, trp_indexed_cache *cache, int64_t document,
                        trp_index_row *row, trp_error *err)
{
    trp_frame_view *end = &cache->end_frame;
    if (trp_frame_view_open(end, &cache->files, &file->data, file->end_frame, "end", err) < 0)
        return -1;
    const trp_tensor *index = find(end, TRP_INDEX_TENSOR);
    int64_t low = 0, high = index ? index->shape[0] - 1 : 0;
    *row = (trp_index_row){0};
    /* Opening a file looks up its last document, so for that the last row is tried first. */
    for (int64_t middle = document == file->documents - 1 ? high - 1 : high / 2;
         high - low > 1 && row->document < document; middle = (low + high) / 2) {
        trp_index_row probe;
        if (read_row(cache, middle, &probe, err) < 0)
            return -1;
        if (probe.document <= document)
            *row = probe;
        *(probe.document <= document ? &low : &high) = middle;
    }
    bool good = row->document >= 0 && row->token >= 0 && row->token <= file->tokens;
    return good ? low : damaged(file, err);
}

static int64_t location_of(const trp_index_row *frame, int64_t document)
{
    return (int64_t)((uint64_t)frame->byte << PLACE_BITS) | (document - frame->document);
}

/* Lists documents by the lengths in the end frame, beginning in the frame of this row. */
static int list_by_lengths(const trp_indexed_file *file, trp_indexed_cache *cache, int64_t number,
                           trp_index_row row, int64_t first, int64_t count, trp_doc_ref *refs,
                           int64_t *tokens_before, trp_error *err)
{
    int64_t skipped = first - row.document;
    if (skipped >> PLACE_BITS)
        return damaged(file, err);
    int64_t *lengths = (void *)trp_buf_room(&cache->scratch, 8 * (size_t)(skipped + count));
    if (read_ints(&cache->end_frame, cache, TRP_LENGTHS_TENSOR, row.document, skipped + count,
                  lengths, err) < 0)
        return -1;
    *tokens_before = row.token;
    for (int64_t d = 0; d < skipped; d++)
        *tokens_before += (uint32_t)*lengths++;
    trp_index_row next = row;
    for (int64_t d = 0; d < count; d++) {
        while (next.document <= first + d) {
            row = next;
            if (read_row(cache, ++number, &next, err) < 0)
                return -1;
        }
        if (row.document < 0 || (first + d - row.document) >> PLACE_BITS)
            return damaged(file, err);
        if (trp_doc_ref_set(&refs[d], file, first + d, location_of(&row, first + d),
                            (uint32_t)lengths[d], err) < 0)
            return -1;
    }
    return 0;
}

/* Lists count documents of the open frame, from its document number place on. */
static int list_frame(const trp_indexed_file *file, trp_indexed_cache *cache, trp_index_row row,
                      int64_t place, int64_t count, trp_doc_ref *refs, int64_t *tokens_before,
                      trp_error *err)
{
    int64_t *offsets = (void *)trp_buf_room(&cache->scratch, 8 * (size_t)(count + 1));
    if (read_ints(&cache->frame, cache, "offsets", place, count + 1, offsets, err) < 0)
        return -1;
    if (offsets[0] < 0 || offsets[count] > find(&cache->frame, "input_ids")->shape[0] ||
        offsets[0] > offsets[count])
        return damaged(file, err);
    *tokens_before = row.token + offsets[0];
    bool has_prompt = trp_documents_have_prompts(&cache->frame.header.record);
    for (int64_t d = 0; d < count; d++) {
        if (offsets[d + 1] < offsets[d])
            return damaged(file, err);
        int64_t document = row.document + place + d;
        if (trp_doc_ref_set(&refs[d], file, document, location_of(&row, document),
                            offsets[d + 1] - offsets[d], err) < 0)
            return -1;
        refs[d].has_prompt = has_prompt;
    }
    return 0;
}

static int list_stream(const trp_indexed_file *file, trp_indexed_cache *cache, int64_t first,
                       int64_t count, trp_doc_ref *refs, int64_t *tokens_before, trp_error *err)
{
    trp_index_row row;
    int64_t number = find_row(file, cache, first, &row, err);
    if (number < 0)
        return -1;
    if (find(&cache->end_frame, TRP_LENGTHS_TENSOR))
        return list_by_lengths(file, cache, number, row, first, count, refs, tokens_before, err);
    for (int64_t done = 0, ignored;;) {
        if (open_frame(file, cache, row.byte, err) < 0)
            return -1;
        const trp_tensor *offsets = find(&cache->frame, "offsets"),
                         *ids = find(&cache->frame, "input_ids");
        if (!offsets || !trp_tensor_count(offsets) ||
            trp_tensor_count(offsets) > (1 << PLACE_BITS) + 1 ||
            ids->shape[0] > file->tokens - row.token || find(&cache->frame, "attention_mask"))
            return damaged(file, err);
        int64_t documents = (int64_t)trp_tensor_count(offsets) - 1;
        int64_t place = first + done - row.document, n = TRP_MIN(count - done, documents - place);
        if (place < documents) {
            if (list_frame(file, cache, row, place, n, n ? refs + done : NULL,
                           done ? &ignored : tokens_before, err) < 0)
                return -1;
            if ((done += n) == count)
                return 0;
        }
        row = (trp_index_row){.document = row.document + documents,
                              .token = row.token + ids->shape[0],
                              .byte = cache->frame.end};
    }
}

static bool is_per_token(const trp_tensor *tensor, const trp_tensor *ids)
{
    return trp_tensor_same_shape(tensor, ids) && !trp_is_reserved_name(tensor->name) &&
           tensor->dtype != TRP_OPAQUE;
}

/* The open frame's per-token fields, without data, and with input_ids first. */
static void add_fields(const trp_frame_view *view, trp_record *record, trp_arena *arena)
{
    const trp_record *frame = &view->header.record;
    const trp_tensor *ids = find(view, "input_ids");
    trp_record_append(record, *ids, arena);
    for (const trp_tensor *t = frame->tensors; t < frame->tensors + frame->count; t++)
        if (t != ids && is_per_token(t, ids) && record->count < TRP_MAX_FIELDS)
            trp_record_append(record, *t, arena);
}

static int read_doc_fields(const trp_indexed_file *file, trp_indexed_cache *cache, int64_t place,
                           trp_doc_table *docs, trp_arena *arena, trp_error *err)
{
    const trp_tensor *lines = find(&cache->frame, TRP_DOC_FIELDS_TENSOR);
    if (!lines || lines->ndim != 2)
        return 0;
    int64_t span[2] = {0, (int64_t)trp_tensor_count(lines)};
    if (find(&cache->frame, TRP_DOC_FIELD_OFFSETS_TENSOR)) {
        if (read_ints(&cache->frame, cache, TRP_DOC_FIELD_OFFSETS_TENSOR, place, 2, span, err) < 0)
            return -1;
        place = 0;
    }
    if (span[0] < 0 || span[1] < span[0] || lines->dtype != TRP_U8)
        return damaged(file, err);
    const char *line =
        trp_frame_view_read(&cache->frame, &cache->files, lines, span[0], span[1] - span[0], err);
    if (!line)
        return -1;
    const char *end = line + (span[1] - span[0]), *newline;
    while ((newline = memchr(line, '\n', (size_t)(end - line))) && place--)
        line = newline + 1;
    trp_tensor own = {lines->name, lines->dtype, 1, {newline ? newline + 1 - line : 0}, line};
    return trp_doc_fields_from_tensor(docs, &own, arena, err) < 0
               ? trp_fail_at(err, "%s", file->path)
               : 0;
}

static int read_stream(const trp_indexed_file *file, trp_indexed_cache *cache, trp_doc_part part,
                       trp_record *document, trp_arena *arena, trp_error *err)
{
    const trp_frame_view *view = &cache->frame;
    int64_t place = part.location & ((1 << PLACE_BITS) - 1), span[2], bytes;
    if (open_frame(file, cache, part.location >> PLACE_BITS, err) < 0 ||
        read_ints(view, cache, "offsets", place, 2, span, err) < 0)
        return -1;
    if (span[0] < 0 || span[1] < span[0] || part.first + part.count > span[1] - span[0])
        return damaged(file, err);
    if (find(view, "bytes")) {
        if (read_ints(view, cache, "bytes", place, 1, &bytes, err) < 0)
            return -1;
        document->docs.bytes = bytes < 0 ? NULL : trp_arena_copy(arena, &bytes, sizeof bytes);
    }
    add_fields(view, document, arena);
    for (trp_tensor *t = document->tensors; t < document->tensors + document->count; t++) {
        const void *data = trp_frame_view_read(view, &cache->files, find(view, t->name),
                                               span[0] + part.first, part.count, err);
        if (!data)
            return -1;
        t->name = trp_arena_text(arena, t->name);
        t->shape[0] = part.count;
        t->data = trp_arena_copy(arena, data, trp_tensor_bytes(t));
    }
    return part.with_fields ? read_doc_fields(file, cache, place, &document->docs, arena, err) : 0;
}

const trp_indexed_format trp_indexed_stream = {.list = list_stream, .read = read_stream};

int trp_indexed_stream_roles(const trp_indexed_file *file, trp_indexed_cache *cache, uint8_t *roles,
                             trp_error *err)
{
    trp_frame_view *end = &cache->end_frame;
    if (trp_frame_view_open(end, &cache->files, &file->data, file->end_frame, "end", err) < 0)
        return -1;
    const void *data = trp_frame_view_read(end, &cache->files, find(end, TRP_GROUPS_TENSOR), 0,
                                           file->documents, err);
    if (data)
        memcpy(roles, data, (size_t)file->documents);
    return data ? 0 : -1;
}

/* The trailer says where the end frame begins; but not once cat has joined two streams. */
bool trp_indexed_stream_open(trp_indexed_file *file, trp_indexed_cache *cache,
                             trp_record *prototype, trp_arena *arena)
{
    const trp_file *data = &file->data;
    trp_frame_view *end = &cache->end_frame;
    trp_index_row last;
    trp_error ignored;
    const char *tail = trp_file_read(&cache->files, data, data->size - (int64_t)sizeof last,
                                     sizeof last, &ignored);
    if (!tail || data->size >> (63 - PLACE_BITS))
        return false;
    memcpy(&last, tail, sizeof last);
    if (trp_frame_view_open(end, &cache->files, data, last.byte, "end", &ignored) < 0 ||
        end->end != data->size ||
        !(tail = trp_frame_view_read(end, &cache->files, find(end, TRP_TRAILER_TENSOR), 0,
                                     sizeof last, &ignored)) ||
        memcmp(tail, &last, sizeof last) != 0 || last.document < 0 || last.document > data->size ||
        last.token < 0 || last.token > data->size)
        return false;
    file->end_frame = end->start;
    file->documents = last.document;
    file->tokens = last.token;
    file->has_groups = find(end, TRP_GROUPS_TENSOR) != NULL;
    file->uniform = trp_same(end->header.keys.uniform, "true");
    *prototype = (trp_record){0};
    if (!file->documents)
        return true;
    if (open_frame(file, cache, 0, &ignored) < 0)
        return false;
    add_fields(&cache->frame, prototype, arena);
    prototype->meta = cache->frame.header.record.meta;
    return true;
}
