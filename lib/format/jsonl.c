#include "format/jsonl.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/pool.h"
#include "base/utf8.h"

/* A chunk of text becomes up to twice its size in ids, which bounds the memory of a filter. */
enum { CHUNK_BYTES = 2 << 20, MIN_SLICE = 64 << 10, MAX_SLICES = 16 };

typedef struct {
    trp_record record;
    int64_t line;
    bool has_meta;
} item;

/* Some whole lines and what they hold. Line numbers count from the start of the slice. */
typedef struct {
    const char *text;
    size_t size;
    int64_t lines, bad_line;
    trp_error error; /* if bad_line; it comes after the items */
    trp_buf items;
    trp_line_parser parser;
    trp_collector collector;
    bool collected_meta;
    trp_arena arena;
} slice;

struct trp_jsonl {
    const trp_read_options *options;
    slice slices[MAX_SLICES];
    size_t count, at, next_item;
    int64_t lines_before; /* of slices[at] */
    trp_meta meta;        /* of the last document that had one */
    trp_arena meta_arena;
};

trp_jsonl *trp_jsonl_new(const trp_read_options *options)
{
    trp_jsonl *jsonl = trp_alloc(1, sizeof *jsonl);
    jsonl->options = options;
    return jsonl;
}

void trp_jsonl_restart(trp_jsonl *jsonl)
{
    jsonl->count = jsonl->at = jsonl->next_item = 0;
    jsonl->lines_before = 0;
    jsonl->meta = (trp_meta){0};
}

/* Makes an item of the collected documents; the last of a slice can stay in the collector. */
static void close_documents(slice *s, bool last)
{
    if (!s->collector.all.docs.count)
        return;
    const trp_record *all = &s->collector.all;
    const trp_record kept = last ? *all : trp_record_copy(all, &s->arena);
    /* Documents before a bad one still count, or the result would depend on where slices end. */
    for (size_t count = kept.docs.count; count; s->bad_line = kept.docs.line[count]) {
        item docs = {trp_documents_slice(&kept, 0, count, &s->arena), kept.docs.line[0],
                     s->collected_meta};
        if (trp_documents_convert(&docs.record, &count, &s->arena, &s->error) == 0) {
            trp_buf_add(&s->items, &docs, sizeof docs);
            break;
        }
    }
    if (!last)
        trp_collector_clear(&s->collector);
}

static void add_line(slice *s, const char *line, size_t size, const trp_read_options *options)
{
    item next = {.line = s->lines};
    if (trp_line_parse(&s->parser, line, size, options, &next.record, &next.has_meta, &s->arena,
                       &s->error) < 0) {
        s->bad_line = s->lines;
        return;
    }
    bool document = trp_record_holds_documents(&next.record);
    if (document && !next.has_meta)
        next.record.meta = s->collector.all.meta;
    if (!document || next.has_meta > s->collected_meta ||
        !trp_collector_accepts(&s->collector, &next.record)) {
        if (document && !next.has_meta)
            next.record.meta = (trp_meta){0};
        close_documents(s, false);
    }
    if (s->bad_line)
        return;
    if (!document) {
        trp_buf_add(&s->items, &next, sizeof next);
        return;
    }
    if (!s->collector.all.docs.count)
        s->collected_meta = next.has_meta;
    next.record.docs.line = &next.line;
    size_t count = next.record.docs.count;
    if (count > 1) {
        int64_t *lines = trp_arena_alloc(&s->arena, count, sizeof *lines);
        trp_fill(lines, TRP_I64, next.line, 0, count);
        next.record.docs.line = lines;
    }
    trp_collector_add(&s->collector, &next.record, 0, count);
}

static void parse_slice(void *context, size_t i, int thread_id)
{
    (void)thread_id;
    trp_jsonl *jsonl = context;
    slice *s = &jsonl->slices[i];
    s->lines = s->bad_line = 0;
    s->items.size = 0;
    trp_arena_reset(&s->arena);
    trp_collector_clear(&s->collector);
    trp_line_begin(&s->parser, s->text, s->size);
    for (const char *p = s->text, *end = p + s->size; p < end && !s->bad_line;) {
        const char *newline = memchr(p, '\n', (size_t)(end - p)), *stop = newline ? newline : end;
        /* On any line, since files with byte-order marks get joined by cat. */
        p = trp_utf8_skip_bom(p, stop);
        trp_json rest = trp_json_over(p, (size_t)(stop - p));
        s->lines++;
        if (trp_json_peek(&rest) >= 0)
            add_line(s, p, (size_t)(stop - p), jsonl->options);
        p = newline ? newline + 1 : end;
    }
    close_documents(s, true);
}

/* Waits for one line only. Returns 0 at the end of the input. */
static int parse_chunk(trp_jsonl *jsonl, trp_source *source, trp_error *err)
{
    size_t size;
    int rc = trp_source_line(source, 0, true, &size, err);
    if (rc <= 0)
        return rc < 0 ? trp_fail_at(err, "line %" PRId64, jsonl->lines_before + 1) : 0;
    const char *text = source->data;
    size_t limit = TRP_MIN(source->size, TRP_MIN(CHUNK_BYTES, trp_max.line));
    const char *last = size < limit ? memrchr(text + size, '\n', limit - size) : NULL;
    if (last)
        size = (size_t)(last - text) + 1;
    /* More slices than threads, so that one which starts late does not hold up the chunk. */
    size_t threads = (size_t)trp_pool_threads();
    size_t share = size / TRP_MIN(threads > 1 ? 2 * threads : 1, MAX_SLICES) + 1;
    jsonl->count = jsonl->at = 0;
    for (size_t start = 0, stop; start < size; start = stop) {
        stop = TRP_MIN(start + TRP_MAX(share, MIN_SLICE), size);
        const char *newline = memchr(text + stop - 1, '\n', size - stop + 1);
        stop = newline ? (size_t)(newline - text) + 1 : size;
        jsonl->slices[jsonl->count].text = text + start;
        jsonl->slices[jsonl->count++].size = stop - start;
    }
    trp_pool_run(jsonl->count, parse_slice, jsonl);
    trp_source_skip(source, size);
    return 1;
}

static void emit_record(trp_jsonl *jsonl, const item *next, trp_record *record)
{
    *record = next->record;
    if (!trp_record_holds_documents(record))
        return;
    if (next->has_meta && !trp_meta_equal(&jsonl->meta, &record->meta)) {
        trp_arena_reset(&jsonl->meta_arena);
        jsonl->meta = trp_meta_copy(&record->meta, &jsonl->meta_arena);
    }
    record->meta = jsonl->meta;
    for (size_t d = 0; d < record->docs.count; d++)
        ((int64_t *)record->docs.line)[d] += jsonl->lines_before;
}

int trp_jsonl_next(trp_jsonl *jsonl, trp_source *source, trp_record *record, int64_t *line,
                   trp_error *err)
{
    for (int rc;; jsonl->at++, jsonl->next_item = 0) {
        if (jsonl->at == jsonl->count && (rc = parse_chunk(jsonl, source, err)) <= 0)
            return rc;
        const slice *s = &jsonl->slices[jsonl->at];
        if (jsonl->next_item < TRP_LENGTH(s->items, item)) {
            const item *next = &TRP_ITEMS(s->items, item)[jsonl->next_item++];
            *line = jsonl->lines_before + next->line;
            emit_record(jsonl, next, record);
            return 1;
        }
        if (s->bad_line) {
            *err = s->error;
            return trp_fail_at(err, "line %" PRId64, jsonl->lines_before + s->bad_line);
        }
        jsonl->lines_before += s->lines;
    }
}

void trp_jsonl_free(trp_jsonl *jsonl)
{
    if (!jsonl)
        return;
    for (size_t i = 0; i < MAX_SLICES; i++) {
        slice *s = &jsonl->slices[i];
        trp_buf_free(&s->items);
        trp_line_free(&s->parser);
        trp_collector_free(&s->collector);
        trp_arena_free(&s->arena);
    }
    trp_arena_free(&jsonl->meta_arena);
    free(jsonl);
}
