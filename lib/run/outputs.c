#include "run/outputs.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/notice.h"
#include "comm/same_inputs.h"
#include "corpus/reader.h"
#include "format/extension.h"
#include "io/descriptor.h"
#include "report/report.h"
#include "run/input_folders.h"

static const char RANK[] = "{rank}";

/* Bytes that may wait for slow readers, over all ranks. An async writer holds up to twice its
 * backlog. */
enum { BACKLOG = 16 << 20 };

const char *trp_name_with(const char *name, const char *key, int64_t number, trp_arena *arena)
{
    const char *at = strstr(name, key);
    return at ? trp_arena_printf(arena, "%.*s%" PRId64 "%s", (int)(at - name), name, number,
                                 trp_name_with(at + strlen(key), key, number, arena))
              : name;
}

static int open_ranks(trp_outputs *outputs, const trp_io *io, int64_t first_rank, trp_error *err)
{
    size_t ranks = outputs->count;
    trp_arena arena = {0};
    trp_strings paths = {0};
    for (size_t i = 0; i < ranks; i++)
        trp_strings_add(&paths, trp_name_with(io->output, RANK, first_rank + (int64_t)i, &arena),
                        &arena);
    /* A single output is opened at once, which waits for a FIFO's reader. */
    int rc = ranks > 1 ? trp_fifo_guard_start(&outputs->guard, paths, err) : 0;
    /* Count the input too, or EMFILE would name the input as its cause. */
    if (rc == 0 && trp_descriptors_reserve(ranks + 1 + !!io->stats, err) < 0)
        rc = trp_fail_at(err, "-o %s, for %zu ranks", io->output, ranks);
    for (size_t i = 0; rc == 0 && i < ranks; i++)
        rc = trp_output_check_not_input(paths.at[i], io->files, err);
    atomic_bool *opened = outputs->guard.opened;
    for (size_t i = 0; rc == 0 && i < ranks; i++)
        rc = trp_writer_open(&outputs->writers[i],
                             (trp_write_options){.path = paths.at[i],
                                                 .json = io->json,
                                                 .backlog = ranks > 1 ? BACKLOG / ranks : 0,
                                                 .opened = opened ? &opened[i] : NULL},
                             err);
    trp_arena_free(&arena);
    return rc;
}

static void warn_of_name(const char *output, bool json)
{
    trp_extension extension = trp_extension_of(output);
    bool stream = !trp_writes_json((trp_write_options){.path = output, .json = json});
    const char *advice = NULL;
    if (extension == TRP_NAMED_TOKENS)
        advice = "tensor-cat --to megatron and --to raw write token files";
    else if (extension == TRP_NAMED_ARROW || extension == TRP_NAMED_CSV ||
             extension == TRP_NAMED_TSV || extension == TRP_NAMED_SEQUENCES ||
             extension == TRP_NAMED_TENSORS)
        advice = "no tool writes that, but there are --json and tensor-cat --to";
    else if (stream && (extension == TRP_NAMED_JSON || extension == TRP_NAMED_TEXT))
        advice = "--json, or the extension .jsonl, gives JSON lines";
    if (advice)
        trp_notice("%s: this gets %s, not the format that its name suggests; %s", output,
                   stream ? "a tensor stream (.tps)" : "JSON lines", advice);
}

int trp_outputs_open(trp_outputs *outputs, const trp_io *io, int64_t first_rank, size_t ranks,
                     trp_error *err)
{
    bool by_rank = io->output && strstr(io->output, RANK);
    *outputs = (trp_outputs){.count = by_rank && ranks ? ranks : 1, .cluster = &io->cluster};
    outputs->writers = trp_alloc(outputs->count, sizeof(trp_writer *));
    if (by_rank && !ranks)
        return trp_misuse(err, "-o %s: {rank} is for the shards that cp-shard cuts", io->output);
    if (io->output &&
        ((!by_rank && strcasestr(io->output, "{rank")) || strstr(io->output, "_rank}")))
        return trp_misuse(err, "-o %s: the rank is written {rank}", io->output);
    if (io->stats && strstr(io->stats, "rank}"))
        return trp_misuse(err, "--stats is one file, with no rank in its name");
    if (io->stats && (trp_same(io->stats, io->output ? io->output : "-") ||
                      trp_is_an_input(io->stats, io->files)))
        return trp_misuse(err, "--stats needs a file of its own");
    /* The outputs first, as in a shell: the reader of a FIFO then sees any failure. */
    if (!by_rank &&
        trp_writer_open(outputs->writers, (trp_write_options){.path = io->output, .json = io->json},
                        err) < 0)
        return -1;
    if (by_rank && open_ranks(outputs, io, first_rank, err) < 0)
        return -1;
    if (io->stats && trp_sink_open(&outputs->stats, io->stats, err) < 0)
        return -1;
    if (trp_output_check_not_input(io->output, io->files, err) < 0 ||
        (io->stats && trp_output_check_not_input(io->stats, io->files, err) < 0))
        return -1;
    if (io->output)
        warn_of_name(io->output, io->json);
    return trp_inputs_check(io->files, err);
}

int trp_outputs_close(trp_outputs *outputs, int rc, const trp_token_counts *counts, trp_error *err)
{
    trp_buf line = {0};
    if (rc >= 0 && outputs->stats) {
        trp_report_token_counts(&line, counts);
        if ((rc = trp_sink_write(outputs->stats, &line, err)) == 0)
            rc = trp_sink_finish(outputs->stats, err);
    }
    if (rc >= 0 && (trp_barrier(&outputs->cluster->world, err) < 0 ||
                    trp_writers_finish(outputs->writers, outputs->count, err) < 0 ||
                    trp_barrier(&outputs->cluster->world, err) < 0 ||
                    trp_writers_commit(outputs->writers, outputs->count, outputs->stats, err) < 0))
        rc = -1;
    trp_sink_free(outputs->stats);
    for (size_t i = 0; i < outputs->count; i++)
        trp_writer_free(outputs->writers[i]);
    free(outputs->writers);
    if (rc >= 0)
        trp_fifo_guard_stop(&outputs->guard);
    trp_buf_free(&line);
    return TRP_MIN(rc, 0);
}

int trp_reports_open(trp_sink **sink, const trp_io *io, trp_error *err)
{
    *sink = NULL;
    if (trp_inputs_check(io->files, err) < 0 ||
        trp_check_same_inputs(&io->cluster.world, io->files, err) < 0)
        return -1;
    return io->cluster.world.rank ? 0 : trp_sink_open(sink, io->output, err);
}

int trp_reports_close_with(trp_sink *sink, trp_sink *plot, const trp_io *io, int rc, trp_error *err)
{
    if (rc >= 0 && (rc = trp_barrier(&io->cluster.world, err)) == 0 &&
        (rc = trp_cluster_destroy_nccl(&io->cluster, err)) == 0)
        rc = trp_sinks_commit((trp_sink *[]){sink, plot}, 2, err);
    trp_sink_free(sink);
    trp_sink_free(plot);
    return TRP_MIN(rc, 0);
}

int trp_reports_close(trp_sink *sink, const trp_io *io, int rc, trp_error *err)
{
    return trp_reports_close_with(sink, NULL, io, rc, err);
}
