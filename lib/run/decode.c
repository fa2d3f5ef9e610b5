/* tok-encode --decode: a line of text for each document, or each sequence of a batch. */
#include <inttypes.h>

#include "base/notice.h"
#include "base/print.h"
#include "batch/piece_lists.h"
#include "corpus/reader.h"
#include "record/doc_fields.h"
#include "run/outputs.h"

typedef struct {
    const trp_tokenizer *tokenizer;
    bool no_special;
    trp_buf ids, text, lines;
    size_t document; /* the index of the current document in its record */
    trp_arena arena;
} decoder;

static bool is_key_of_line(const char *name, const void *unused)
{
    (void)unused;
    return trp_same(name, "text") || trp_same(name, "doc_id");
}

/* real, doc_id and fields may be NULL. */
static int add_line(decoder *d, const int64_t *ids, const uint8_t *real, int64_t count,
                    const int64_t *doc_id, const char *fields, trp_error *err)
{
    const trp_vocab *vocab = &d->tokenizer->vocab;
    int32_t *kept = (void *)trp_buf_room(&d->ids, (size_t)count * sizeof *kept);
    size_t n = 0;
    for (int64_t i = 0; i < count; i++) {
        if (real && !real[i])
            continue;
        if (ids[i] < 0 || ids[i] >= vocab->size)
            return trp_fail(err,
                            "id %" PRId64 " is not among the tokenizer's %" PRId64
                            "; does --tokenizer name the one that made it?",
                            ids[i], vocab->size);
        if (!d->no_special || !trp_vocab_is_special(vocab, ids[i]))
            kept[n++] = (int32_t)ids[i];
    }
    d->text.size = 0;
    if (d->tokenizer->decode(d->tokenizer, kept, n, 0, &d->text, err) < 0)
        return -1;
    trp_buf_puts(&d->lines, "{\"text\":");
    trp_print_string(&d->lines, trp_buf_text(&d->text), d->text.size);
    if (doc_id)
        trp_member_count(&d->lines, "doc_id", *doc_id);
    if (fields)
        trp_doc_fields_print(fields, is_key_of_line, NULL, &d->lines, &d->arena);
    trp_buf_puts(&d->lines, "}\n");
    return 0;
}

static int add_documents(decoder *d, const trp_record *record, trp_error *err)
{
    const trp_doc_table *docs = &record->docs;
    const int64_t *ids = trp_tensor_as(&record->tensors[0], TRP_I64, &d->arena);
    for (size_t i = 0; i < docs->count; i++) {
        d->document = i;
        if (add_line(d, ids + docs->offsets[i], NULL, docs->offsets[i + 1] - docs->offsets[i],
                     docs->doc_id ? docs->doc_id + i : NULL, docs->fields ? docs->fields[i] : NULL,
                     err) < 0)
            return -1;
    }
    return 0;
}

/* One for each of count sequences, or NULL: a fixed row may hold pieces of several documents. */
static const int64_t *doc_ids_of(const trp_record *batch, size_t count, trp_arena *arena)
{
    const trp_tensor *list = trp_record_find(batch, "doc_ids");
    if (!list || list->ndim != 1 || !trp_dtype_is_int(list->dtype))
        return NULL;
    const int64_t *ids = trp_tensor_as(list, TRP_I64, arena);
    size_t n = trp_tensor_count(list);
    while (n > count && ids[n - 1] < 0)
        n--;
    if (n == count)
        return ids;
    trp_notice_once("doc_id is left out where doc_ids does not list one document a sequence");
    return NULL;
}

static int add_batch(decoder *d, const trp_record *batch, trp_error *err)
{
    const trp_tensor *tokens = trp_record_find(batch, "input_ids");
    trp_layout layout;
    if (!tokens)
        return trp_fail(err, "it has no input_ids; --decode reads documents or batches");
    if (trp_layout_of_batch(&layout, batch, &d->arena, err) < 0)
        return -1;
    size_t count = trp_layout_before_filler(&layout);
    const int64_t *ids = trp_tensor_as(tokens, TRP_I64, &d->arena);
    const int64_t *doc_ids = doc_ids_of(batch, count, &d->arena);
    const uint8_t *real = trp_layout_real(&layout, batch, &d->arena).data;
    trp_piece_lists lists;
    if (!trp_piece_lists_read(&lists, &batch->meta, &layout, &d->arena) &&
        trp_meta_get(&batch->meta, "fields"))
        trp_notice_once("meta.fields is left out where it does not list one document a sequence");
    for (size_t i = 0; i < count; i++) {
        const trp_sequence *s = &layout.sequences[i];
        const char *fields = lists.fields ? trp_doc_fields_text(&lists.fields[i], &d->arena) : NULL;
        if (memchr(real + s->from, 1, (size_t)s->span) &&
            add_line(d, ids + s->from, real + s->from, s->span, doc_ids ? doc_ids + i : NULL,
                     fields, err) < 0)
            return -1;
    }
    return 0;
}

static int decode_all(decoder *d, trp_reader *reader, trp_sink *sink, trp_error *err)
{
    trp_record record;
    int rc;
    while ((rc = trp_reader_next(reader, &record, err)) > 0) {
        trp_arena_reset(&d->arena);
        d->lines.size = d->document = 0;
        if ((trp_record_holds_documents(&record) ? add_documents : add_batch)(d, &record, err) < 0)
            return trp_reader_add_location(reader, d->document, err);
        if (trp_sink_write(sink, &d->lines, err) < 0)
            return -1;
    }
    return rc;
}

int trp_run_decode(const trp_io *io, const trp_encode_job *job, trp_error *err)
{
    if (job->specials.bos || job->specials.eos || job->specials.split || job->lines ||
        job->dataset || job->prompt_field || job->format != TRP_UNSET)
        return trp_misuse(err, "--decode takes no --bos, --eos, --split-special, --lines, "
                               "--format, --prompt-field or --dataset");
    if (trp_check_doc_field_names(job->keep, "--keep", err) < 0)
        return -1;
    decoder d = {.no_special = job->specials.no_template};
    if (trp_tokenizer_open(&d.tokenizer, job->tokenizer, true, err) < 0)
        return -1;
    trp_reader *reader = trp_reader_new(io->files, (trp_read_options){.kind = TRP_ANY_RECORDS,
                                                                      .field = job->field,
                                                                      .keep = job->keep,
                                                                      .raw = &io->raw});
    trp_sink *sink;
    int rc = trp_reports_open(&sink, io, err) < 0 ? -1 : decode_all(&d, reader, sink, err);
    trp_reader_free(reader);
    trp_tokenizer_close(d.tokenizer);
    trp_buf_free(&d.ids);
    trp_buf_free(&d.text);
    trp_buf_free(&d.lines);
    trp_arena_free(&d.arena);
    return trp_reports_close(sink, io, rc, err);
}
