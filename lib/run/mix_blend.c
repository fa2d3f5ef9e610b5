/* doc-mix --blend: the documents of a blend, or its plan. */
#include "base/notice.h"
#include "base/pool.h"
#include "base/print.h"
#include "feed/blend_reader.h"
#include "run/input_folders.h"
#include "run/outputs.h"

/* Frames are planned a round at a time, and then read on all threads. */
enum { FRAMES_PER_THREAD = 4 };

typedef struct {
    trp_blend_reader reader;
    const char *dataset;
    trp_buf round;  /* trp_blend_document */
    trp_buf starts; /* size_t: where each frame begins among those, and then their count */
} blending;

static int make_frame(void *context, size_t i, int thread_id, trp_record *docs, trp_arena *arena,
                      trp_error *err)
{
    const blending *b = context;
    const size_t *start = TRP_ITEMS(b->starts, size_t) + i;
    if (trp_blend_reader_gather(&b->reader, TRP_ITEMS(b->round, trp_blend_document) + start[0],
                                start[1] - start[0], thread_id, docs, arena, err) < 0)
        return -1;
    if (b->dataset)
        trp_meta_set_text(&docs->meta, "dataset", b->dataset, arena);
    return 0;
}

static int write_rounds(blending *b, const trp_blend *blend, trp_writer *writer, trp_error *err)
{
    for (int64_t count = 1; count;) {
        size_t frames = 0;
        b->round.size = b->starts.size = 0;
        for (; count && frames <= (size_t)trp_pool_threads() * FRAMES_PER_THREAD;
             frames += count > 0) {
            trp_buf_add(&b->starts, &(size_t){TRP_LENGTH(b->round, trp_blend_document)},
                        sizeof(size_t));
            if ((count = trp_blend_reader_plan(&b->reader, &b->round, err)) < 0)
                return -1;
        }
        trp_buf_add(&b->starts, &(size_t){TRP_LENGTH(b->round, trp_blend_document)},
                    sizeof(size_t));
        if (trp_writer_put_many(writer, frames, make_frame, b, err) < 0)
            return -1;
        trp_progress(b->reader.order.tokens, TRP_MAX(blend->spec.tokens, 0), "tokens");
    }
    return 0;
}

static int write_documents(const trp_io *io, const trp_mix_job *job, trp_read_options reading,
                           trp_error *err)
{
    trp_outputs outputs;
    if (trp_outputs_open(&outputs, io, 0, 0, err) < 0)
        return trp_outputs_close(&outputs, -1, NULL, err);
    trp_blend blend;
    blending b = {.dataset = job->dataset};
    int rc = trp_io_open_blend(io, &blend, reading, false, err);
    if (rc == 0 && !io->held_out)
        trp_schema_report_fields(&blend.schema);
    if (rc == 0 && (rc = trp_blend_reader_init(&b.reader, &blend, io->held_out, false, err)) == 0)
        rc = write_rounds(&b, &blend, outputs.writers[0], err);
    trp_blend_reader_free(&b.reader);
    trp_buf_free(&b.round);
    trp_buf_free(&b.starts);
    trp_blend_close(&blend);
    return trp_outputs_close(&outputs, rc, NULL, err);
}

static int print_plan(const trp_blend *blend, trp_buf *lines, trp_error *err)
{
    const trp_blend_spec *spec = &blend->spec;
    trp_blend_order order;
    int rc = trp_blend_order_init(&order, blend, err);
    trp_source_shuffle *before = trp_arena_zeroed(&order.arena, spec->source_count, sizeof *before);
    for (size_t p = 0; rc == 0 && p < spec->phase_count; p++) {
        rc = trp_blend_order_seek(
            &order, p + 1 < spec->phase_count ? spec->phases[p + 1].from_tokens : INT64_MAX, err);
        for (size_t i = 0; rc == 0 && i < spec->source_count; i++) {
            size_t s = spec->as_written[i];
            const trp_source_shuffle *given = trp_blend_order_given(&order, s);
            int64_t tokens = given->tokens - before[s].tokens;
            trp_buf_puts(lines, "{");
            trp_member_text(lines, "source", spec->sources[s].name);
            trp_member_count(lines, "from_tokens", spec->phases[p].from_tokens);
            trp_member_count(lines, "tokens", tokens);
            trp_member_real(lines, "epochs",
                            (double)tokens / (double)TRP_MAX(blend->sources[s].tokens, 1));
            trp_member_count(lines, "documents", given->documents - before[s].documents);
            trp_buf_puts(lines, "}\n");
            before[s] = *given;
        }
    }
    trp_blend_order_free(&order);
    return rc;
}

static int write_plan(const trp_io *io, trp_read_options reading, trp_error *err)
{
    trp_sink *sink;
    if (trp_reports_open(&sink, io, err) < 0)
        return trp_reports_close(sink, io, -1, err);
    trp_blend blend;
    trp_buf lines = {0};
    int rc = trp_io_open_blend(io, &blend, reading, false, err);
    if (rc == 0 && (rc = print_plan(&blend, &lines, err)) == 0)
        rc = trp_sink_write(sink, &lines, err);
    trp_buf_free(&lines);
    trp_blend_close(&blend);
    return trp_reports_close(sink, io, rc, err);
}

int trp_run_mix_blend(const trp_io *io, const trp_mix_job *job, trp_error *err)
{
    if (job->seed != TRP_UNSET || job->epochs != TRP_UNSET || job->tokens != TRP_UNSET ||
        job->weights)
        return trp_misuse(err, "with --blend, the seed, epochs, tokens and weights go in its file");
    if (job->split || job->overlap || job->wrap || job->special_ids.at)
        return trp_misuse(
            err, "--blend takes no --split, --overlap, --wrap or --special-ids; pack-collate cuts "
                 "long documents, or the blend may name files of pieces that doc-mix has written");
    if (job->one_per)
        return trp_misuse(err,
                          "--blend takes no --one-per; give doc-mix the files, with --weights");
    if (job->plan && io->held_out)
        return trp_misuse(err, "--plan is that of the feed, and takes no --held-out");
    trp_arena arena = {0};
    trp_read_options reading = trp_mix_read_options(io, job, &arena);
    int rc = job->plan ? write_plan(io, reading, err) : write_documents(io, job, reading, err);
    trp_arena_free(&arena);
    return rc;
}
