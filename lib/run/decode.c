/* tok-encode --decode: a line of text for each document, or each sequence of a batch. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/notice.h"
#include "base/print.h"
#include "batch/piece_lists.h"
#include "corpus/reader.h"
#include "record/doc_fields.h"
#include "run/decode_loss.h"
#include "run/decode_stream.h"
#include "run/outputs.h"

/* Output is held back until a record ends, or until there is this much. */
enum { HELD_BYTES = 1 << 20 };

typedef struct {
    trp_decode_stream stream;
    bool no_special;
    trp_span_printer spans;
    trp_sink *sink;
    bool sink_failed;
    trp_buf members, lines;
    size_t document; /* the index of the current document in its record */
    trp_arena arena;
} decoder;

/* A document, or a sequence of a batch. */
typedef struct {
    const trp_record *record;
    const trp_tensor *ids;
    const uint8_t *real;   /* or NULL */
    int64_t start, stop;   /* within those two */
    const int64_t *doc_id; /* or NULL */
    const char *fields;    /* or NULL */
} sequence;

static bool is_key_of_line(const char *name, const void *context)
{
    const decoder *d = context;
    return trp_same(name, "text") || trp_same(name, "doc_id") ||
           (d->spans.style != TRP_LOSS_NOT_SHOWN && trp_same(name, "spans"));
}

static int write_lines(decoder *d, size_t min_size, trp_error *err)
{
    if (d->lines.size < min_size)
        return 0;
    d->sink_failed = trp_sink_write(d->sink, &d->lines, err) < 0;
    d->lines.size = 0;
    return d->sink_failed ? -1 : 0;
}

static int add_text(void *context, trp_span text, bool takes_loss, trp_error *err)
{
    (void)takes_loss;
    decoder *d = context;
    trp_print_escaped(&d->lines, text.at, text.size);
    return write_lines(d, HELD_BYTES, err);
}

static int add_span(void *context, trp_span text, bool takes_loss, trp_error *err)
{
    decoder *d = context;
    trp_span_printer_add(&d->spans, text, takes_loss, &d->lines);
    return write_lines(d, HELD_BYTES, err);
}

static int add_token(decoder *d, int64_t id, bool takes_loss, trp_error *err)
{
    const trp_vocab *vocab = &d->stream.tokenizer->vocab;
    if (id < 0 || id >= vocab->size)
        return trp_fail(err,
                        "id %" PRId64 " is not among the tokenizer's %" PRId64
                        "; does --tokenizer name the one that made it?",
                        id, vocab->size);
    if (d->no_special && trp_vocab_is_special(vocab, id))
        return 0;
    return trp_decode_stream_add(&d->stream, (int32_t)id, takes_loss, err);
}

/* Prints the sequence's text, or else its spans. */
static int decode(decoder *d, const sequence *s, bool as_spans, trp_error *err)
{
    int64_t ids[TRP_DECODE_BLOCK];
    bool takes_loss[TRP_DECODE_BLOCK];
    d->stream.consume = as_spans ? add_span : add_text;
    for (size_t at = (size_t)s->start, n; at < (size_t)s->stop; at += n) {
        n = TRP_MIN((size_t)s->stop - at, TRP_DECODE_BLOCK);
        trp_read_block(ids, s->ids, at, n);
        if (as_spans)
            trp_loss_of_block(takes_loss, s->record, at, n);
        for (size_t i = 0; i < n; i++)
            if ((!s->real || s->real[at + i]) &&
                add_token(d, ids[i], as_spans && takes_loss[i], err) < 0)
                return -1;
    }
    int rc = trp_decode_stream_finish(&d->stream, err);
    trp_span_printer_finish(&d->spans, &d->lines);
    return rc;
}

static void print_identity(decoder *d, const sequence *s, trp_buf *out)
{
    if (s->doc_id)
        trp_member_count(out, "doc_id", *s->doc_id);
    if (s->fields)
        trp_doc_fields_print(s->fields, is_key_of_line, d, out, &d->arena);
    trp_buf_puts(out, "}");
}

static int print_line(decoder *d, const sequence *s, trp_error *err)
{
    trp_buf_puts(&d->lines, "{\"text\":\"");
    if (decode(d, s, false, err) < 0)
        return -1;
    trp_buf_puts(&d->lines, "\"");
    if (d->spans.style == TRP_LOSS_AS_JSON) {
        trp_buf_puts(&d->lines, ",\"spans\":[");
        if (decode(d, s, true, err) < 0)
            return -1;
        trp_buf_puts(&d->lines, "]");
    }
    print_identity(d, s, &d->lines);
    return 0;
}

/* For a terminal: a rule, with any doc_id and fields, and the text below it. */
static int print_paragraph(decoder *d, const sequence *s, trp_error *err)
{
    d->members.size = 0;
    trp_buf_puts(&d->members, "{");
    print_identity(d, s, &d->members);
    trp_buf_puts(&d->lines, "---- ");
    if (d->members.size > strlen("{}"))
        trp_show_text(&d->lines, trp_span_of(&d->members));
    trp_buf_puts(&d->lines, "\n");
    return decode(d, s, true, err);
}

static int add_sequence(decoder *d, const sequence *s, trp_error *err)
{
    bool json = d->spans.style == TRP_LOSS_NOT_SHOWN || d->spans.style == TRP_LOSS_AS_JSON;
    if ((json ? print_line : print_paragraph)(d, s, err) < 0)
        return -1;
    trp_buf_puts(&d->lines, "\n");
    return 0;
}

static int add_documents(decoder *d, const trp_record *record, trp_error *err)
{
    const trp_doc_table *docs = &record->docs;
    sequence s = {.record = record, .ids = &record->tensors[0]};
    for (size_t i = 0; i < docs->count; i++) {
        d->document = i;
        s.start = docs->offsets[i];
        s.stop = docs->offsets[i + 1];
        s.doc_id = docs->doc_id ? docs->doc_id + i : NULL;
        s.fields = docs->fields ? docs->fields[i] : NULL;
        if (add_sequence(d, &s, err) < 0)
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
    const int64_t *doc_ids = doc_ids_of(batch, count, &d->arena);
    sequence s = {
        .record = batch, .ids = tokens, .real = trp_layout_real(&layout, batch, &d->arena).data};
    if (d->spans.style != TRP_LOSS_NOT_SHOWN && !trp_batch_shows_loss(batch))
        return trp_fail(err, "it has no labels, which --show-loss needs");
    trp_piece_lists lists;
    if (!trp_piece_lists_read(&lists, &batch->meta, &layout, &d->arena) &&
        trp_meta_get(&batch->meta, "fields"))
        trp_notice_once("meta.fields is left out where it does not list one document a sequence");
    for (size_t i = 0; i < count; i++) {
        s.start = layout.sequences[i].from;
        s.stop = s.start + layout.sequences[i].span;
        s.doc_id = doc_ids ? doc_ids + i : NULL;
        s.fields = lists.fields ? trp_doc_fields_text(&lists.fields[i], &d->arena) : NULL;
        if (memchr(s.real + s.start, 1, (size_t)(s.stop - s.start)) && add_sequence(d, &s, err) < 0)
            return -1;
    }
    return 0;
}

static int decode_all(decoder *d, trp_reader *reader, trp_error *err)
{
    trp_record record;
    int rc;
    while ((rc = trp_reader_next(reader, &record, err)) > 0) {
        trp_arena_reset(&d->arena);
        d->document = 0;
        if ((trp_record_holds_documents(&record) ? add_documents : add_batch)(d, &record, err) < 0)
            return d->sink_failed ? -1 : trp_reader_add_location(reader, d->document, err);
        if (write_lines(d, 0, err) < 0)
            return -1;
    }
    return rc;
}

static trp_loss_style style_for(const trp_io *io, const trp_sink *sink)
{
    const char *no_colour = getenv("NO_COLOR");
    if (io->json || !sink || !trp_sink_is_terminal(sink))
        return TRP_LOSS_AS_JSON;
    return no_colour && *no_colour ? TRP_LOSS_IN_BRACKETS : TRP_LOSS_IN_COLOUR;
}

int trp_run_decode(const trp_io *io, const trp_encode_job *job, trp_error *err)
{
    if (job->specials.bos || job->specials.eos || job->specials.split || job->lines ||
        job->dataset || job->prompt_field || job->format != TRP_UNSET)
        return trp_misuse(err, "--decode takes no --bos, --eos, --split-special, --lines, "
                               "--format, --prompt-field or --dataset");
    if (job->chat || job->chat_template || job->loss_on != TRP_UNSET || job->choices.count)
        return trp_misuse(err, "--decode takes no --chat, --chat-template, --loss-on or --choices");
    if (trp_check_doc_field_names(job->keep, "--keep", err) < 0)
        return -1;
    decoder d = {.stream.context = &d, .no_special = job->specials.no_template};
    if (trp_tokenizer_open(&d.stream.tokenizer, job->tokenizer, true, err) < 0)
        return -1;
    trp_reader *reader = trp_reader_new(io->files, (trp_read_options){.kind = TRP_ANY_RECORDS,
                                                                      .field = job->field,
                                                                      .keep = job->keep,
                                                                      .raw = &io->raw});
    int rc = trp_reports_open(&d.sink, io, err);
    d.spans.style = job->show_loss ? style_for(io, d.sink) : TRP_LOSS_NOT_SHOWN;
    if (rc >= 0)
        rc = decode_all(&d, reader, err);
    trp_reader_free(reader);
    trp_tokenizer_close(d.stream.tokenizer);
    trp_decode_stream_free(&d.stream);
    trp_buf_free(&d.members);
    trp_buf_free(&d.lines);
    trp_arena_free(&d.arena);
    return trp_reports_close(d.sink, io, rc, err);
}
