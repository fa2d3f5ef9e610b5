#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/notice.h"
#include "base/path.h"
#include "base/pool.h"
#include "base/random.h"
#include "feed/loader.h"
#include "feed/mix.h"
#include "record/identity.h"
#include "run/outputs.h"

/* Frames are planned a round at a time, and then built on all threads. */
enum { FRAMES_PER_THREAD = 16, DOCUMENTS_PER_THREAD = 1 << 16 };

/* A blend should hold each share to within TOLERANCE of any WINDOW tokens. */
enum { WINDOW = 10000000, TOLERANCE = WINDOW / 100 };

typedef struct {
    size_t first, count; /* among the entries of the round */
    int64_t epoch;
} frame_plan;

typedef struct {
    trp_strings files;
    bool blend;
    const char *one_per; /* or NULL */
    trp_doc_index doc_index;
    trp_mixer mixer;
    trp_meta meta;
    bool numbers_epochs; /* in meta.mix_epoch, so that a frame ends where an epoch does */
    trp_buf round;       /* trp_doc_entry */
    trp_buf frames;      /* frame_plan */
    trp_arena arena;
} mixing;

static int read_weights(trp_mix_source *sources, const trp_mix_job *job, size_t files,
                        trp_error *err)
{
    const char *next = job->weights;
    double sum = 0;
    for (size_t i = 0; i < files; i++) {
        char *end;
        sum += sources[i].weight = strtod(next, &end);
        if (end == next || *end != (i + 1 < files ? ',' : 0) || sources[i].weight < 0 ||
            !isfinite(sum))
            return trp_misuse(
                err, "--weights takes a number from 0 up for each file, %zu in all, not '%.200s'",
                files, job->weights);
        next = end + 1;
    }
    if (sum == 0)
        return trp_misuse(err, "--weights needs a number above 0");
    return job->tokens == TRP_UNSET ? trp_misuse(err, "--weights needs --tokens") : 0;
}

trp_read_options trp_mix_read_options(const trp_io *io, const trp_mix_job *job, trp_arena *arena)
{
    trp_read_options options = {.kind = TRP_DOCUMENTS, .field = job->field, .raw = &io->raw};
    options.keep = trp_names_to_keep(job->keep, job->one_per, arena);
    if (job->one_per)
        trp_strings_add(&options.keep, job->one_per, arena);
    return options;
}

static const char *name_of(const mixing *m, size_t source)
{
    if (m->mixer.count < m->files.count)
        return "all files";
    return trp_path_name(m->files.at[source]);
}

static int load_sources(mixing *m, trp_loader *loader, trp_error *err)
{
    trp_mixer *mixer = &m->mixer;
    for (size_t i = 0, listed = 0; i < m->files.count; i++) {
        if (trp_loader_add(loader, m->files.at[i], err) < 0)
            return -1;
        mixer->sources[m->blend ? i : 0].count +=
            TRP_LENGTH(m->doc_index.entries, trp_doc_entry) - listed;
        listed = TRP_LENGTH(m->doc_index.entries, trp_doc_entry);
    }
    for (size_t i = 0, at = 0; i < mixer->count; at += mixer->sources[i++].count) {
        trp_mix_source *source = &mixer->sources[i];
        if (!source->count)
            continue;
        source->entries = TRP_ITEMS(m->doc_index.entries, trp_doc_entry) + at;
        if (m->one_per && trp_clusters_find(&source->clusters, &m->doc_index, source->entries,
                                            source->count, m->one_per, err) < 0)
            return trp_fail_at(err, "%s", name_of(m, i));
    }
    trp_mixer_start(mixer);
    double tokens = 1;
    for (size_t i = 0; i < mixer->count && mixer->tokens != TRP_UNSET; i++) {
        if (mixer->sources[i].share && !mixer->sources[i].tokens)
            return trp_fail(err, "%s: no tokens to draw for --tokens", name_of(m, i));
        tokens += (double)mixer->sources[i].tokens;
    }
    trp_loader_advise(loader, mixer->tokens == TRP_UNSET ? 1 : (double)mixer->tokens / tokens);
    return 0;
}

/* Tells pack-collate what it could not find out from the documents. */
static void describe_mix(mixing *m)
{
    const trp_doc_index *doc_index = &m->doc_index;
    int64_t documents = 0, tokens = 0; /* of the first epoch */
    for (const trp_mix_source *s = m->mixer.sources; s < m->mixer.sources + m->mixer.count; s++) {
        tokens += s->tokens;
        for (size_t d = 0; d < s->count; d++)
            documents += s->entries[d].is_group ? s->entries[d].document : 1;
    }
    bool may_have_copies = doc_index->has_copies || doc_index->has_pieces;
    if (m->blend || m->mixer.epochs != 1 || may_have_copies)
        trp_meta_set_text(&m->meta, "repeats",
                          trp_repeats_names[m->blend ? TRP_REPEATS_BLEND : TRP_REPEATS_EPOCHS],
                          &m->arena);
    if (doc_index->split_documents || doc_index->has_pieces)
        trp_meta_set(&m->meta, "pieces", "true", &m->arena);
    if (trp_doc_index_repeats_tokens(doc_index))
        trp_meta_set_int(&m->meta, "overlap", doc_index->split.overlap, &m->arena);
    /* pack-collate finds an epoch's end by the first copy. Copies within an epoch mislead it, as do
     * equal pieces of one document and epochs that differ, and it tracks only so many documents. */
    if (may_have_copies || m->one_per || doc_index->split_documents ||
        documents > TRP_MAX_TRACKED || trp_mix_meta_read(&m->meta).epoch_documents != TRP_UNSET) {
        trp_meta_set_int(&m->meta, "epoch_documents", documents, &m->arena);
        trp_meta_set_int(&m->meta, "epoch_tokens", tokens, &m->arena);
        m->numbers_epochs = trp_mix_meta_read(&m->meta).repeats == TRP_REPEATS_EPOCHS;
    }
}

static void warn_of_pieces(const trp_doc_index *doc_index)
{
    const trp_split_options *split = &doc_index->split;
    const trp_doc_entry *entries = TRP_ITEMS(doc_index->entries, trp_doc_entry);
    int64_t tokens = 0;
    for (size_t d = 0; split->overlap && d < TRP_LENGTH(doc_index->entries, trp_doc_entry); d++)
        tokens += entries[d].length;
    if (tokens / 10 > doc_index->tokens)
        trp_notice("--overlap %" PRId64 " multiplies the tokens by %.0f; it counts the tokens that "
                   "two pieces share, not those between their starts",
                   split->overlap, (double)tokens / (double)doc_index->tokens);
    if (doc_index->unwrapped_documents)
        trp_notice("split documents that neither open nor close with a special token, so that "
                   "--wrap adds none: %" PRId64
                   "; tok-encode --bos and --eos add such tokens, and --special-ids names them",
                   doc_index->unwrapped_documents);
}

/* Returns the number of frames. */
static size_t plan_round(mixing *m)
{
    size_t threads = (size_t)trp_pool_threads(), frames = 0, count = 0;
    const int64_t *epoch = &m->mixer.sources->epochs_done;
    m->round.size = m->frames.size = 0;
    for (; frames < threads * FRAMES_PER_THREAD && count < threads * DOCUMENTS_PER_THREAD;
         frames++) {
        frame_plan frame = {.first = count, .epoch = *epoch};
        trp_doc_entry entry;
        for (int64_t tokens = 0; !trp_frame_full(tokens, frame.count);) {
            if ((m->numbers_epochs && *epoch != frame.epoch) || !trp_mixer_next(&m->mixer, &entry))
                break;
            frame.count += trp_doc_index_expand(&m->doc_index, &entry, &m->round);
            tokens += entry.length;
        }
        if (!frame.count)
            break;
        count += frame.count;
        trp_buf_add(&m->frames, &frame, sizeof frame);
    }
    return frames;
}

static int make_frame(void *context, size_t i, int thread_id, trp_record *docs, trp_arena *arena,
                      trp_error *err)
{
    (void)thread_id, (void)err;
    const mixing *m = context;
    const frame_plan *frame = TRP_ITEMS(m->frames, frame_plan) + i;
    *docs = trp_doc_index_gather(&m->doc_index, TRP_ITEMS(m->round, trp_doc_entry) + frame->first,
                                 frame->count, arena);
    docs->meta = m->numbers_epochs ? trp_meta_copy(&m->meta, arena) : m->meta;
    if (m->numbers_epochs)
        trp_meta_set_int(&docs->meta, "mix_epoch", frame->epoch, arena);
    return 0;
}

static int write_all(mixing *m, trp_writer *writer, trp_error *err)
{
    const trp_mixer *mixer = &m->mixer;
    int64_t total = mixer->tokens;
    if (total == TRP_UNSET && __builtin_mul_overflow(mixer->sources->tokens, mixer->epochs, &total))
        total = 0;
    for (size_t frames; (frames = plan_round(m));) {
        if (trp_writer_put_many(writer, frames, make_frame, m, err) < 0)
            return -1;
        trp_progress(mixer->tokens_drawn, total, "tokens");
    }
    return 0;
}

static void report(const mixing *m)
{
    const trp_mixer *mixer = &m->mixer;
    double drift = 0;
    if (m->doc_index.split_documents)
        trp_notice("documents longer than %" PRId64 " tokens: %" PRId64 " split",
                   m->doc_index.split.length, m->doc_index.split_documents);
    for (size_t i = 0; i < mixer->count; i++) {
        const trp_mix_source *source = &mixer->sources[i];
        double drawn = (double)source->tokens_drawn;
        char share[32] = "";
        if (m->blend)
            snprintf(share, sizeof share, ", %.1f%% of the blend",
                     100 * drawn / (double)TRP_MAX(mixer->tokens_drawn, 1));
        if (source->clusters.count)
            trp_notice(
                "%s: %.2f epochs, %" PRId64 " tokens drawn from %zu clusters of %zu documents%s",
                name_of(m, i),
                (double)source->epochs_done + (double)source->next / (double)source->count,
                source->tokens_drawn, source->clusters.count, source->clusters.member_count, share);
        else
            trp_notice("%s: %.2f epochs, %" PRId64 " tokens drawn from %" PRId64 "%s",
                       name_of(m, i), drawn / (double)TRP_MAX(source->tokens, 1),
                       source->tokens_drawn, source->tokens, share);
        if (source->clusters.count > 1 && source->clusters.count == source->clusters.member_count)
            trp_notice("%s: no two documents share a value of the --one-per field, so every epoch "
                       "takes all; does it name their clusters?",
                       name_of(m, i));
        drift = TRP_MAX(drift, trp_mixer_drift(mixer, source));
    }
    if (drift > TOLERANCE)
        trp_notice("long documents put a file up to %.0f tokens off its share, over 1%% of ten "
                   "million; --split cuts them",
                   drift);
    if (mixer->tokens_drawn < mixer->tokens)
        trp_notice("--epochs %" PRId64 " ended the output at %" PRId64 " tokens, short of --tokens",
                   mixer->epochs, mixer->tokens_drawn);
}

static int mix(mixing *m, const trp_io *io, const trp_mix_job *job, trp_error *err)
{
    trp_loader *loader =
        trp_loader_new(&m->doc_index, trp_mix_read_options(io, job, &m->arena), job->special_ids);
    trp_outputs outputs;
    int rc = trp_outputs_open(&outputs, io, 0, 0, err);
    if (rc == 0 && (rc = load_sources(m, loader, err)) == 0) {
        m->meta = trp_schema_finish(&m->doc_index.schema, job->dataset);
        if (job->special_ids.at)
            trp_meta_set_ids(&m->meta, "special_ids", job->special_ids, &m->arena);
        describe_mix(m);
        warn_of_pieces(&m->doc_index);
        if (!m->doc_index.has_copies)
            trp_warn_if_named_twice(io->files);
        if ((rc = write_all(m, outputs.writers[0], err)) == 0)
            report(m);
    }
    trp_loader_free(loader);
    return trp_outputs_close(&outputs, rc, NULL, err);
}

static int validate(const trp_mix_job *job, trp_error *err)
{
    if (job->plan)
        return trp_misuse(err, "--plan needs --blend");
    if ((job->overlap || job->wrap) && !job->split)
        return trp_misuse(err, "--overlap and --wrap need --split");
    if (job->overlap && job->overlap >= job->split)
        return trp_misuse(err, "--overlap must be below --split");
    return trp_check_doc_field_names(
        (trp_strings){(const char **)&job->one_per, job->one_per != NULL}, "--one-per", err);
}

int trp_run_mix(const trp_io *io, const trp_mix_job *job, trp_error *err)
{
    if (validate(job, err) < 0)
        return -1;
    mixing m = {
        .files = io->files,
        .blend = job->weights != NULL,
        .one_per = job->one_per,
        .doc_index.split = {.length = job->split, .overlap = job->overlap, .wrap = job->wrap}};
    bool unlimited = job->epochs == TRP_UNSET && job->tokens == TRP_UNSET;
    m.mixer = trp_mixer_make(m.blend ? io->files.count : 1,
                             job->seed == TRP_UNSET ? TRP_DEFAULT_SEED : job->seed,
                             unlimited ? 1 : job->epochs, job->tokens, &m.arena);
    int rc = job->weights && read_weights(m.mixer.sources, job, m.mixer.count, err) < 0
                 ? -1
                 : mix(&m, io, job, err);
    for (size_t i = 0; i < m.mixer.count; i++)
        trp_clusters_free(&m.mixer.sources[i].clusters);
    trp_doc_index_free(&m.doc_index);
    trp_buf_free(&m.round);
    trp_buf_free(&m.frames);
    trp_arena_free(&m.arena);
    return rc;
}
