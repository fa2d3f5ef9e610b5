#include <inttypes.h>

#include "base/notice.h"
#include "checkpoint/embedding.h"
#include "report/report.h"
#include "run/outputs.h"
#include "run/parts.h"

typedef struct {
    const trp_tev_job *job;
    trp_tev tev;
    trp_tev_about about;
    trp_arena arena;
    trp_buf line;
} measurement;

static int add_shard(measurement *m, const trp_part *part, const char *path, trp_error *err)
{
    const trp_tev_job *job = m->job;
    const trp_tensor *shard;
    int64_t step = trp_step_in_path(part->path);
    if (trp_embedding_find(&part->record, job->tensor, &shard, err) < 0)
        return -1;
    if (trp_meta_int(&part->record.meta, "step", 0, INT64_MAX, &step, err) < 0)
        return trp_fail_at(err, "meta");
    if (part->index == 0) {
        trp_tev_free(&m->tev);
        trp_arena_reset(&m->arena);
        m->about = (trp_tev_about){trp_same(path, "-") ? "stdin" : path,
                                   trp_arena_text(&m->arena, shard->name), shard->dtype, step,
                                   job->lowest};
    } else if (step != m->about.step && step != TRP_UNSET && m->about.step != TRP_UNSET) {
        return trp_fail(err, "this shard is of step %" PRId64 ", but the one before it of %" PRId64,
                        step, m->about.step);
    }
    if (trp_dtype_size(shard->dtype) == 1 &&
        (trp_record_find(&part->record, trp_arena_printf(&m->arena, "%s_scale", shard->name)) ||
         trp_record_find(&part->record, trp_arena_printf(&m->arena, "%s_scale_inv", shard->name))))
        trp_notice_once("\"%s\" is measured as it is stored, without the scale beside it",
                        shard->name);
    int64_t rows = shard->shape[0];
    if (job->vocab_size != TRP_UNSET)
        rows = TRP_MIN(rows, job->vocab_size - (job->last_dim ? 0 : m->tev.rows));
    return trp_tev_add(&m->tev, shard, rows, job->last_dim, err);
}

static int check_whole(const measurement *m, trp_error *err)
{
    if (!m->tev.rows)
        return trp_fail(err, "\"%s\" is empty", m->about.tensor);
    if (m->job->vocab_size > m->tev.rows)
        return trp_fail(err, "--vocab-size is %" PRId64 ", but \"%s\" has only %" PRId64 " rows",
                        m->job->vocab_size, m->about.tensor, m->tev.rows);
    if (m->tev.nonfinite)
        trp_notice("%s: \"%s\" holds NaN or infinite values (%" PRId64 "), so its metrics are null",
                   m->about.source, m->about.tensor, m->tev.nonfinite);
    return 0;
}

static int measure_all(measurement *m, const trp_io *io, trp_parts *parts, trp_sink *sink,
                       trp_error *err)
{
    trp_part part;
    int rc;
    while ((rc = trp_parts_next(parts, &part, err)) > 0) {
        const char *path = io->files.at[part.file];
        if (rc == TRP_PARTS_EMPTY && !trp_ends_with(path, ".safetensors")) {
            trp_notice("%s: it holds no record", trp_same(path, "-") ? "stdin" : path);
            continue;
        }
        if (rc == TRP_PARTS_EMPTY)
            return trp_error_set(err, TRP_BAD_DATA, "it holds no tensors"),
                   trp_parts_blame(parts, 0, err);
        bool last = (int64_t)part.index + 1 == m->job->tp_size;
        if (add_shard(m, &part, path, err) < 0 || (last && check_whole(m, err) < 0))
            return trp_parts_blame(parts, 0, err);
        if (!last)
            continue;
        m->line.size = 0;
        trp_report_tev(&m->line, &m->about, &m->tev);
        if (trp_sink_write(sink, &m->line, err) < 0)
            return -1;
    }
    return rc;
}

int trp_run_tev(const trp_io *io, const trp_tev_job *job, trp_error *err)
{
    measurement m = {job};
    trp_parts *parts;
    trp_sink *sink = NULL;
    int rc = trp_parts_open(
        &parts,
        (trp_parts_options){io->files, (size_t)job->tp_size, "--tp-size", true, TRP_TENSORS}, err);
    if (rc == 0 && (rc = trp_reports_open(&sink, io, err)) == 0)
        rc = measure_all(&m, io, parts, sink, err);
    trp_tev_free(&m.tev);
    trp_arena_free(&m.arena);
    trp_buf_free(&m.line);
    trp_parts_free(parts);
    return trp_reports_close(sink, rc, err);
}
