#include "feed/doc_index.h"

#include <inttypes.h>

/* How many documents ahead to ask for memory: each starts with a cache miss. */
enum { PREFETCH_DISTANCE = 8 };

typedef struct {
    const char *data; /* NULL if the segment lacks the field */
    trp_dtype dtype;
} column;

typedef struct {
    const column *columns; /* by place in the schema; fields that it gained later are not there */
    size_t count;
    const char *bytes, *doc_id; /* I64, or NULL */
    const char *fields;         /* see trp_doc_index_pack_fields; or NULL */
    int64_t first_id;
} segment;

uint32_t trp_doc_index_new_segment(trp_doc_index *doc_index)
{
    trp_buf_push(&doc_index->segments, sizeof(segment));
    return (uint32_t)TRP_LENGTH(doc_index->segments, segment) - 1;
}

void trp_doc_index_set_segment(trp_doc_index *doc_index, uint32_t number, const trp_record *docs,
                               int64_t first_id)
{
    size_t count = doc_index->schema.count;
    column *columns = trp_arena_zeroed(&doc_index->arena, count, sizeof *columns);
    for (const trp_tensor *t = docs->tensors; t < docs->tensors + docs->count; t++)
        columns[trp_schema_find(&doc_index->schema, t->name)] = (column){t->data, t->dtype};
    segment *all = TRP_ITEMS(doc_index->segments, segment);
    all[number] = (segment){.columns = columns,
                            .count = count,
                            .bytes = (const char *)docs->docs.bytes,
                            .doc_id = (const char *)docs->docs.doc_id,
                            .first_id = first_id};
}

void trp_doc_index_pack_fields(const trp_doc_table *docs, trp_buf *block)
{
    block->size = 0;
    trp_buf_push(block, docs->count * sizeof(int64_t));
    for (size_t d = 0; d < docs->count; d++) {
        TRP_ITEMS(*block, int64_t)[d] = (int64_t)block->size;
        trp_buf_add(block, docs->fields[d], strlen(docs->fields[d]) + 1);
    }
}

void trp_doc_index_set_fields(trp_doc_index *doc_index, uint32_t number, const void *block)
{
    TRP_ITEMS(doc_index->segments, segment)[number].fields = block;
    doc_index->has_fields = true;
}

static int add_member(trp_doc_index *doc_index, trp_doc_entry member, trp_group_role role,
                      trp_error *err)
{
    trp_doc_entry opened = {.start = (int64_t)TRP_LENGTH(doc_index->members, trp_doc_entry),
                            .is_group = true};
    if (role == TRP_OPENS_GROUP)
        trp_buf_add(&doc_index->entries, &opened, sizeof opened);
    trp_doc_entry *group = TRP_ITEMS(doc_index->entries, trp_doc_entry) +
                           TRP_LENGTH(doc_index->entries, trp_doc_entry) - 1;
    trp_buf_add(&doc_index->members, &member, sizeof member);
    group->document++;
    return __builtin_add_overflow(group->length, member.length, &group->length)
               ? trp_fail(err, "a group has more than 2^32 tokens")
               : 0;
}

size_t trp_doc_index_expand(const trp_doc_index *doc_index, const trp_doc_entry *entry,
                            trp_buf *list)
{
    size_t count = entry->is_group ? entry->document : 1;
    trp_buf_add(
        list, entry->is_group ? TRP_ITEMS(doc_index->members, trp_doc_entry) + entry->start : entry,
        count * sizeof *entry);
    return count;
}

/* A piece is a run of the document's tokens. Gathering puts the opening and closing tokens at its
 * ends, so the next run starts earlier by as many. */
static int add_pieces(trp_doc_index *doc_index, uint32_t number, trp_doc_span span, trp_error *err)
{
    const trp_split_options *split = &doc_index->split;
    int64_t special = span.opens + span.closes, stride = split->length - split->overlap - special;
    if (stride < 1)
        return trp_misuse(err,
                          "--split %" PRId64 " leaves no room beside an overlap of %" PRId64
                          " and the %" PRId64 " special tokens of --wrap",
                          split->length, split->overlap, special);
    if (doc_index->split_documents > UINT32_MAX)
        return trp_fail(err, "more than 2^32 documents to split");
    trp_doc_entry piece = {
        .segment = number, .document = (uint32_t)doc_index->split_documents++, .is_piece = true};
    trp_buf_add(&doc_index->split_spans, &span, sizeof span);
    doc_index->unwrapped_documents += split->wrap && !special;
    for (int64_t offset = 0, end = 0; end < span.length; offset += stride) {
        end = TRP_MIN(offset + split->length, span.length);
        piece.start = span.start + offset;
        piece.length = (uint32_t)(end - offset);
        trp_buf_add(&doc_index->entries, &piece, sizeof piece);
    }
    return 0;
}

int trp_doc_index_add(trp_doc_index *doc_index, uint32_t number, trp_doc_span span,
                      trp_group_role role, trp_error *err)
{
    bool cut = doc_index->split.length && span.length > doc_index->split.length;
    if (!cut && span.length > UINT32_MAX)
        return trp_fail(err, "a document of %" PRId64 " tokens is too long; --split cuts it",
                        span.length);
    if (span.document > UINT32_MAX)
        return trp_fail(err, "more than 2^32 documents in one frame");
    if (role != TRP_NO_GROUP && cut)
        return trp_fail(err, "--split would cut a document of a group, which is never parted");
    doc_index->documents++;
    doc_index->tokens += span.length;
    if (cut)
        return add_pieces(doc_index, number, span, err);
    trp_doc_entry entry = {.start = span.start,
                           .length = (uint32_t)span.length,
                           .segment = number,
                           .document = (uint32_t)span.document};
    if (role != TRP_NO_GROUP)
        return add_member(doc_index, entry, role, err);
    *(trp_doc_entry *)trp_buf_push(&doc_index->entries, sizeof entry) = entry;
    return 0;
}

/* The whole document of an entry that is no group. */
static trp_doc_span span_of(const trp_doc_index *doc_index, const trp_doc_entry *entry)
{
    if (entry->is_piece)
        return TRP_ITEMS(doc_index->split_spans, trp_doc_span)[entry->document];
    return (trp_doc_span){
        .start = entry->start, .length = entry->length, .document = entry->document};
}

bool trp_doc_index_is_later_piece(const trp_doc_index *doc_index, const trp_doc_entry *entry)
{
    return entry->is_piece && entry->start > span_of(doc_index, entry).start;
}

static const segment *segment_of(const trp_doc_index *doc_index, const trp_doc_entry *entry)
{
    return &TRP_ITEMS(doc_index->segments, segment)[entry->segment];
}

static int64_t item(const char *list, size_t i)
{
    int64_t value;
    memcpy(&value, list + i * sizeof value, sizeof value);
    return value;
}

static const trp_doc_entry *first_document(const trp_doc_index *doc_index,
                                           const trp_doc_entry *entry)
{
    return entry->is_group ? TRP_ITEMS(doc_index->members, trp_doc_entry) + entry->start : entry;
}

const char *trp_doc_index_fields(const trp_doc_index *doc_index, const trp_doc_entry *entry)
{
    entry = first_document(doc_index, entry);
    const char *block = segment_of(doc_index, entry)->fields;
    return block ? block + item(block, span_of(doc_index, entry).document) : "{}";
}

int64_t trp_doc_index_doc_id(const trp_doc_index *doc_index, const trp_doc_entry *entry)
{
    entry = first_document(doc_index, entry);
    const segment *s = segment_of(doc_index, entry);
    size_t document = span_of(doc_index, entry).document;
    return s->doc_id ? item(s->doc_id, document) : s->first_id + (int64_t)document;
}

static trp_doc_table gather_index(const trp_doc_index *doc_index, const trp_doc_entry *entries,
                                  size_t count, trp_arena *arena)
{
    int64_t *offsets = trp_arena_alloc(arena, count + 1, sizeof *offsets);
    int64_t *doc_id = trp_arena_alloc(arena, count, sizeof *doc_id);
    /* A loss over repeated tokens would give too many bits per byte. */
    bool sized = !doc_index->schema.some_without_bytes && !trp_doc_index_repeats_tokens(doc_index);
    int64_t *bytes = sized ? trp_arena_alloc(arena, count, sizeof *bytes) : NULL;
    const char **fields =
        doc_index->has_fields ? trp_arena_alloc(arena, count, sizeof *fields) : NULL;
    offsets[0] = 0;
    for (size_t d = 0; d < count; d++) {
        const trp_doc_entry *e = &entries[d];
        offsets[d + 1] = offsets[d] + e->length;
        doc_id[d] = trp_doc_index_doc_id(doc_index, e);
        if (bytes)
            bytes[d] = trp_doc_index_is_later_piece(doc_index, e)
                           ? 0
                           : item(segment_of(doc_index, e)->bytes, span_of(doc_index, e).document);
        if (fields)
            fields[d] = trp_doc_index_fields(doc_index, e);
    }
    return (trp_doc_table){
        .count = count, .offsets = offsets, .bytes = bytes, .doc_id = doc_id, .fields = fields};
}

/* One field from the entry's first token on. */
static column column_of(const trp_doc_index *doc_index, const trp_doc_entry *entry, size_t field)
{
    const segment *s = segment_of(doc_index, entry);
    column c = field < s->count ? s->columns[field] : (column){0};
    if (c.data)
        c.data += (size_t)entry->start * trp_dtype_size(c.dtype);
    return c;
}

/* Writes the opening and closing tokens of the piece's document over the ends of one field of the
 * piece. */
static void wrap(const trp_doc_index *doc_index, const trp_doc_entry *piece, column from, char *to,
                 trp_dtype dtype)
{
    trp_doc_span span = span_of(doc_index, piece);
    size_t size = trp_dtype_size(from.dtype);
    const char *first = from.data - (size_t)(piece->start - span.start) * size;
    if (span.opens)
        trp_convert(to, dtype, first, from.dtype, 1);
    if (span.closes)
        trp_convert(to + (piece->length - 1) * trp_dtype_size(dtype), dtype,
                    first + (size_t)(span.length - 1) * size, from.dtype, 1);
}

trp_record trp_doc_index_gather(const trp_doc_index *doc_index, const trp_doc_entry *entries,
                                size_t count, trp_arena *arena)
{
    trp_record docs = {.docs = gather_index(doc_index, entries, count, arena)};
    const int64_t *offsets = docs.docs.offsets;
    for (size_t f = 0; f < doc_index->schema.count; f++) {
        const trp_schema_field *field = &doc_index->schema.fields[f];
        trp_tensor tensor = {field->name, field->dtype, 1, {offsets[count]}};
        char *data = trp_tensor_alloc(&tensor, arena);
        trp_record_append(&docs, tensor, arena);
        const int32_t *ids = docs.tensors[0].data;
        size_t size = trp_dtype_size(field->dtype);
        for (size_t d = 0; d < count; d++) {
            if (d + PREFETCH_DISTANCE < count)
                __builtin_prefetch(column_of(doc_index, &entries[d + PREFETCH_DISTANCE], f).data);
            column from = column_of(doc_index, &entries[d], f);
            char *to = data + (size_t)offsets[d] * size;
            if (from.data)
                trp_convert(to, field->dtype, from.data, from.dtype, entries[d].length);
            else
                trp_schema_fill(field, to, ids + offsets[d], entries[d].length);
            if (from.data && entries[d].is_piece)
                wrap(doc_index, &entries[d], from, to, field->dtype);
        }
    }
    return docs;
}

void trp_doc_index_free(trp_doc_index *doc_index)
{
    trp_schema_free(&doc_index->schema);
    trp_buf_free(&doc_index->entries);
    trp_buf_free(&doc_index->members);
    trp_buf_free(&doc_index->segments);
    trp_buf_free(&doc_index->split_spans);
    trp_arena_free(&doc_index->arena);
}
