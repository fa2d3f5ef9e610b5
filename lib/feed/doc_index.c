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
    if (role == TRP_OPENS_GROUP) {
        trp_buf_add(&doc_index->entries, &opened, sizeof opened);
        doc_index->groups++;
    }
    trp_doc_entry *group = TRP_ITEMS(doc_index->entries, trp_doc_entry) +
                           TRP_LENGTH(doc_index->entries, trp_doc_entry) - 1;
    trp_buf_add(&doc_index->members, &member, sizeof member);
    doc_index->documents++;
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

int trp_doc_index_add(trp_doc_index *doc_index, uint32_t number, size_t document, int64_t start,
                      int64_t length, trp_group_role role, trp_error *err)
{
    int64_t piece = doc_index->split ? TRP_MIN(length, doc_index->split) : length, done = 0;
    if (piece > UINT32_MAX)
        return trp_fail(err, "a document of %" PRId64 " tokens is too long; --split cuts it",
                        length);
    if (document > UINT32_MAX)
        return trp_fail(err, "more than 2^32 documents in one frame");
    if (role != TRP_NO_GROUP && piece < length)
        return trp_fail(err, "--split would cut a document of a group, which is never parted");
    do {
        trp_doc_entry entry = {.start = start + done,
                               .length = (uint32_t)TRP_MIN(piece, length - done),
                               .segment = number,
                               .document = (uint32_t)document,
                               .later_piece = done > 0};
        if (role != TRP_NO_GROUP)
            return add_member(doc_index, entry, role, err);
        *(trp_doc_entry *)trp_buf_push(&doc_index->entries, sizeof entry) = entry;
    } while ((done += piece) < length);
    doc_index->documents++;
    doc_index->split_documents += piece < length;
    return 0;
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

static trp_doc_table gather_index(const trp_doc_index *doc_index, const trp_doc_entry *entries,
                                  size_t count, trp_arena *arena)
{
    int64_t *offsets = trp_arena_alloc(arena, count + 1, sizeof *offsets);
    int64_t *doc_id = trp_arena_alloc(arena, count, sizeof *doc_id);
    int64_t *bytes =
        doc_index->schema.some_without_bytes ? NULL : trp_arena_alloc(arena, count, sizeof *bytes);
    const char **fields =
        doc_index->has_fields ? trp_arena_alloc(arena, count, sizeof *fields) : NULL;
    offsets[0] = 0;
    for (size_t d = 0; d < count; d++) {
        const trp_doc_entry *e = &entries[d];
        const segment *s = segment_of(doc_index, e);
        offsets[d + 1] = offsets[d] + e->length;
        doc_id[d] = s->doc_id ? item(s->doc_id, e->document) : s->first_id + e->document;
        if (bytes)
            bytes[d] = e->later_piece ? 0 : item(s->bytes, e->document);
        if (fields)
            fields[d] = s->fields ? s->fields + item(s->fields, e->document) : "{}";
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
    trp_arena_free(&doc_index->arena);
}
