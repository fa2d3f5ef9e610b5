#include "eval/accumulator.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/notice.h"
#include "report/breakdown.h"

enum { GATHER_TOKENS = 1 << 21, GATHER_BATCHES = 1 << 16 };

trp_accumulator trp_accumulator_new(const trp_eval_job *job, const trp_cluster *cluster,
                                    const trp_group *data_parallel, const trp_datasets *datasets,
                                    int64_t step, trp_sink *sink)
{
    trp_validation common = trp_validation_empty();
    common.step = step;
    common.model = job->model;
    common.reference = job->reference;
    common.vocab_size = job->vocab_size;
    common.precision = job->model ? trp_precision_names[job->precision] : NULL;
    return (trp_accumulator){.job = job,
                             .gather_tokens = job->log_probs ? 0 : INT64_MAX,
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
    trp_choices_free(&acc->choices);
    trp_buf_free(&acc->messages);
    trp_logit_spool_free(&acc->logits);
    trp_scratch_file_close(&acc->spooled_lines);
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
    int ranks = acc->data_parallel->size;
    bool early = acc->pending_batches >= ranks && acc->pending_batches % ranks == 0 &&
                 acc->pending_tokens / ranks >= acc->gather_tokens;
    return early || acc->pending_tokens >= limit || acc->pending_batches >= GATHER_BATCHES;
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

/* Takes lines from the file of the rank that spooled them to rank 0's output. Both ranks call this.
 */
static int transfer_lines(trp_accumulator *acc, const trp_eval_message *m, trp_error *err)
{
    const trp_group *world = &acc->cluster->world;
    size_t bytes = m->spooled.bytes;
    trp_arena_reset(&acc->scratch);
    char *lines = trp_arena_alloc(&acc->scratch, bytes, 1);
    if ((world->rank == m->spooled.rank
             ? trp_scratch_file_read(&acc->spooled_lines, m->spooled.offset, lines, bytes, err)
             : trp_recv(world, m->spooled.rank, lines, bytes, TRP_HOST_MEMORY, err)) < 0)
        return -1;
    return world->rank ? trp_send(world, 0, lines, bytes, TRP_HOST_MEMORY, err)
                       : write_lines(acc, lines, bytes, err);
}

/* Adds the open group, if there is one, to its dataset's report and to that of its value. */
static int end_group(trp_accumulator *acc, trp_error *err)
{
    trp_loss_sums sums = {0};
    if (trp_choices_end(&acc->choices, &sums.choices, err) < 0)
        return -1;
    if (!sums.choices.groups)
        return 0;
    trp_validation report = empty_report(acc, acc->choices.dataset, TRP_UNSET);
    report.sums = sums;
    if (trp_validations_add(&acc->by_dataset, &report, err) < 0)
        return -1;
    if (!(report.by = trp_eval_job_by_field(acc->job)))
        return 0;
    report.value = trp_breakdown_value(acc->choices.fields.data, report.by, &acc->choices.scratch);
    return trp_validations_add(&acc->by_value, &report, err);
}

static int merge_choice(trp_accumulator *acc, const trp_eval_message *m, const char *fields,
                        trp_error *err)
{
    if (!trp_choices_continue(&acc->choices, m->dataset, fields) && end_group(acc, err) < 0)
        return -1;
    if (trp_choices_add(&acc->choices, m->dataset, fields, acc->job, m->sums.loss_sum, err) < 0)
        return -1;
    return m->sums.tokens ? 0 : trp_fail(err, "the choice %.200s has no token to score", fields);
}

static int merge_message(trp_accumulator *acc, const trp_eval_message *m, const char *text,
                         trp_error *err)
{
    if (m->kind == TRP_TOKEN_LINES)
        return write_lines(acc, text, m->text_bytes - 1, err);
    if (m->kind == TRP_SPOOLED_LINES)
        return transfer_lines(acc, m, err);
    if (m->kind == TRP_CHOICE_SUMS)
        return merge_choice(acc, m, m->text_bytes ? text : NULL, err);
    trp_validation report = empty_report(acc, m->dataset, m->doc_id);
    report.protocol =
        m->windows.max_length == TRP_UNSET ? NULL : trp_protocol_names[m->windows.protocol];
    report.max_length = m->windows.max_length;
    report.stride = m->windows.stride;
    report.sums = m->sums;
    if (add_new_datasets(acc, err) < 0)
        return -1;
    if (m->kind == TRP_ROUTER_SUMS) {
        trp_arena_reset(&acc->scratch);
        report.router.experts = m->text_bytes / (2 * sizeof(double));
        report.router.at = trp_arena_copy(&acc->scratch, text, m->text_bytes); /* now aligned */
    }
    if (m->kind == TRP_BATCH_SUMS || m->kind == TRP_ROUTER_SUMS)
        return trp_validations_add(&acc->by_dataset, &report, err);
    if (m->kind == TRP_DOCUMENT_SUMS) {
        report.fields = m->text_bytes ? text : NULL;
        return trp_validations_add(&acc->by_document, &report, err);
    }
    report.by = acc->job->by;
    report.value = text;
    return trp_validations_add(&acc->by_value, &report, err);
}

/* A message that follows a text is not aligned. */
static trp_eval_message message_at(const char *place)
{
    trp_eval_message m;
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
         at += sizeof(trp_eval_message) + message_at(gathered->data + at).text_bytes)
        trp_strings_add(&places, gathered->data + at, &arena);
    if (places.count)
        qsort(places.at, places.count, sizeof *places.at, by_batch);
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < places.count; i++) {
        trp_eval_message m = message_at(places.at[i]);
        rc = m.dataset < acc->datasets->names.count
                 ? merge_message(acc, &m, places.at[i] + sizeof m, err)
                 : trp_fail(err, "another rank has read other input than this one");
    }
    trp_arena_free(&arena);
    return rc < 0 ? -1 : add_new_datasets(acc, err);
}

static int send_spooled_lines(trp_accumulator *acc, trp_error *err)
{
    trp_eval_message m;
    for (size_t at = 0; at < acc->messages.size; at += sizeof m + m.text_bytes) {
        m = message_at(acc->messages.data + at);
        if (m.kind == TRP_SPOOLED_LINES && transfer_lines(acc, &m, err) < 0)
            return -1;
    }
    return 0;
}

int trp_accumulator_gather(trp_accumulator *acc, trp_error *err)
{
    const trp_group *world = &acc->cluster->world;
    trp_buf gathered = {0};
    int rc = trp_gatherv(world, 0, acc->messages.data, acc->messages.size, &gathered, NULL, err);
    if (rc == 0)
        rc = world->rank ? send_spooled_lines(acc, err) : merge_gathered(acc, &gathered, err);
    trp_buf_free(&gathered);
    acc->messages.size = acc->spooled_lines.size = 0;
    acc->pending_batches = acc->pending_tokens = 0;
    return rc;
}

/* A single process has no gather to wait for. */
static int send_message(trp_accumulator *acc, trp_eval_message m, const void *text, trp_error *err)
{
    if (acc->cluster->world.size == 1)
        return merge_message(acc, &m, text, err);
    if (m.kind == TRP_TOKEN_LINES && acc->job->log_probs) {
        m.kind = TRP_SPOOLED_LINES;
        m.spooled.rank = acc->cluster->world.rank;
        m.spooled.offset = acc->spooled_lines.size;
        m.spooled.bytes = m.text_bytes - 1;
        m.text_bytes = 0;
        if (trp_scratch_file_write(&acc->spooled_lines, m.spooled.offset, text, m.spooled.bytes,
                                   err) < 0)
            return -1;
    }
    trp_buf_add(&acc->messages, &m, sizeof m);
    trp_buf_add(&acc->messages, text, m.text_bytes);
    return 0;
}

int trp_accumulator_send(trp_accumulator *acc, trp_eval_message m, const char *text, trp_error *err)
{
    m.text_bytes = text ? strlen(text) + 1 : 0;
    return send_message(acc, m, text, err);
}

int trp_accumulator_add_router(trp_accumulator *acc, const trp_batch_tag *tag, trp_router_sums sums,
                               trp_error *err)
{
    trp_eval_message m = {.kind = TRP_ROUTER_SUMS,
                          .batch_number = tag->number,
                          .text_bytes = 2 * sums.experts * sizeof(double),
                          .dataset = tag->dataset,
                          .doc_id = TRP_UNSET,
                          .windows = tag->windows};
    return send_message(acc, m, sums.at, err);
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
    const trp_validation *earlier = trp_validations_find(&acc->by_dataset, &report);
    if (earlier && earlier->sums.tokens && report.sums.tokens &&
        !earlier->sums.choices.groups != !report.sums.choices.groups)
        return trp_fail(err, "only some reports of dataset \"%s\" were made with --answer-field",
                        report.dataset);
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
        if (i + 1 < count && acc->lines.size < TRP_REPORT_WRITE_BYTES)
            continue;
        if (write_lines(acc, acc->lines.data, acc->lines.size, err) < 0)
            return -1;
        acc->lines.size = 0;
    }
    return 0;
}

int trp_accumulator_finish(trp_accumulator *acc, trp_error *err)
{
    if (trp_accumulator_gather(acc, err) < 0 || end_group(acc, err) < 0)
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
