#include "checkpoint/checkpoint.h"
#include "corpus/text.h"
#include "run/ledger.h"
#include "run/outputs.h"

const char *const trp_precision_names[] = {"f32", "bf16", NULL};

static int merge_file(trp_ledger *ledger, const char *path, const char *name, trp_error *err)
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
                report.step = report.step == TRP_UNSET ? ledger->job->step : report.step;
                rc = trp_ledger_merge(ledger, report, err);
            }
            if (rc < 0)
                trp_text_blame(&file, line, err);
        }
    }
    trp_arena_free(&arena);
    trp_text_close(&file);
    return rc;
}

static int check_job(const trp_eval_job *job, bool mpi, trp_error *err)
{
    const char *for_model = job->windows.max_length != TRP_UNSET ? "--max-length"
                            : job->windows.stride != TRP_UNSET   ? "--stride"
                            : job->windows.protocol              ? "--protocol"
                            : job->field                         ? "--field"
                                                                 : NULL;
    if (for_model && !job->model)
        return trp_misuse(err, "%s is for --model", for_model);
    if (job->merge && (job->model || mpi))
        return trp_misuse(err, "--merge does not go with %s", mpi ? "--mpi" : "--model");
    if (job->model && job->tp_size > 1 && !mpi)
        return trp_misuse(err, "--tp-size with --model is for --mpi");
    if (job->per_token && (job->per_document || job->merge))
        return trp_misuse(err, "--per-token does not go with %s",
                          job->merge ? "--merge" : "--per-document");
    return 0;
}

int trp_run_eval(const trp_io *io, const trp_eval_job *job, trp_error *err)
{
    if (check_job(job, io->cluster.transport, err) < 0)
        return -1;
    trp_ledger ledger = {io, job, .about = trp_validation_blank()};
    ledger.about.step =
        job->step == TRP_UNSET && job->model ? trp_step_in_path(job->model) : job->step;
    ledger.about.model = job->model;
    ledger.about.precision = job->model ? trp_precision_names[job->precision] : NULL;
    int rc = trp_reports_open(&ledger.sink, io, err);
    if (rc == 0 && !job->merge)
        rc = job->model ? trp_score_model(&ledger, err) : trp_score_logits(&ledger, err);
    for (size_t i = 0; rc == 0 && job->merge && i < io->files.count; i++)
        rc = merge_file(&ledger, io->files.at[i], io->names[i], err);
    if (rc == 0)
        rc = trp_ledger_finish(&ledger, err);
    trp_ledger_free(&ledger);
    return trp_reports_close(ledger.sink, io, rc, err);
}
