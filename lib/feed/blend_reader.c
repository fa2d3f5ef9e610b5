#include "feed/blend_reader.h"

#include "record/doc_fields.h"
#include "record/identity.h"

int trp_blend_reader_init(trp_blend_reader *reader, const trp_blend *blend, bool held_out,
                          bool by_source, trp_error *err)
{
    *reader = (trp_blend_reader){
        .blend = blend, .held_out = held_out, .by_source = by_source || held_out};
    if (!held_out)
        return trp_blend_order_init(&reader->order, blend, err);
    for (size_t s = 0; s < blend->spec.source_count; s++)
        if (blend->sources[s].run_count)
            return 0;
    return trp_fail(err, "%s: --held-out has nothing to read, as no source has \"held_out\"",
                    blend->path);
}

static int next_held_out(trp_blend_reader *reader, trp_blend_document *document, trp_error *err)
{
    const trp_blend *blend = reader->blend;
    struct trp_held_out_cursor *at = &reader->held;
    while (at->source < blend->spec.source_count) {
        size_t s = blend->spec.as_written[at->source];
        const trp_corpus *source = &blend->sources[s];
        if (at->taken < TRP_LENGTH(at->refs, trp_doc_ref)) {
            *document = (trp_blend_document){.ref = TRP_ITEMS(at->refs, trp_doc_ref)[at->taken++],
                                             .source = s};
            return 1;
        }
        if (at->run == source->run_count) {
            at->source++;
            at->run = 0;
            continue;
        }
        const trp_held_out_run *run = &source->runs[at->run];
        int64_t count = TRP_MIN(run->count - at->listed, TRP_LISTED_AT_ONCE);
        at->refs.size = at->taken = 0;
        if (trp_corpus_list_items(source, blend->files.caches, run->item + at->listed, count,
                                  trp_buf_push(&at->refs, (size_t)count * sizeof(trp_doc_ref)),
                                  err) < 0)
            return -1;
        at->listed = (at->listed + count) % run->count;
        at->run += !at->listed;
    }
    return 0;
}

int64_t trp_blend_reader_plan(trp_blend_reader *reader, trp_buf *list, trp_error *err)
{
    size_t count = 0, source = 0;
    for (int64_t tokens = 0; !trp_frame_full(tokens, count);) {
        int rc = reader->has_next   ? 1
                 : reader->held_out ? next_held_out(reader, &reader->next, err)
                                    : trp_blend_order_next(&reader->order, &reader->next, err);
        if (rc < 0)
            return -1;
        reader->has_next = rc && count && reader->by_source && reader->next.source != source;
        if (!rc || reader->has_next)
            break;
        const trp_doc_ref *refs =
            trp_blend_members(reader->blend, &reader->next, &reader->members, err);
        if (!refs)
            return -1;
        for (int m = 0; m < TRP_MAX(reader->next.ref.members, 1); m++, count++)
            *(trp_blend_document *)trp_buf_push(list, sizeof reader->next) =
                (trp_blend_document){.ref = refs[m], .source = reader->next.source};
        source = reader->next.source;
        tokens += reader->next.ref.length;
    }
    return (int64_t)count;
}

/* One record of single documents, each of which gains the fields of the schema that it lacks. */
static trp_record join(const trp_record *singles, size_t count, const trp_schema *schema,
                       trp_arena *arena)
{
    int64_t *offsets = trp_arena_zeroed(arena, count + 1, sizeof *offsets);
    int64_t *bytes = trp_arena_alloc(arena, count, sizeof *bytes);
    const char **fields = trp_arena_alloc(arena, count, sizeof *fields);
    trp_record docs = {
        .docs = {.count = count, .offsets = offsets, .bytes = bytes, .fields = fields}};
    for (size_t d = 0; d < count; d++) {
        offsets[d + 1] = offsets[d] + singles[d].tensors->shape[0];
        fields[d] = trp_doc_fields(&singles[d].docs, 0);
        if (singles[d].docs.bytes)
            bytes[d] = *singles[d].docs.bytes;
        else
            docs.docs.bytes = NULL;
    }
    for (const trp_schema_field *f = schema->fields; f < schema->fields + schema->count; f++) {
        trp_tensor tensor = {trp_arena_text(arena, f->name), f->dtype, 1, {offsets[count]}};
        char *data = trp_tensor_alloc(&tensor, arena);
        for (size_t d = 0; d < count; d++) {
            const trp_tensor *from = trp_record_find(&singles[d], f->name);
            char *to = data + (size_t)offsets[d] * trp_dtype_size(f->dtype);
            size_t length = (size_t)(offsets[d + 1] - offsets[d]);
            if (from)
                trp_convert(to, f->dtype, from->data, from->dtype, length);
            else
                trp_schema_fill(f, to, singles[d].tensors->data, length);
        }
        trp_record_append(&docs, tensor, arena);
    }
    return docs;
}

int trp_blend_reader_gather(const trp_blend_reader *reader, const trp_blend_document *list,
                            size_t count, int thread_id, trp_record *docs, trp_arena *arena,
                            trp_error *err)
{
    const trp_blend *blend = reader->blend;
    trp_record *singles = trp_arena_alloc(arena, count, sizeof *singles);
    int64_t *doc_ids = trp_arena_alloc(arena, count, sizeof *doc_ids);
    /* The feed has the fields of all sources, so that its records agree. */
    trp_schema schema = {.count = reader->by_source ? 0 : blend->schema.count};
    memcpy(schema.fields, blend->schema.fields, sizeof schema.fields);
    bool splittable = trp_schema_is_splittable(&blend->schema);
    int rc = 0;
    for (size_t d = 0; rc == 0 && d < count; d++) {
        const trp_doc_ref *ref = &list[d].ref;
        splittable &= !ref->has_prompt; /* the schema knows only the first frame of a file */
        trp_doc_part whole = {.location = ref->location, .count = ref->length, .with_fields = true};
        rc = trp_corpus_read(&blend->sources[list[d].source], &blend->files.caches[thread_id],
                             doc_ids[d] = ref->doc_id, whole, &singles[d], arena, err);
        if (rc == 0)
            rc = trp_schema_add_fields(&schema, &singles[d], err);
    }
    if (rc == 0) {
        *docs = join(singles, count, &schema, arena);
        docs->docs.doc_id = doc_ids;
        docs->meta = trp_meta_copy(&blend->meta, arena);
        trp_meta_set(&docs->meta, "splittable", splittable ? "true" : NULL, arena);
        if (reader->by_source)
            trp_meta_set(&docs->meta, "dataset", blend->sources[list->source].name_json, arena);
        if (!reader->held_out)
            trp_meta_set_text(&docs->meta, "repeats", trp_repeats_names[TRP_REPEATS_BLEND], arena);
    }
    trp_schema_free(&schema);
    return rc;
}

int trp_blend_reader_next(trp_blend_reader *reader, trp_record *docs, trp_error *err)
{
    reader->frame.size = 0;
    trp_arena_reset(&reader->arena);
    int64_t count = trp_blend_reader_plan(reader, &reader->frame, err);
    if (count <= 0)
        return (int)count;
    return trp_blend_reader_gather(reader, TRP_ITEMS(reader->frame, trp_blend_document),
                                   (size_t)count, 0, docs, &reader->arena, err) < 0
               ? -1
               : 1;
}

int trp_blend_reader_add_location(const trp_blend_reader *reader, size_t document, trp_error *err)
{
    const trp_blend_document *bad = TRP_ITEMS(reader->frame, trp_blend_document) + document;
    return trp_corpus_add_location(&reader->blend->sources[bad->source], bad->ref.doc_id, err);
}

int64_t trp_blend_reader_tokens(const trp_blend_reader *reader)
{
    const trp_blend *blend = reader->blend;
    int64_t held = 0;
    for (const trp_corpus *s = blend->sources; s < blend->sources + blend->spec.source_count; s++)
        held += s->first_token[s->file_count] - s->tokens;
    return reader->held_out ? held : TRP_MAX(blend->spec.tokens, 0);
}

void trp_blend_reader_free(trp_blend_reader *reader)
{
    trp_blend_order_free(&reader->order);
    trp_buf_free(&reader->held.refs);
    trp_buf_free(&reader->frame);
    trp_buf_free(&reader->members);
    trp_arena_free(&reader->arena);
}
