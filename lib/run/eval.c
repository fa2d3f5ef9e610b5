#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/notice.h"
#include "base/random.h"
#include "corpus/text.h"
#include "eval/logits_eval.h"
#include "eval/model_eval.h"
#include "feed/blend_reader.h"
#include "run/eval_dashboard.h"
#include "run/input_folders.h"
#include "run/outputs.h"
#include "run/tp_shards.h"

typedef struct {
    const trp_io *io;
    const trp_eval_job *job;
    trp_datasets datasets;
    trp_accumulator acc;
    size_t file;                      /* that --merge is reading */
    double input_bytes, bytes_before; /* of all files, or NaN if unknown; of those that are done */
} evaluation;

static int merge_line(void *context, const char *line, size_t size, trp_arena *arena,
                      trp_error *err)
{
    evaluation *e = context;
    trp_validation report;
    if (trp_validation_parse(&report, line, size, arena, err) < 0)
        return -1;
    report.dataset = e->io->names[e->file] ? e->io->names[e->file] : report.dataset;
    report.step = report.step == TRP_UNSET ? e->job->step : report.step;
    return trp_accumulator_add_report(&e->acc, report, err);
}

static int merge_reports(evaluation *e, trp_error *err)
{
    for (e->file = 0; e->file < e->io->files.count; e->file++)
        if (trp_text_each_line(e->io->files.at[e->file], merge_line, e, err) < 0)
            return -1;
    return 0;
}

/* A file without records is a dataset too. */
static int add_empty_file(evaluation *e, size_t file, trp_error *err)
{
    size_t dataset;
    return trp_datasets_find(&e->datasets, file, &(trp_meta){0}, &dataset, err);
}

/* names is room for the list of kept fields. */
static trp_read_options read_options(const evaluation *e, const char *names[TRP_MAX_KEPT])
{
    const char *answer = e->job->answer_field;
    const char *implied[] = {trp_eval_job_by_field(e->job), answer,
                             answer ? TRP_CHOICE_CHARS_FIELD : NULL};
    trp_strings keep = {names, 0};
    for (size_t i = 0; i < TRP_COUNT(implied); i++)
        if (implied[i])
            names[keep.count++] = implied[i];
    for (size_t i = 0; i < e->job->keep.count; i++)
        names[keep.count++] = e->job->keep.at[i];
    return (trp_read_options){.field = e->job->field, .keep = keep, .raw = &e->io->raw};
}

static int add_record(evaluation *e, trp_model_eval *eval, size_t file, const trp_record *record,
                      size_t *bad_index, trp_error *err)
{
    size_t dataset;
    *bad_index = 0;
    return trp_datasets_find(&e->datasets, file, &record->meta, &dataset, err) < 0
               ? -1
               : trp_model_eval_add(eval, record, dataset, bad_index, err);
}

/* The bytes of an input, or NaN if it is no regular file. */
static double size_of(const char *path)
{
    struct stat status;
    trp_arena arena = {0};
    int rc = trp_same(path, "-") ? fstat(0, &status) : stat(trp_input_file(path, &arena), &status);
    trp_arena_free(&arena);
    return rc == 0 && S_ISREG(status.st_mode) ? (double)status.st_size : NAN;
}

static int run_model_on_file(evaluation *e, trp_model_eval *eval, size_t file, trp_error *err)
{
    const char *names[TRP_MAX_KEPT];
    trp_reader *reader =
        trp_reader_new((trp_strings){e->io->files.at + file, 1}, read_options(e, names));
    trp_record record;
    double bytes = size_of(e->io->files.at[file]);
    bool empty = true;
    int rc;
    while ((rc = trp_reader_next(reader, &record, err)) > 0) {
        size_t bad_index;
        empty = false;
        trp_model_eval_expect(eval, (e->bytes_before + trp_reader_share_read(reader) * bytes) /
                                        e->input_bytes);
        if (add_record(e, eval, file, &record, &bad_index, err) < 0) {
            rc = bad_index == SIZE_MAX ? -1 : trp_reader_add_location(reader, bad_index, err);
            break;
        }
    }
    trp_reader_free(reader);
    e->bytes_before += bytes;
    return rc == 0 && empty ? add_empty_file(e, file, err) : rc;
}

static int run_model_on_blend(evaluation *e, trp_model_eval *eval, trp_blend_reader *reader,
                              trp_error *err)
{
    trp_record docs;
    size_t bad_index;
    int rc;
    for (double tokens = 0; (rc = trp_blend_reader_next(reader, &docs, err)) > 0;) {
        tokens += (double)docs.docs.offsets[docs.docs.count];
        trp_model_eval_expect(eval, tokens / (double)trp_blend_reader_tokens(reader));
        if (add_record(e, eval, 0, &docs, &bad_index, err) < 0)
            return bad_index == SIZE_MAX ? -1
                                         : trp_blend_reader_add_location(reader, bad_index, err);
    }
    return rc;
}

/* blend is NULL for input files. */
static int run_model(evaluation *e, trp_blend_reader *blend, trp_error *err)
{
    trp_loaded_model model, reference = {0};
    trp_model_eval *eval = NULL;
    trp_model_source source = {e->job->model, e->job->base, e->job->config};
    int rc = trp_load_model(&model, source, e->job, &e->io->cluster, e->io->device, err);
    if (rc == 0 && e->job->reference)
        rc = trp_load_model(&reference, (trp_model_source){.path = e->job->reference}, e->job,
                            &e->io->cluster, e->io->device, err);
    if (rc == 0)
        rc =
            trp_model_eval_open(&eval, &model, e->job->reference ? &reference : NULL, &e->acc, err);
    for (size_t file = 0; file < e->io->files.count; file++)
        e->input_bytes += size_of(e->io->files.at[file]);
    for (size_t file = 0; rc == 0 && file < e->io->files.count; file++)
        rc =
            blend ? run_model_on_blend(e, eval, blend, err) : run_model_on_file(e, eval, file, err);
    if (rc == 0)
        rc = trp_model_eval_finish(eval, err);
    trp_model_eval_free(eval);
    trp_unload_model(&reference);
    trp_unload_model(&model);
    return rc;
}

static int check_same_blend(const trp_group *world, const trp_blend *blend, trp_error *err)
{
    uint64_t hash = 0;
    for (const trp_corpus *s = blend->sources; s < blend->sources + blend->spec.source_count; s++)
        for (size_t f = 0; f < s->file_count; f++)
            hash = trp_splitmix(hash, s->files[f].fingerprint);
    char text[48];
    snprintf(text, sizeof text, "files with checksum %016" PRIx64, hash);
    return trp_group_check_same(world, text, err) < 0
               ? trp_fail_at(err, "all ranks need the same files for %s", blend->path)
               : 0;
}

/* The blend is opened first, as a model may take minutes to load. */
static int evaluate_blend(evaluation *e, trp_error *err)
{
    const trp_group *world = &e->io->cluster.world;
    const char *names[TRP_MAX_KEPT];
    trp_blend blend;
    trp_blend_reader reader = {0};
    int rc = trp_io_open_blend(e->io, &blend, read_options(e, names), world->size > 1, err);
    if (rc == 0 && !e->io->held_out)
        trp_notice("scoring the whole training feed of %s; --held-out scores what it holds out",
                   blend.path);
    if (rc == 0 && world->size > 1)
        rc = check_same_blend(world, &blend, err);
    if (rc == 0 && (rc = trp_blend_reader_init(&reader, &blend, e->io->held_out, true, err)) == 0)
        rc = run_model(e, &reader, err);
    trp_blend_reader_free(&reader);
    trp_blend_close(&blend);
    return rc;
}

static int score_slice(evaluation *e, trp_logits_eval *eval, const trp_input_shard *slice,
                       trp_error *err)
{
    const trp_io *io = e->io;
    const char *first_name = io->names[slice->file];
    const char *name = io->names[slice->file + (io->files.count > 1 ? slice->index : 0)];
    if (name && first_name && !trp_same(name, first_name))
        return trp_misuse(err, "--tp-size joins the datasets %s and %s as slices of one vocabulary",
                          first_name, name);
    size_t dataset;
    if (slice->index == 0 &&
        (trp_datasets_find(&e->datasets, slice->file, &slice->record.meta, &dataset, err) < 0 ||
         trp_logits_eval_begin(eval, &slice->record, dataset, err) < 0))
        return -1;
    return trp_logits_eval_add(eval, &slice->record, slice->index, err);
}

static uint64_t batch_key(const trp_input_shard *slice)
{
    return trp_logits_batch_key(&slice->record);
}

static int score_logits(evaluation *e, trp_error *err)
{
    trp_shard_reader_options options = {.files = e->io->files,
                                        .size = (size_t)e->job->tp_size,
                                        .flag = "--tp-size",
                                        .kind = TRP_TENSORS};
    trp_shard_reader *reader = NULL;
    trp_input_shard slice;
    trp_gpu gpu;
    int64_t slices = 0;
    int rc = trp_gpu_open(&gpu, e->io->device, e->io->cluster.local_rank, false, err);
    if (rc == 0)
        rc = trp_tp_shards_open(&e->io->cluster.tp, options, batch_key, &reader, &slices, err);
    trp_logits_eval eval = trp_logits_eval_new(&e->acc, &gpu, (size_t)slices);
    while (rc >= 0 && (rc = trp_shard_reader_next(reader, &slice, err)) > 0) {
        if ((rc = rc == TRP_SHARDS_NEXT ? score_slice(e, &eval, &slice, err)
                                        : add_empty_file(e, slice.file, err)) < 0)
            trp_shard_reader_add_location(reader, err);
        else if (slice.index + 1 == eval.slices && trp_accumulator_is_full(&e->acc))
            rc = trp_accumulator_gather(&e->acc, err);
    }
    trp_logits_eval_free(&eval);
    trp_shard_reader_free(reader);
    trp_gpu_close(&gpu);
    return rc;
}

static int evaluate(const trp_io *io, const trp_eval_job *job, trp_error *err)
{
    trp_dashboard board;
    trp_sink *sink = NULL;
    int rc = trp_dashboard_open(&board, io, (trp_strings){0}, err);
    if (rc == 0)
        rc = trp_reports_open(&sink, io, err);
    int64_t step = job->step == TRP_UNSET && job->model ? trp_step_in_path(job->model) : job->step;
    evaluation e = {.io = io, .job = job, .datasets = trp_datasets_new(io->files, io->names)};
    /* Context-parallel ranks share a model's batches, but take given logits in turn. */
    const trp_group *data_parallel = job->model ? &io->cluster.dp : &io->cluster.dp_cp;
    e.acc = trp_accumulator_new(job, &io->cluster, data_parallel, &e.datasets, step, sink);
    if (rc == 0)
        rc = job->merge   ? merge_reports(&e, err)
             : io->blend  ? evaluate_blend(&e, err)
             : job->model ? run_model(&e, NULL, err)
                          : score_logits(&e, err);
    if (rc == 0)
        rc = trp_accumulator_finish(&e.acc, err);
    if (rc == 0)
        rc = trp_eval_dashboard_add(&board, &e.acc, err);
    if ((rc = trp_dashboard_close(&board, sink, io, rc, err)) == 0)
        trp_eval_summarize(&e.acc);
    trp_accumulator_free(&e.acc);
    trp_datasets_free(&e.datasets);
    return rc;
}

int trp_run_eval(const trp_io *io, const trp_eval_job *job, trp_error *err)
{
    if (io->blend && !job->model)
        return trp_misuse(err, "--blend gives documents, so it needs --model");
    trp_io expanded = *io;
    trp_arena paths = {0};
    int rc = trp_eval_job_validate(job, io->cluster.mpi, err);
    if (rc == 0 && (rc = trp_io_expand_folders(&expanded, &paths, err)) == 0)
        rc = evaluate(&expanded, job, err);
    trp_arena_free(&paths);
    return rc;
}
