#include <inttypes.h>
#include <stdatomic.h>
#include <sys/stat.h>

#include "base/notice.h"
#include "batch/collate.h"
#include "batch/piece_copy.h"
#include "corpus/folder.h"
#include "corpus/reader.h"
#include "feed/blend_reader.h"
#include "feed/mark.h"
#include "feed/unread.h"
#include "io/spool.h"
#include "record/identity.h"
#include "run/input_folders.h"
#include "run/outputs.h"

/* With more ranks than this, each reads only its own tokens of a file that has an index. With
 * fewer, one pass over the mapped file is faster, and checks all of it. */
enum { MAX_RANKS_READING_ALL = 4 };
enum { LARGE_FILE = 1 << 26 }; /* bytes */

typedef struct {
    const trp_pack_options *options;
    trp_read_options reading;
    trp_packer *packer;
    trp_writer *writer;
    uint64_t options_hash;
    const trp_blend_digest *digests; /* by phase; NULL unless the input is the feed of a blend */
    trp_indexed_cache *caches;       /* by thread; NULL if no piece is unread */
    bool weighted;                   /* a source of the blend has loss_weights, so all batches do */

    const trp_batch_plan *plans;
    trp_torch_rng rng;
    _Atomic int64_t padding, loss_tokens;
    _Atomic int64_t lossless; /* batches that the documents' own labels or masks leave no loss */
    trp_token_counts counts;
    trp_buf maps;             /* of the files in which the packer has borrowed tokens */
    trp_scratch_file spilled; /* batches that wait for a large step */
    trp_arena arena;
} packing;

static bool spill_batch(void *context, const trp_buf *bytes, size_t offset)
{
    packing *p = context;
    trp_error err;
    if (trp_scratch_file_write(&p->spilled, offset, bytes->data, bytes->size, &err) == 0)
        return true;
    trp_notice("the batches of a step wait in memory, for want of %s", err.message);
    return false;
}

static int load_spilled(const packing *p, trp_batch_plan *plan, trp_arena *arena, trp_error *err)
{
    const trp_pack_options *o = p->options;
    char *bytes = trp_arena_alloc(arena, plan->spilled.size, 1);
    if (trp_scratch_file_read(&p->spilled, plan->spilled.offset, bytes, plan->spilled.size, err) <
        0)
        return -1;
    plan->pieces =
        trp_pieces_load(bytes, plan->count + o->label_next_row, TRP_KNOWN_FIELDS + o->keep.count);
    plan->next = o->label_next_row ? plan->pieces + plan->count : NULL;
    return 0;
}

static int make_batch(void *context, size_t i, int thread_id, trp_record *batch, trp_arena *arena,
                      trp_error *err)
{
    packing *p = context;
    trp_batch_plan plan = p->plans[i];
    plan.weighted = p->weighted;
    if (plan.spilled.size && load_spilled(p, &plan, arena, err) < 0)
        return -1;
    if (p->caches && trp_plan_read(&plan, p->options, &p->caches[thread_id], arena, err) < 0)
        return -1;
    trp_token_counts counts = {0};
    *batch = trp_collate(p->options, &plan, &p->rng, &counts, arena);
    trp_mark mark = {.step = plan.step, .options = p->options_hash, .position = plan.step_end};
    if (p->digests)
        mark.blend = p->digests[plan.step_end.phase];
    trp_meta_set_text(&batch->meta, "resume", trp_mark_text(&mark, arena), arena);
    p->padding += counts.padding;
    p->loss_tokens += counts.loss_tokens;
    p->lossless += !counts.loss_tokens && trp_columns_labelled(plan.pieces->from);
    return 0;
}

static int write_batches(void *context, const trp_batch_plan *plans, size_t count, trp_error *err)
{
    packing *p = context;
    /* One generator serves all batches under --rng torch, so those are built one at a time. */
    size_t together = p->options->rng == TRP_TORCH ? 1 : count;
    for (p->plans = plans; p->plans < plans + count; p->plans += together)
        if (trp_writer_put_many(p->writer, together, make_batch, p, err) < 0)
            return -1;
    return 0;
}

/* Reads the mark, if there is one, and has the packer go on from it. blend may be NULL. */
static int resume(packing *p, const char *text, const trp_blend *blend, trp_mark *mark,
                  trp_error *err)
{
    *mark = (trp_mark){0};
    if (!text)
        return 0;
    if (trp_mark_parse(mark, text, err) < 0 ||
        trp_mark_check(mark, p->options_hash, blend, p->digests, err) < 0)
        return -1;
    trp_packer_resume(p->packer, mark->position, mark->step);
    return 0;
}

/* Tokens in a mapped file wait there for their batch, which on most ranks never comes. */
static int add_documents(packing *p, trp_reader *reader, const trp_record *docs, trp_error *err)
{
    const void *oldest = NULL;
    size_t bad_index;
    int rc = trp_reader_pin(reader, docs, &p->maps)
                 ? trp_packer_add_borrowed(p->packer, docs, &oldest, &bad_index, err)
                 : trp_packer_add(p->packer, docs, &bad_index, err);
    if (rc < 0)
        return bad_index == SIZE_MAX ? -1 : trp_reader_add_location(reader, bad_index, err);
    if (oldest)
        trp_mappings_release(&p->maps, oldest);
    return 0;
}

/* Warns if sorted_files names a file twice, unless the documents have a doc_id to show copies. */
static int read_whole(packing *p, trp_strings files, trp_strings sorted_files, trp_error *err)
{
    trp_reader *reader = trp_reader_new(files, p->reading);
    trp_record docs;
    int rc = trp_reader_next(reader, &docs, err);
    if (rc > 0 && !docs.docs.doc_id)
        trp_warn_if_named_twice(sorted_files);
    while (rc > 0 && (rc = add_documents(p, reader, &docs, err)) == 0)
        rc = trp_reader_next(reader, &docs, err);
    trp_reader_free(reader);
    return rc;
}

static void warn_if_large(const char *path)
{
    struct stat status;
    if (stat(path, &status) == 0 && status.st_size >= LARGE_FILE)
        trp_notice_once("every rank reads all of %s; of a blend's files, each reads only its own "
                        "tokens",
                        path);
}

static int pack_files(packing *p, trp_strings files, trp_error *err)
{
    const trp_pack_options *o = p->options;
    /* Best fit reorders the documents, which brings the copies in a file named twice together. */
    trp_strings sorted_files =
        o->strategy == TRP_BEST_FIT && !o->allow_copies ? files : (trp_strings){0};
    if (o->dp_size <= MAX_RANKS_READING_ALL)
        return read_whole(p, files, sorted_files, err) < 0
                   ? -1
                   : trp_packer_finish(p->packer, &p->counts, err);
    trp_indexed_set set = trp_indexed_set_make();
    trp_inputs inputs = trp_inputs_new(files, TRP_INPUTS_MEGATRON);
    int rc = 0;
    p->caches = set.caches;
    for (const char *path; rc >= 0 && (rc = trp_inputs_next(&inputs, &path, err)) > 0;
         sorted_files.count = 0) {
        if ((rc = trp_pack_indexed_file(p->packer, path, &p->reading, &set, &p->arena, err)) == 0) {
            warn_if_large(path);
            rc = read_whole(p, (trp_strings){&path, 1}, sorted_files, err);
        } else if (rc > 0) {
            trp_warn_if_named_twice(sorted_files);
        }
    }
    if (rc == 0)
        rc = trp_packer_finish(p->packer, &p->counts, err);
    trp_inputs_free(&inputs);
    trp_indexed_set_free(&set);
    return rc;
}

/* A batch has one dataset, and each source is one. */
static int pack_held_out(packing *p, const trp_blend *blend, trp_error *err)
{
    trp_blend_reader reader;
    trp_record docs;
    size_t bad_index;
    int rc = trp_blend_reader_init(&reader, blend, true, true, err);
    for (size_t source = 0; rc >= 0 && (rc = trp_blend_reader_next(&reader, &docs, err)) > 0;
         source = trp_blend_reader_source(&reader)) {
        if (trp_blend_reader_source(&reader) != source &&
            (rc = trp_packer_flush(p->packer, err)) < 0)
            break;
        if ((rc = trp_packer_add(p->packer, &docs, &bad_index, err)) < 0 && bad_index != SIZE_MAX)
            trp_blend_reader_add_location(&reader, bad_index, err);
    }
    trp_blend_reader_free(&reader);
    return rc < 0 ? -1 : trp_packer_finish(p->packer, &p->counts, err);
}

static int pack_feed(packing *p, const trp_blend *blend, const trp_position *from, trp_error *err)
{
    trp_blend_order order;
    int rc = trp_blend_order_init(&order, blend, err);
    if (rc == 0)
        rc = trp_blend_order_seek(&order, from->restart.tokens, err);
    /* A mark within a document needs that document to come next still. */
    bool within = from->restart.offset > 0;
    if (rc == 0 && within)
        trp_blend_order_follow_limits(&order);
    if (rc == 0 && order.ended && (within || order.tokens != from->restart.tokens))
        rc = trp_fail(err, "--resume: the feed of %s now ends before the mark", blend->path);
    else if (rc == 0 &&
             (order.tokens != from->restart.tokens || (int64_t)order.phase > from->phase))
        rc = trp_fail(err,
                      "--resume: the mark lies at %" PRId64 " tokens, and %s has changed before "
                      "that, by a new phase or in the lengths of its documents",
                      from->restart.tokens, blend->path);
    p->caches = blend->files.caches;
    p->weighted =
        trp_schema_find(&blend->schema, trp_field_names[TRP_LOSS_WEIGHTS]) < blend->schema.count;
    trp_packer_seek(p->packer, order.documents, order.tokens, (int64_t)order.phase);
    if (rc == 0 && (rc = trp_pack_blend(p->packer, p->options, &order, err)) == 0)
        rc = trp_packer_finish(p->packer, &p->counts, err);
    trp_blend_order_free(&order);
    return rc;
}

static int pack_input(packing *p, const trp_io *io, const char *mark_text, trp_error *err)
{
    trp_mark mark;
    if (!io->blend)
        return resume(p, mark_text, NULL, &mark, err) < 0 ? -1 : pack_files(p, io->files, err);
    if (p->options->seed != TRP_DEFAULT_SEED)
        trp_notice("--seed does not shuffle the documents of a blend; \"seed\" in %s does",
                   io->blend);
    trp_blend blend;
    int rc = trp_io_open_blend(io, &blend, p->reading, !io->held_out, err);
    if (rc == 0 && !io->held_out)
        p->digests = trp_blend_digests(&blend, &p->arena);
    if (rc == 0 && (rc = resume(p, mark_text, io->held_out ? NULL : &blend, &mark, err)) == 0)
        rc = io->held_out ? pack_held_out(p, &blend, err)
                          : pack_feed(p, &blend, &mark.position, err);
    trp_blend_close(&blend);
    return rc;
}

int trp_run_pack(const trp_io *io, trp_pack_options options, const char *field, const char *mark,
                 trp_error *err)
{
    if (trp_pack_validate(&options, err) < 0)
        return -1;
    trp_outputs outputs;
    int rc = trp_outputs_open(&outputs, io, 0, 0, err);
    packing p = {.options = &options,
                 .reading = {.kind = TRP_DOCUMENTS,
                             .field = field,
                             .keep = options.keep,
                             .raw = &io->raw,
                             .in_place = true},
                 .writer = outputs.writers[0],
                 .options_hash = trp_pack_hash(&options)};
    p.packer = trp_packer_new(&options, (trp_plan_receiver){write_batches, spill_batch, &p});
    if (rc == 0)
        rc = pack_input(&p, io, mark, err);
    if (rc == 0 && p.lossless)
        trp_notice("batches in which the labels or masks leave no token a loss: %" PRId64
                   " of %" PRId64,
                   (int64_t)p.lossless, p.counts.batches);
    p.counts.padding = p.padding;
    p.counts.loss_tokens = p.loss_tokens;
    trp_packer_free(p.packer);
    trp_scratch_file_close(&p.spilled);
    trp_mappings_free(&p.maps);
    trp_arena_free(&p.arena);
    return trp_outputs_close(&outputs, rc, &p.counts, err);
}
