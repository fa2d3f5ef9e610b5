/* tok-encode --decode: a line of text for each document, or each sequence of a batch. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/notice.h"
#include "base/print.h"
#include "batch/piece_lists.h"
#include "corpus/reader.h"
#include "record/doc_fields.h"
#include "run/decode_loss.h"
#include "run/outputs.h"

/* How --show-loss shows it. */
typedef enum { NOT_SHOWN, AS_JSON, IN_BRACKETS, IN_COLOUR } loss_style;

typedef struct {
    const trp_tokenizer *tokenizer;
    bool no_special;
    loss_style style;
    trp_buf ids, takes_loss, text, spans, members, lines;
    size_t document; /* the index of the current document in its record */
    trp_arena arena;
} decoder;

/* A document, or a sequence of a batch. All but ids may be NULL. */
typedef struct {
    const int64_t *ids;
    const uint8_t *real;
    const bool *takes_loss;
    int64_t start, stop; /* within those three */
    const int64_t *doc_id;
    const char *fields;
} sequence;

static bool is_key_of_line(const char *name, const void *context)
{
    const decoder *d = context;
    return trp_same(name, "text") || trp_same(name, "doc_id") ||
           (d->style != NOT_SHOWN && trp_same(name, "spans"));
}

/* Sets the decoder's text, and its spans if loss is shown. */
static int decode(decoder *d, const sequence *s, trp_error *err)
{
    const trp_vocab *vocab = &d->tokenizer->vocab;
    size_t most = (size_t)(s->stop - s->start), n = 0;
    int32_t *kept = (void *)trp_buf_room(&d->ids, most * sizeof *kept);
    bool *takes_loss = (void *)trp_buf_room(&d->takes_loss, most);
    for (int64_t i = s->start; i < s->stop; i++) {
        if (s->real && !s->real[i])
            continue;
        if (s->ids[i] < 0 || s->ids[i] >= vocab->size)
            return trp_fail(err,
                            "id %" PRId64 " is not among the tokenizer's %" PRId64
                            "; does --tokenizer name the one that made it?",
                            s->ids[i], vocab->size);
        if (d->no_special && trp_vocab_is_special(vocab, s->ids[i]))
            continue;
        takes_loss[n] = s->takes_loss && s->takes_loss[i];
        kept[n++] = (int32_t)s->ids[i];
    }
    d->text.size = 0;
    if (d->tokenizer->decode(d->tokenizer, kept, n, 0, &d->text, err) < 0)
        return -1;
    if (d->style == NOT_SHOWN)
        return 0;
    /* The spans point into the text, so it must get its NUL, and perhaps move, before them. */
    trp_span text = {trp_buf_text(&d->text), d->text.size};
    return trp_loss_spans(&d->spans, text, d->tokenizer, kept, takes_loss, n, err);
}

static void print_identity(decoder *d, const sequence *s, trp_buf *out)
{
    if (s->doc_id)
        trp_member_count(out, "doc_id", *s->doc_id);
    if (s->fields)
        trp_doc_fields_print(s->fields, is_key_of_line, d, out, &d->arena);
    trp_buf_puts(out, "}");
}

static void print_line(decoder *d, const sequence *s)
{
    trp_buf_puts(&d->lines, "{\"text\":");
    trp_print_string(&d->lines, trp_buf_text(&d->text), d->text.size);
    if (d->style == AS_JSON) {
        trp_print_key(&d->lines, "spans");
        trp_loss_spans_print(&d->lines, &d->spans);
    }
    print_identity(d, s, &d->lines);
}

/* For a terminal: a rule, with any doc_id and fields, and the text below it. */
static void print_paragraph(decoder *d, const sequence *s)
{
    d->members.size = 0;
    trp_buf_puts(&d->members, "{");
    print_identity(d, s, &d->members);
    trp_buf_puts(&d->lines, "---- ");
    if (d->members.size > strlen("{}"))
        trp_show_text(&d->lines, trp_span_of(&d->members));
    trp_buf_puts(&d->lines, "\n");
    trp_loss_spans_show(&d->lines, &d->spans, d->style == IN_COLOUR);
}

static int add_sequence(decoder *d, const sequence *s, trp_error *err)
{
    if (decode(d, s, err) < 0)
        return -1;
    (d->style == NOT_SHOWN || d->style == AS_JSON ? print_line : print_paragraph)(d, s);
    trp_buf_puts(&d->lines, "\n");
    return 0;
}

static int add_documents(decoder *d, const trp_record *record, trp_error *err)
{
    const trp_doc_table *docs = &record->docs;
    sequence s = {.ids = trp_tensor_as(&record->tensors[0], TRP_I64, &d->arena)};
    if (d->style != NOT_SHOWN)
        s.takes_loss = trp_loss_of_documents(record, &d->arena);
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
    sequence s = {.ids = trp_tensor_as(tokens, TRP_I64, &d->arena),
                  .real = trp_layout_real(&layout, batch, &d->arena).data};
    if (d->style != NOT_SHOWN && !(s.takes_loss = trp_loss_of_batch(batch, &d->arena)))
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

static loss_style style_for(const trp_io *io, const trp_sink *sink)
{
    const char *no_colour = getenv("NO_COLOR");
    if (io->json || !sink || !trp_sink_is_terminal(sink))
        return AS_JSON;
    return no_colour && *no_colour ? IN_BRACKETS : IN_COLOUR;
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
    decoder d = {.no_special = job->specials.no_template};
    if (trp_tokenizer_open(&d.tokenizer, job->tokenizer, true, err) < 0)
        return -1;
    trp_reader *reader = trp_reader_new(io->files, (trp_read_options){.kind = TRP_ANY_RECORDS,
                                                                      .field = job->field,
                                                                      .keep = job->keep,
                                                                      .raw = &io->raw});
    trp_sink *sink;
    int rc = trp_reports_open(&sink, io, err);
    d.style = job->show_loss ? style_for(io, sink) : NOT_SHOWN;
    if (rc >= 0)
        rc = decode_all(&d, reader, sink, err);
    trp_reader_free(reader);
    trp_tokenizer_close(d.tokenizer);
    trp_buf *buffers[] = {&d.ids, &d.takes_loss, &d.text, &d.spans, &d.members, &d.lines};
    for (size_t i = 0; i < TRP_COUNT(buffers); i++)
        trp_buf_free(buffers[i]);
    trp_arena_free(&d.arena);
    return trp_reports_close(sink, io, rc, err);
}
