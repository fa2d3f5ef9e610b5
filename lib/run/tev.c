#include <inttypes.h>

#include "base/notice.h"
#include "base/path.h"
#include "checkpoint/embedding.h"
#include "checkpoint/hub.h"
#include "checkpoint/matrix.h"
#include "run/tev_checks.h"
#include "run/tev_output.h"
#include "run/tp_shards.h"

typedef struct {
    const trp_tev_job *job;
    const trp_cluster *cluster;
    trp_gpu gpu;
    int64_t shards;
    int64_t rows;      /* of the shards so far, unless --gather last-dim */
    trp_tev tev;       /* on rank 0 */
    trp_matrix matrix; /* the current shard */
    trp_tev_about about;
    trp_arena arena;
} measurement;

static int send_sums(const trp_cluster *cluster, const trp_tev *sums, trp_error *err)
{
    if (trp_send(&cluster->world, 0, &sums->nonfinite, sizeof sums->nonfinite, TRP_HOST_MEMORY,
                 err) < 0 ||
        trp_send(&cluster->world, 0, sums->by_row.data, sums->by_row.size, TRP_HOST_MEMORY, err) <
            0)
        return -1;
    return trp_send(&cluster->world, 0, sums->by_col.data, sums->by_col.size, TRP_HOST_MEMORY, err);
}

static int receive_sums(const trp_cluster *cluster, int from, trp_tev *sums, trp_error *err)
{
    if (trp_recv(&cluster->world, from, &sums->nonfinite, sizeof sums->nonfinite, TRP_HOST_MEMORY,
                 err) < 0 ||
        trp_recv_append(&cluster->world, from, &sums->by_row, err) < 0 ||
        trp_recv_append(&cluster->world, from, &sums->by_col, err) < 0)
        return -1;
    sums->rows = (int64_t)TRP_LENGTH(sums->by_row, trp_spread);
    sums->cols = (int64_t)TRP_LENGTH(sums->by_col, trp_spread);
    return 0;
}

/* Adds rows first to end - 1 of a chunk to the right of a block row. */
static int measure_chunk(trp_tev *block_row, const trp_stored *chunk, int64_t first, int64_t end,
                         trp_buf *scratch, const trp_gpu *gpu, trp_error *err)
{
    trp_tev sums = {0}, more = {0};
    int rc = 0;
    for (; rc == 0 && first < end; trp_tev_free(&more)) {
        trp_tensor rows = trp_stored_rows(chunk, first, end, scratch);
        if ((rc = trp_tev_measure(&more, &rows, gpu, err)) == 0)
            rc = trp_tev_join(&sums, &more, false, err);
        first += rows.shape[0];
    }
    if (rc == 0)
        rc = trp_tev_join(block_row, &sums, true, err);
    trp_tev_free(&sums);
    return rc;
}

/* Adds rows first to end - 1 of a matrix to empty sums. */
static int measure_matrix(trp_tev *sums, const trp_matrix *matrix, int64_t first, int64_t end,
                          const trp_gpu *gpu, trp_error *err)
{
    trp_tev block_row = {0};
    trp_buf scratch = {0};
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < TRP_LENGTH(matrix->chunks, trp_stored); i++) {
        const trp_stored *chunk = &TRP_ITEMS(matrix->chunks, trp_stored)[i];
        rc = measure_chunk(&block_row, chunk, TRP_MAX(first - chunk->row, 0),
                           TRP_MIN(end - chunk->row, chunk->tensor.shape[0]), &scratch, gpu, err);
        if (rc == 0 && block_row.cols == matrix->cols) {
            rc = trp_tev_join(sums, &block_row, false, err);
            trp_tev_free(&block_row);
        }
    }
    trp_tev_free(&block_row);
    trp_buf_free(&scratch);
    return rc;
}

/* Divides a shard's rows among the first-stage ranks that own it. Rank 0 merges in rank order. */
static int measure_rows(measurement *m, const trp_matrix *shard, int64_t index, int64_t rows,
                        trp_error *err)
{
    const trp_cluster *cluster = m->cluster;
    int64_t ranks = cluster->tp.size, dp_cp_size = cluster->dp_cp.size;
    int64_t shares = m->shards == 1 ? dp_cp_size * ranks : dp_cp_size, me = cluster->world.rank;
    trp_tev joined = {0}, sums = {0};
    int rc = 0;
    for (int64_t i = 0; rc == 0 && i < shares; i++, trp_tev_free(&sums)) {
        int owner =
            trp_cluster_world_rank(cluster, i % dp_cp_size, (index + i / dp_cp_size) % ranks, 0);
        if (owner == me)
            rc = measure_matrix(&sums, shard, trp_share_start(rows, i, shares),
                                trp_share_start(rows, i + 1, shares), &m->gpu, err);
        if (rc == 0 && owner != 0 && (me == owner || me == 0))
            rc = me ? send_sums(cluster, &sums, err) : receive_sums(cluster, owner, &sums, err);
        if (rc == 0 && me == 0)
            rc = trp_tev_join(&joined, &sums, false, err);
    }
    if (rc == 0)
        rc = trp_tev_join(&m->tev, &joined, m->job->last_dim, err);
    trp_tev_free(&joined);
    return rc;
}

static int read_step(const trp_input_shard *shard, int64_t *step, trp_error *err)
{
    *step = trp_step_in_path(shard->name);
    int64_t saved = shard->checkpoint ? shard->checkpoint->step : TRP_UNSET;
    if (*step != TRP_UNSET && saved != TRP_UNSET && *step != saved)
        trp_notice_once("%s: the step in the path is reported, but the checkpoint says %" PRId64,
                        shard->path, saved);
    *step = *step == TRP_UNSET ? saved : *step;
    return trp_meta_int(&shard->record.meta, "step", 0, INT64_MAX, step, err) < 0
               ? trp_fail_at(err, "meta")
               : 0;
}

/* Equal for the shards of one checkpoint, and 0 if the step is unknown. */
static uint64_t step_key(const trp_input_shard *shard)
{
    int64_t step;
    return read_step(shard, &step, &(trp_error){0}) < 0 ? 0 : (uint64_t)step + 1;
}

static int add_shard(measurement *m, const trp_input_shard *shard, const char *path, trp_error *err)
{
    const trp_tev_job *job = m->job;
    const trp_tensor *tensor;
    int64_t step;
    trp_matrix_free(&m->matrix);
    if (trp_embedding_find(&shard->record, job->tensor, &tensor, err) < 0 ||
        trp_matrix_open(&m->matrix, shard->checkpoint, tensor, err) < 0 ||
        read_step(shard, &step, err) < 0)
        return -1;
    if (shard->index == 0) {
        m->rows = 0;
        trp_tev_free(&m->tev);
        trp_arena_reset(&m->arena);
        m->about = (trp_tev_about){.source = trp_path_name(path),
                                   .tensor = trp_arena_text(&m->arena, tensor->name),
                                   .dtype = m->matrix.type,
                                   .step = step,
                                   .lowest = job->lowest};
    } else if (step != m->about.step && step != TRP_UNSET && m->about.step != TRP_UNSET) {
        return trp_fail(err, "this shard is of step %" PRId64 ", but the one before it of %" PRId64,
                        step, m->about.step);
    }
    if (!trp_same(tensor->name, m->about.tensor) || !trp_same(m->matrix.type, m->about.dtype))
        trp_notice_once("%s: \"%s\" in %s is joined to the one before it, \"%s\" in %s; are these "
                        "shards of one matrix?",
                        shard->path, tensor->name, m->matrix.type, m->about.tensor, m->about.dtype);
    if (strchr(m->matrix.type, '8') && /* a type of 8 bits */
        (trp_record_find(&shard->record, trp_arena_printf(&m->arena, "%s_scale", tensor->name)) ||
         trp_record_find(&shard->record,
                         trp_arena_printf(&m->arena, "%s_scale_inv", tensor->name))))
        trp_notice_once("\"%s\" is measured as it is stored, without the scale beside it",
                        tensor->name);
    int64_t rows = m->matrix.rows;
    if (job->vocab_size != TRP_UNSET)
        rows = TRP_MIN(rows, job->vocab_size - m->rows);
    m->rows += job->last_dim ? 0 : rows;
    return measure_rows(m, &m->matrix, (int64_t)shard->index, rows, err);
}

static int measure_all(measurement *m, trp_strings names, trp_shard_reader *reader,
                       trp_tev_output *out, trp_error *err)
{
    trp_input_shard shard;
    int rc;
    while ((rc = trp_shard_reader_next(reader, &shard, err)) > 0) {
        const char *path = names.at[shard.file];
        if (rc == TRP_SHARDS_EMPTY && !trp_ends_with(path, ".safetensors")) {
            trp_notice("%s: it holds no record", trp_path_name(path));
            continue;
        }
        if (rc == TRP_SHARDS_EMPTY)
            return trp_error_set(err, TRP_BAD_DATA, "it holds no tensors"),
                   trp_shard_reader_add_location(reader, err);
        bool last = (int64_t)shard.index + 1 == m->shards && m->cluster->world.rank == 0;
        if (add_shard(m, &shard, path, err) < 0 ||
            (last && trp_tev_check(m->job, &shard, m->shards, &m->about, &m->tev, err) < 0))
            return trp_shard_reader_add_location(reader, err);
        if (last && trp_tev_output_add(out, &m->about, &m->tev, err) < 0)
            return -1;
    }
    return rc;
}

/* names has what the user called each of io->files. */
static int run(const trp_io *io, trp_strings names, const trp_tev_job *job, trp_error *err)
{
    measurement m = {.job = job, .cluster = &io->cluster};
    trp_shard_reader_options options = {.files = io->files,
                                        .names = names.at,
                                        .size = (size_t)job->tp_size,
                                        .flag = "--tp-size",
                                        .checkpoints = true,
                                        .kind = TRP_TENSORS};
    trp_shard_reader *reader = NULL;
    if (job->merge && (io->cluster.mpi || job->tensor || job->tp_size > 1 ||
                       job->vocab_size != TRP_UNSET || job->lowest != TRP_UNSET))
        return trp_misuse(
            err,
            "--merge reads saved reports, and takes neither --mpi nor an option that measures");
    trp_tev_output out;
    int rc = trp_tev_output_open(&out, io, job->merge, err);
    for (size_t i = 0; rc == 0 && job->merge && i < io->files.count; i++)
        rc = trp_tev_output_merge(&out, io->files.at[i], err);
    if (rc == 0 && !job->merge)
        rc = trp_gpu_open(&m.gpu, io->device, io->cluster.local_rank, false, err);
    if (rc == 0 && !job->merge && m.cluster->pp.rank == 0 &&
        (rc = trp_tp_shards_open(&io->cluster.tp, options, step_key, &reader, &m.shards, err)) == 0)
        rc = measure_all(&m, names, reader, &out, err);
    trp_gpu_close(&m.gpu);
    trp_tev_free(&m.tev);
    trp_matrix_free(&m.matrix);
    trp_arena_free(&m.arena);
    trp_shard_reader_free(reader);
    return trp_tev_output_close(&out, io, rc, err);
}

int trp_run_tev(const trp_io *io, const trp_tev_job *job, trp_error *err)
{
    trp_arena arena = {0};
    trp_io resolved = *io;
    resolved.files = (trp_strings){0};
    for (size_t i = 0; i < io->files.count; i++)
        trp_strings_add(&resolved.files,
                        job->merge ? io->files.at[i] : trp_hub_resolve(io->files.at[i], &arena),
                        &arena);
    int rc = run(&resolved, io->files, job, err);
    /* If the run has failed for a missing input, that may be a hub name. */
    trp_error missing;
    for (size_t i = 0; rc < 0 && !job->merge && i < io->files.count; i++)
        if (trp_inputs_check((trp_strings){&resolved.files.at[i], 1}, &missing) < 0 &&
            trp_same(missing.message, err->message))
            rc = trp_hub_add_hint(io->files.at[i], err);
    trp_arena_free(&arena);
    return rc;
}
