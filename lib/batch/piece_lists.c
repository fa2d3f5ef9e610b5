#include "batch/piece_lists.h"

#include "base/print.h"
#include "record/doc_fields.h"

/* meta.fields, as a table of JSON texts. */
typedef struct {
    trp_meta names;      /* only the keys count */
    trp_strings *values; /* for each name */
} field_lists;

static bool read_values(const char *list, trp_strings *values, trp_arena *arena)
{
    trp_json json = trp_json_over(list, strlen(list));
    for (size_t i = 0; trp_json_element(&json, i); i++)
        trp_strings_add(values, trp_doc_field_read(&json, arena), arena);
    return !json.fault;
}

static field_lists read_fields(const trp_meta *meta, trp_arena *arena)
{
    const char *text = trp_meta_get(meta, "fields");
    if (!text)
        return (field_lists){0};
    field_lists lists = {.names = trp_doc_fields_parse(text, arena)};
    lists.values = trp_arena_zeroed(arena, lists.names.count, sizeof *lists.values);
    for (size_t f = 0; f < lists.names.count; f++)
        if (!read_values(lists.names.members[f].json, &lists.values[f], arena))
            return (field_lists){0};
    return lists;
}

static bool all_have_length(const field_lists *lists, size_t length)
{
    for (size_t f = 0; f < lists->names.count; f++)
        if (lists->values[f].count != length)
            return false;
    return true;
}

/* at is NULL if there are none. */
static trp_ints read_offsets(const trp_meta *meta, trp_arena *arena)
{
    /* Far above any document's length, and far enough below 2^63 to add. */
    static const int64_t MAX_OFFSET = (int64_t)1 << 60;
    const char *text = trp_meta_get(meta, "doc_offsets");
    if (!text)
        return (trp_ints){0};
    trp_json json = trp_json_over(text, strlen(text));
    int64_t *offsets = NULL;
    size_t n = 0;
    for (trp_number number; trp_json_element(&json, n); n++) {
        if (!trp_json_number(&json, &number) || !trp_number_whole(&number) || number.integer < 0 ||
            number.integer > MAX_OFFSET)
            return (trp_ints){0};
        offsets = trp_arena_extend(arena, offsets, n, sizeof *offsets);
        offsets[n] = number.integer;
    }
    return json.fault ? (trp_ints){0} : (trp_ints){offsets, n};
}

bool trp_piece_lists_read(trp_piece_lists *lists, const trp_meta *meta, const trp_layout *layout,
                          trp_arena *arena)
{
    size_t count = trp_layout_before_filler(layout), length = count + (layout->filler > 0);
    field_lists fields = read_fields(meta, arena);
    trp_ints offsets = read_offsets(meta, arena);
    *lists = (trp_piece_lists){0};
    if (!all_have_length(&fields, length) || (offsets.at && offsets.count != length))
        return false;
    lists->offsets = offsets.at;
    if (fields.names.count)
        lists->fields = trp_arena_zeroed(arena, count, sizeof *lists->fields);
    for (size_t f = 0; f < fields.names.count; f++)
        for (size_t s = 0; s < count; s++)
            trp_meta_set(&lists->fields[s], fields.names.members[f].key, fields.values[f].at[s],
                         arena);
    return true;
}

static void follow_fields(trp_meta *meta, const trp_layout *layout, const trp_layout *old,
                          trp_arena *arena)
{
    field_lists fields = read_fields(meta, arena);
    if (!fields.names.count || !all_have_length(&fields, old->count))
        return;
    trp_buf json = {0};
    trp_buf_puts(&json, "{");
    for (size_t f = 0; f < fields.names.count; f++) {
        trp_print_key(&json, fields.names.members[f].key);
        trp_buf_puts(&json, "[");
        for (size_t s = 0; s < layout->count; s++) {
            size_t parent = layout->sequences[s].parent;
            trp_buf_puts(&json, s ? "," : "");
            trp_buf_puts(&json, parent == SIZE_MAX ? "null" : fields.values[f].at[parent]);
        }
        trp_buf_puts(&json, "]");
    }
    trp_buf_puts(&json, "}");
    trp_meta_set(meta, "fields", trp_arena_copy(arena, json.data, json.size), arena);
    trp_buf_free(&json);
}

static void follow_offsets(trp_meta *meta, const trp_layout *layout, const trp_layout *old,
                           const trp_record *batch, trp_arena *arena)
{
    trp_ints given = read_offsets(meta, arena);
    const trp_tensor *doc_ids = trp_record_find(batch, "doc_ids");
    if (trp_meta_get(meta, "doc_offsets") ? !given.at || given.count != old->count
                                          : !doc_ids || trp_tensor_count(doc_ids) != old->count)
        return;
    const uint8_t *real = trp_layout_real(old, batch, arena).data;
    int64_t *offsets = trp_arena_zeroed(arena, layout->count, sizeof *offsets);
    int64_t cell = 0, offset = 0; /* the offset is that of the first token from that cell on */
    bool any = false;
    for (size_t i = 0; i < layout->count; i++) {
        const trp_sequence *s = &layout->sequences[i];
        if (s->parent == SIZE_MAX)
            continue;
        if (!i || s->parent != s[-1].parent) {
            cell = old->sequences[s->parent].from;
            offset = given.at ? given.at[s->parent] : 0;
        }
        for (; cell < s->from; cell++)
            offset += real[cell];
        offsets[i] = offset;
        any |= offset > 0;
    }
    if (any)
        trp_meta_set_ids(meta, "doc_offsets", (trp_ints){offsets, layout->count}, arena);
    else
        trp_meta_set(meta, "doc_offsets", NULL, arena);
}

void trp_piece_lists_follow(trp_meta *meta, const trp_layout *layout, const trp_layout *old,
                            const trp_record *batch, trp_arena *arena)
{
    follow_fields(meta, layout, old, arena);
    follow_offsets(meta, layout, old, batch, arena);
}

bool trp_piece_lists_remove_unaligned(trp_meta *meta, const trp_layout *old, trp_arena *arena)
{
    size_t keys = meta->count;
    field_lists fields = read_fields(meta, arena);
    trp_ints offsets = read_offsets(meta, arena);
    if (!all_have_length(&fields, old->count))
        trp_meta_set(meta, "fields", NULL, arena);
    if (offsets.at && offsets.count != old->count)
        trp_meta_set(meta, "doc_offsets", NULL, arena);
    return meta->count < keys;
}
