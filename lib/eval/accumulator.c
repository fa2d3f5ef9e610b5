#include "eval/accumulator.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/notice.h"
#include "report/breakdown.h"

enum { WRITE_BYTES = 1 << 20, GATHER_TOKENS = 1 << 21, GATHER_BATCHES = 1 << 16 };

/* What a rank sends to rank 0. A text with its NUL may follow. */
typedef struct {
    enum {
        BATCH_SUMS,
        DOCUMENT_SUMS, /* of one sequence; the text is its document's fields */
        VALUE_SUMS,    /* of one sequence, or some of its positions; the text is the value */
        TOKEN_LINES,   /* the text is lines of --per-token */
    } kind;
    int64_t batch_number;
    size_t text_bytes;
    size_t dataset;
    int64_t doc_id; /* TRP_UNSET except in DOCUMENT_SUMS */
    trp_windows windows;
    trp_loss_sums sums;
} message;

trp_accumulator trp_accumulator_new(const trp_eval_job *job, const trp_cluster *cluster,
                                    const trp_group *data_parallel, const trp_datasets *datasets,
                                    int64_t step, trp_sink *sink)
{
    trp_validation common = trp_validation_empty();
    common.step = step;
    common.model = job->model;
    common.vocab_size = job->vocab_size;
    common.precision = job->model ? trp_precision_names[job->precision] : NULL;
    return (trp_accumulator){.job = job,
                             .cluster = cluster,
                             .data_parallel = data_parallel,
                             .datasets = datasets,
                             .sink = sink,
                             .common = common};
}

void trp_accumulator_free(trp_accumulator *acc)
{
    trp_validations_free(&acc->by_dataset);
    trp_validations_free(&acc->by_document);
    trp_validations_free(&acc->by_value);
    trp_arena_free(&acc->scratch);
    trp_buf_free(&acc->messages);
    trp_buf_free(&acc->lines);
}

bool trp_accumulator_assign(trp_accumulator *acc, int64_t tokens, int64_t *number)
{
    acc->pending_batches++;
    acc->pending_tokens += tokens;
    *number = acc->batches++;
    return *number % acc->data_parallel->size == acc->data_parallel->rank;
}

bool trp_accumulator_is_full(const trp_accumulator *acc)
{
    /* Rank 0 must hold the sequences' sums or the tokens' lines of all ranks. */
    int64_t limit = trp_eval_job_needs_sequences(acc->job)
                        ? GATHER_TOKENS / 2
                        : (int64_t)GATHER_TOKENS * acc->data_parallel->size;
    return acc->pending_tokens >= limit || acc->pending_batches >= GATHER_BATCHES;
}

static trp_validation empty_report(const trp_accumulator *acc, size_t dataset, int64_t doc_id)
{
    trp_validation report = acc->common;
    report.dataset = acc->datasets->names.at[dataset];
    report.doc_id = doc_id;
    return report;
}

/* Gives every dataset a report, in order of appearance, even one that has no batch. */
static int add_new_datasets(trp_accumulator *acc, trp_error *err)
{
    for (size_t d = acc->by_dataset.count; d < acc->datasets->names.count; d++) {
        trp_validation report = empty_report(acc, d, TRP_UNSET);
        if (trp_validations_add(&acc->by_dataset, &report, err) < 0)
            return -1;
    }
    return 0;
}

static int write_lines(trp_accumulator *acc, const char *lines, size_t bytes, trp_error *err)
{
    trp_progress_clear();
    return trp_sink_write(acc->sink, &(trp_buf){.data = (char *)lines, .size = bytes}, err);
}

static int merge_message(trp_accumulator *acc, const message *m, const char *text, trp_error *err)
{
    if (m->kind == TOKEN_LINES)
        return write_lines(acc, text, m->text_bytes - 1, err);
    trp_validation report = empty_report(acc, m->dataset, m->doc_id);
    report.protocol =
        m->windows.max_length == TRP_UNSET ? NULL : trp_protocol_names[m->windows.protocol];
    report.max_length = m->windows.max_length;
    report.stride = m->windows.stride;
    report.sums = m->sums;
    if (add_new_datasets(acc, err) < 0)
        return -1;
    if (m->kind == BATCH_SUMS)
        return trp_validations_add(&acc->by_dataset, &report, err);
    if (m->kind == DOCUMENT_SUMS) {
        report.fields = m->text_bytes ? text : NULL;
        return trp_validations_add(&acc->by_document, &report, err);
    }
    report.by = acc->job->by;
    report.value = text;
    return trp_validations_add(&acc->by_value, &report, err);
}

/* A message that follows a text is not aligned. */
static message message_at(const char *place)
{
    message m;
    memcpy(&m, place, sizeof m);
    return m;
}

/* The messages of one batch keep their order. */
static int by_batch(const void *a, const void *b)
{
    const char *x = *(const char *const *)a, *y = *(const char *const *)b;
    int order = TRP_ORDER(message_at(x).batch_number, message_at(y).batch_number);
    return order ? order : TRP_ORDER(x, y);
}

static int merge_gathered(trp_accumulator *acc, const trp_buf *gathered, trp_error *err)
{
    trp_arena arena = {0};
    trp_strings places = {0};
    for (size_t at = 0; at < gathered->size;
         at += sizeof(message) + message_at(gathered->data + at).text_bytes)
        trp_strings_add(&places, gathered->data + at, &arena);
    if (places.count)
        qsort(places.at, places.count, sizeof *places.at, by_batch);
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < places.count; i++) {
        message m = message_at(places.at[i]);
        rc = m.dataset < acc->datasets->names.count
                 ? merge_message(acc, &m, places.at[i] + sizeof m, err)
                 : trp_fail(err, "another rank has read other input than this one");
    }
    trp_arena_free(&arena);
    return rc < 0 ? -1 : add_new_datasets(acc, err);
}

int trp_accumulator_gather(trp_accumulator *acc, trp_error *err)
{
    const trp_group *world = &acc->cluster->world;
    trp_buf gathered = {0};
    int rc = trp_gatherv(world, 0, acc->messages.data, acc->messages.size, &gathered, NULL, err);
    if (rc == 0 && world->rank == 0)
        rc = merge_gathered(acc, &gathered, err);
    trp_buf_free(&gathered);
    acc->messages.size = 0;
    acc->pending_batches = acc->pending_tokens = 0;
    return rc;
}

/* text may be NULL. A single process has no gather to wait for. */
static int send_message(trp_accumulator *acc, message m, const char *text, trp_error *err)
{
    m.text_bytes = text ? strlen(text) + 1 : 0;
    if (acc->cluster->world.size == 1)
        return merge_message(acc, &m, text, err);
    trp_buf_add(&acc->messages, &m, sizeof m);
    trp_buf_add(&acc->messages, text, m.text_bytes);
    return 0;
}

/* One sequence of a batch, and its scores. */
typedef struct {
    message batch;
    const trp_sequence_tag *tag;
    const trp_score *scores;
    size_t count;
    bool last; /* of the batch */
} scored_sequence;

static int send_document(trp_accumulator *acc, const scored_sequence *s, trp_error *err)
{
    message m = s->batch;
    m.kind = DOCUMENT_SUMS;
    m.doc_id = s->tag->doc_id;
    m.sums = trp_loss_sums_of(s->scores, s->count, s->tag->text);
    return send_message(acc, m, s->tag->fields, err);
}

static int send_value(trp_accumulator *acc, const scored_sequence *s, trp_error *err)
{
    message m = s->batch;
    m.kind = VALUE_SUMS;
    m.sums = trp_loss_sums_of(s->scores, s->count, s->tag->text);
    return send_message(acc, m, trp_breakdown_value(s->tag->fields, acc->job->by, &acc->scratch),
                        err);
}

static int64_t bucket_of(const scored_sequence *s, size_t t)
{
    return trp_position_bucket(s->tag->in_sequence + s->scores[t].cell - s->tag->first_cell);
}

static int send_positions(trp_accumulator *acc, const scored_sequence *s, trp_error *err)
{
    message m = s->batch;
    m.kind = VALUE_SUMS;
    for (size_t first = 0, end = 0; first < s->count; first = end) {
        int64_t bucket = bucket_of(s, first);
        while (end < s->count && bucket_of(s, end) == bucket)
            end++;
        m.sums =
            trp_loss_sums_of(s->scores + first, end - first, (trp_text_size){.bytes = TRP_UNSET});
        if (send_message(acc, m, trp_arena_printf(&acc->scratch, "%" PRId64, bucket), err) < 0)
            return -1;
    }
    return 0;
}

/* The lines wait in acc->lines until they are many, or the batch ends. */
static int send_tokens(trp_accumulator *acc, const scored_sequence *s, trp_error *err)
{
    trp_validation document = empty_report(acc, s->batch.dataset, s->tag->doc_id);
    document.fields = s->tag->fields;
    const char *opening = trp_validation_token_opening(&document, &acc->scratch);
    for (const trp_score *score = s->scores; score < s->scores + s->count; score++) {
        int64_t t = score->cell - s->tag->first_cell;
        trp_validation_print_token(&acc->lines, opening, score, s->tag->position + t,
                                   s->tag->offset + t);
    }
    if (acc->lines.size < (s->last ? 1 : WRITE_BYTES))
        return 0;
    message m = s->batch;
    m.kind = TOKEN_LINES;
    int rc = send_message(acc, m, trp_buf_text(&acc->lines), err);
    acc->lines.size = 0;
    return rc;
}

static int send_sequence(trp_accumulator *acc, const scored_sequence *s, trp_error *err)
{
    trp_arena_reset(&acc->scratch);
    return acc->job->per_document            ? send_document(acc, s, err)
           : acc->job->per_token             ? send_tokens(acc, s, err)
           : trp_eval_job_by_field(acc->job) ? send_value(acc, s, err)
                                             : send_positions(acc, s, err);
}

static bool has_complete_scores(const trp_accumulator *acc)
{
    const trp_cluster *c = acc->cluster;
    bool cp_shares_batches = acc->data_parallel->size < c->dp_cp.size;
    return c->tp.rank == 0 && c->pp.rank == c->pp.size - 1 && !(cp_shares_batches && c->cp.rank);
}

int trp_accumulator_add(trp_accumulator *acc, const trp_batch_tag *tag, const trp_score *scores,
                        size_t count, trp_error *err)
{
    if (!has_complete_scores(acc))
        return 0;
    message m = {.kind = BATCH_SUMS,
                 .batch_number = tag->number,
                 .dataset = tag->dataset,
                 .doc_id = TRP_UNSET,
                 .windows = tag->windows,
                 .sums = trp_loss_sums_of(scores, count, tag->text)};
    int rc = send_message(acc, m, NULL, err);
    for (size_t i = 0, first = 0, end = 0; rc == 0 && i < tag->sequence_count; i++, first = end) {
        const trp_sequence_tag *s = &tag->sequences[i];
        bool last = i + 1 == tag->sequence_count;
        while (end < count && (last || scores[end].cell < s[1].first_cell))
            end++;
        rc = send_sequence(acc, &(scored_sequence){m, s, scores + first, end - first, last}, err);
    }
    return rc;
}

int trp_accumulator_add_report(trp_accumulator *acc, trp_validation report, trp_error *err)
{
    if (acc->job->per_document && report.doc_id == TRP_UNSET)
        return trp_fail(err, "--per-document: this report has no doc_id");
    if (acc->job->per_document && trp_validations_add(&acc->by_document, &report, err) < 0)
        return -1;
    trp_arena_reset(&acc->scratch);
    if (report.by) { /* the dataset's own report has these sums too */
        report.value = trp_breakdown_spelling(report.value, &acc->scratch);
        return trp_validations_add(&acc->by_value, &report, err);
    }
    const char *fields = report.fields;
    const char *by = report.doc_id == TRP_UNSET ? NULL : trp_eval_job_by_field(acc->job);
    report.doc_id = TRP_UNSET;
    report.fields = NULL;
    if (trp_validations_add(&acc->by_dataset, &report, err) < 0)
        return -1;
    if (!by)
        return 0;
    report.by = by;
    report.value = trp_breakdown_value(fields, by, &acc->scratch);
    return trp_validations_add(&acc->by_value, &report, err);
}

static void warn_and_log(const trp_validation *report, bool log)
{
    if (!report->sums.tokens)
        trp_notice("dataset \"%s\" has nothing to score", report->dataset);
    if (report->sums.nonfinite)
        trp_notice("dataset \"%s\" has NaN or infinite losses (%" PRId64
                   "), so its metrics are null",
                   report->dataset, report->sums.nonfinite);
    if (log && trp_hooks.log) {
        trp_buf line = {0};
        trp_validation_log(&line, report);
        trp_hooks.log(trp_buf_text(&line));
        trp_buf_free(&line);
    }
}

static int write_reports(trp_accumulator *acc, trp_validation *const *reports, size_t count,
                         trp_error *err)
{
    for (size_t i = 0; i < count; i++) {
        trp_arena_reset(&acc->scratch);
        trp_validation_print(&acc->lines, reports[i], &acc->scratch);
        if (i + 1 < count && acc->lines.size < WRITE_BYTES)
            continue;
        if (write_lines(acc, acc->lines.data, acc->lines.size, err) < 0)
            return -1;
        acc->lines.size = 0;
    }
    return 0;
}

int trp_accumulator_finish(trp_accumulator *acc, trp_error *err)
{
    if (trp_accumulator_gather(acc, err) < 0)
        return -1;
    for (size_t i = 0; i < acc->by_dataset.count; i++)
        warn_and_log(acc->by_dataset.at[i], acc->job->log);
    if (trp_eval_job_needs_doc_ids(acc->job))
        return write_reports(acc, acc->by_document.at, acc->by_document.count, err);
    trp_buf order = {0};
    int rc = trp_breakdown_finish(&acc->by_dataset, &acc->by_value, acc->job->by, &order, err);
    if (rc == 0)
        rc = write_reports(acc, TRP_ITEMS(order, trp_validation *),
                           TRP_LENGTH(order, trp_validation *), err);
    trp_buf_free(&order);
    return rc;
}
