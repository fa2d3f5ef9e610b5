#include <inttypes.h>

#include "base/notice.h"

#include "batch/labels.h"
#include "corpus/text.h"
#include "report/validation.h"
#include "run/outputs.h"
#include "run/parts.h"

/* One batch, as its slices of the vocabulary arrive. */
typedef struct {
    trp_validation report;
    trp_scores scores;
    trp_tensor labels;
    bool repeated;
    trp_arena arena;
} scoring;

static const char *name_of_file(const char *path, trp_arena *arena)
{
    static const char *const endings[] = {".tps", ".jsonl", ".json", ".ndjson", ".safetensors"};
    if (trp_same(path, "-"))
        return "stdin";
    const char *slash = strrchr(path, '/'), *base = slash ? slash + 1 : path;
    char *name = trp_arena_copy(arena, base, trp_codec_stem(base));
    for (size_t i = 0; i < TRP_COUNT(endings); i++)
        if (trp_ends_with(name, endings[i]))
            return trp_arena_copy(arena, name, strlen(name) - strlen(endings[i]));
    return name;
}

static int begin_report(scoring *s, const trp_io *io, size_t file, const trp_meta *meta,
                        int64_t step, trp_error *err)
{
    trp_arena_reset(&s->arena);
    s->report = (trp_validation){io->names[file], NULL, step, TRP_UNSET, TRP_UNSET};
    if (!s->report.dataset &&
        trp_meta_text(meta, "dataset", &s->report.dataset, &s->arena, err) < 0)
        return trp_fail_at(err, "meta");
    if (!s->report.dataset)
        s->report.dataset = name_of_file(io->files.at[file], &s->arena);
    return 0;
}

static int begin_batch(scoring *s, const trp_record *batch, int objective, trp_error *err)
{
    const trp_meta *meta = &batch->meta;
    s->repeated = trp_meta_is_true(meta, "repeated");
    s->report.sums.bytes = TRP_UNSET;
    /* A shard's bytes are those of its whole batch. */
    if (!trp_meta_is_true(meta, "partly_scored") && !trp_meta_get(meta, "cp_rank") &&
        trp_meta_int(meta, "bytes", 0, INT64_MAX, &s->report.sums.bytes, err) < 0)
        return trp_fail_at(err, "meta");
    if (trp_scores_begin(&s->scores, batch, objective, &s->arena, err) < 0)
        return -1;
    s->labels = *trp_batch_labels(batch);
    s->labels.data = trp_arena_copy(&s->arena, s->labels.data, trp_tensor_bytes(&s->labels));
    return 0;
}

static int add_slice(scoring *s, const trp_record *batch, int64_t vocab_size, trp_error *err)
{
    const trp_tensor *logits = trp_record_find(batch, "logits"), *labels = trp_batch_labels(batch);
    if (!logits)
        return trp_fail(err, "there are no logits; run a model on the batches first");
    if (logits->dtype == TRP_OPAQUE || logits->dtype == TRP_BOOL)
        return trp_fail(err, "logits has an unsupported type");
    trp_tensor positions = *logits;
    positions.ndim--;
    if (!logits->ndim || !trp_tensor_same_shape(&positions, &s->labels))
        return trp_fail(err, "logits is %s, but needs one more dimension than the labels, %s",
                        trp_tensor_shape_text(logits, &s->arena),
                        trp_tensor_shape_text(&s->labels, &s->arena));
    if (labels && !trp_tensor_equal(labels, &s->labels))
        return trp_fail(err, "its labels differ from those of the first slice of the vocabulary");
    int64_t n = logits->shape[logits->ndim - 1];
    if (vocab_size != TRP_UNSET)
        n = TRP_MIN(n, vocab_size - s->scores.vocab_size);
    trp_scores_add(&s->scores, logits, n);
    return 0;
}

static int score_part(scoring *s, const trp_part *part, const trp_io *io, const trp_eval_job *job,
                      trp_validations *reports, trp_error *err)
{
    if (part->index == 0 &&
        (begin_report(s, io, part->file, &part->record.meta, job->step, err) < 0 ||
         begin_batch(s, &part->record, job->objective, err) < 0))
        return -1;
    if (s->repeated) {
        s->report.sums.bytes = 0;
        return trp_validations_add(reports, &s->report, err);
    }
    if (add_slice(s, &part->record, job->vocab_size, err) < 0)
        return -1;
    if ((int64_t)part->index + 1 < job->tp_size)
        return 0;
    if (job->vocab_size > s->scores.vocab_size)
        return trp_fail(err,
                        "--vocab-size is %" PRId64 ", but the logits have only %" PRId64 " columns",
                        job->vocab_size, s->scores.vocab_size);
    if (trp_scores_check(&s->scores, err) < 0)
        return -1;
    s->report.sums = trp_loss_sums_of(s->scores.at, s->scores.count, s->report.sums.bytes);
    return trp_validations_add(reports, &s->report, err);
}

static int score_logits(const trp_io *io, const trp_eval_job *job, trp_validations *reports,
                        trp_error *err)
{
    scoring s = {0};
    trp_parts *parts;
    trp_part part;
    int rc = trp_parts_open(
        &parts,
        (trp_parts_options){io->files, (size_t)job->tp_size, "--tp-size", .kind = TRP_TENSORS},
        err);
    while (rc >= 0 && (rc = trp_parts_next(parts, &part, err)) > 0) {
        if (rc == TRP_PARTS_NEXT)
            rc = score_part(&s, &part, io, job, reports, err);
        else if ((rc = begin_report(&s, io, part.file, &(trp_meta){0}, job->step, err)) == 0)
            rc = trp_validations_add(reports, &s.report, err);
        if (rc < 0)
            trp_parts_blame(parts, 0, err);
    }
    trp_arena_free(&s.arena);
    trp_parts_free(parts);
    return rc;
}

static int merge_file(const char *path, const char *name, int64_t step, trp_validations *reports,
                      trp_error *err)
{
    trp_text_file file = {.format = TRP_JSONL};
    trp_arena arena = {0};
    const trp_text_entry *lines;
    size_t count;
    int rc = trp_text_open(&file, path, err);
    while (rc >= 0 && (rc = trp_text_next(&file, &lines, &count, err)) > 0) {
        for (const trp_text_entry *line = lines; rc >= 0 && line < lines + count; line++) {
            trp_validation report;
            trp_arena_reset(&arena);
            if ((rc = trp_validation_parse(&report, file.source.data + line->start,
                                           line->stop - line->start, &arena, err)) == 0) {
                report.dataset = name ? name : report.dataset;
                report.step = report.step == TRP_UNSET ? step : report.step;
                rc = trp_validations_add(reports, &report, err);
            }
            if (rc < 0)
                trp_text_blame(&file, line, err);
        }
    }
    trp_arena_free(&arena);
    trp_text_close(&file);
    return rc;
}

static int write_reports(const trp_validations *reports, bool log, trp_sink *sink, trp_error *err)
{
    trp_buf text = {0};
    for (size_t i = 0; i < reports->count; i++) {
        const trp_validation *report = reports->at[i];
        if (!report->sums.tokens)
            trp_notice("dataset \"%s\" has nothing to score", report->dataset);
        if (report->sums.nonfinite)
            trp_notice("dataset \"%s\" has NaN or infinite losses (%" PRId64
                       "), so its metrics are "
                       "null",
                       report->dataset, report->sums.nonfinite);
        if (log && trp_hooks.log) {
            trp_validation_log(&text, report);
            trp_hooks.log(trp_buf_text(&text));
            text.size = 0;
        }
    }
    for (size_t i = 0; i < reports->count; i++)
        trp_validation_print(&text, reports->at[i]);
    int rc = trp_sink_write(sink, &text, err);
    trp_buf_free(&text);
    return rc;
}

int trp_run_eval(const trp_io *io, const trp_eval_job *job, trp_error *err)
{
    trp_validations reports = {0};
    trp_sink *sink;
    int rc = trp_reports_open(&sink, io, err);
    if (rc == 0 && !job->merge)
        rc = score_logits(io, job, &reports, err);
    for (size_t i = 0; rc == 0 && job->merge && i < io->files.count; i++)
        rc = merge_file(io->files.at[i], io->names[i], job->step, &reports, err);
    if (rc == 0)
        rc = write_reports(&reports, job->log, sink, err);
    trp_validations_free(&reports);
    return trp_reports_close(sink, rc, err);
}
