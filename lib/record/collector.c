#include "record/doc_fields.h"
#include "record/documents.h"

bool trp_collector_accepts(const trp_collector *collector, const trp_record *docs)
{
    const trp_record *all = &collector->all;
    if (!all->docs.count)
        return true;
    if (all->count != docs->count || !all->docs.bytes != !docs->docs.bytes ||
        !all->docs.doc_id != !docs->docs.doc_id)
        return false;
    for (size_t f = 0; f < all->count; f++) {
        const trp_tensor *theirs = trp_record_find(docs, all->tensors[f].name);
        if (!theirs || theirs->dtype != all->tensors[f].dtype)
            return false;
    }
    return trp_meta_equal(&all->meta, &docs->meta);
}

/* NULL once any document has come without the list. */
static const int64_t *add_list(trp_buf *list, const int64_t *from, size_t first, size_t count,
                               size_t total)
{
    if (from)
        trp_buf_add(list, from + first, count * sizeof *from);
    return TRP_LENGTH(*list, int64_t) == total ? TRP_ITEMS(*list, int64_t) : NULL;
}

/* NULL until any document has come with fields. */
static const char *const *add_fields(trp_collector *collector, const trp_doc_table *docs,
                                     size_t first, size_t count)
{
    trp_buf *list = &collector->fields;
    if (!docs->fields && !list->size)
        return NULL;
    while (TRP_LENGTH(*list, char *) < collector->all.docs.count)
        *(const char **)trp_buf_push(list, sizeof(char *)) = "{}";
    const char **added = trp_buf_push(list, count * sizeof *added);
    for (size_t d = 0; d < count; d++)
        added[d] = trp_arena_text(&collector->arena, trp_doc_fields(docs, first + d));
    return TRP_ITEMS(*list, const char *);
}

void trp_collector_add(trp_collector *collector, const trp_record *docs, size_t first, size_t count)
{
    trp_record *all = &collector->all;
    if (!count)
        return;
    if (!all->docs.count) {
        *all = trp_record_view(docs, &collector->arena);
        for (size_t f = 0; f < all->count; f++) {
            all->tensors[f].name = trp_arena_text(&collector->arena, all->tensors[f].name);
            all->tensors[f].shape[0] = 0;
        }
        all->docs.count = 0;
        trp_buf_add(&collector->offsets, &(int64_t){0}, sizeof(int64_t));
    }
    const int64_t *from = docs->docs.offsets + first;
    int64_t *offsets = trp_buf_push(&collector->offsets, count * sizeof *offsets);
    for (size_t d = 0; d < count; d++)
        offsets[d] = offsets[-1] + from[d + 1] - from[0];
    for (size_t f = 0; f < all->count; f++) {
        trp_tensor *field = &all->tensors[f];
        size_t size = trp_dtype_size(field->dtype), bytes = (size_t)(from[count] - from[0]) * size;
        const char *data = trp_record_find(docs, field->name)->data;
        memcpy(trp_buf_push(&collector->columns[f], bytes), data + (size_t)from[0] * size, bytes);
        field->data = collector->columns[f].data;
        field->shape[0] = offsets[count - 1];
    }
    size_t total = all->docs.count + count;
    all->docs = (trp_doc_table){
        .count = total,
        .offsets = TRP_ITEMS(collector->offsets, int64_t),
        .bytes = add_list(&collector->bytes, docs->docs.bytes, first, count, total),
        .doc_id = add_list(&collector->doc_id, docs->docs.doc_id, first, count, total),
        .line = add_list(&collector->line, docs->docs.line, first, count, total),
        .fields = add_fields(collector, &docs->docs, first, count),
        .from_packed_rows = all->docs.from_packed_rows || docs->docs.from_packed_rows,
    };
}

void trp_collector_clear(trp_collector *collector)
{
    for (size_t f = 0; f < collector->all.count; f++)
        collector->columns[f].size = 0;
    collector->offsets.size = collector->bytes.size = 0;
    collector->doc_id.size = collector->line.size = collector->fields.size = 0;
    collector->all = (trp_record){0};
    trp_arena_reset(&collector->arena);
}

void trp_collector_free(trp_collector *collector)
{
    for (size_t f = 0; f < TRP_MAX_FIELDS; f++)
        trp_buf_free(&collector->columns[f]);
    trp_buf_free(&collector->offsets);
    trp_buf_free(&collector->bytes);
    trp_buf_free(&collector->doc_id);
    trp_buf_free(&collector->line);
    trp_buf_free(&collector->fields);
    trp_arena_free(&collector->arena);
}
