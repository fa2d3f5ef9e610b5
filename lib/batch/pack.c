#include "batch/pack.h"

#include <stdlib.h>

#include "base/notice.h"
#include "batch/epochs.h"
#include "batch/mask.h"
#include "batch/splitter.h"

/* Batches are emitted after so many documents at the latest: soon at first, and then in numbers
 * that keep the threads busy. Both are powers of two. */
enum { FIRST_EMIT = 1024, EMIT_EVERY = 8192 };

struct trp_packer {
    const trp_pack_options *options;
    trp_queue queue;
    trp_splitter splitter;
    trp_epochs epochs;
    trp_collision_check collisions;
    int64_t documents;
    int64_t added; /* documents, by this run */
    trp_group_tracker groups;
    int64_t old_end; /* that of the resumed position, until the feed has passed it */
    uint32_t kept_per_token, kept_per_document; /* a bit for each name of --keep */
    trp_meta meta;                              /* of the last documents */
    trp_vocab vocab;                            /* the options, completed from that meta */
    trp_vocab unread_vocab;                     /* a lasting copy, which many files share */
    trp_arena meta_arena, columns_arena, unread_arena;
};

trp_packer *trp_packer_new(const trp_pack_options *options, trp_plan_receiver receiver)
{
    trp_packer *packer = trp_alloc(1, sizeof *packer);
    packer->options = options;
    packer->splitter.queue = &packer->queue;
    trp_queue_init(&packer->queue, options, receiver);
    return packer;
}

void trp_packer_seek(trp_packer *packer, int64_t documents, int64_t tokens, int64_t phase)
{
    trp_queue *queue = &packer->queue;
    packer->documents = documents;
    queue->seekable = queue->steps.in_blend = true;
    queue->cursor.tokens = tokens;
    queue->phase = queue->previous_phase = phase;
}

void trp_packer_resume(trp_packer *packer, trp_position position, int64_t step)
{
    packer->splitter.packed_before = position.restart.offset;
    packer->splitter.fit_buffer.number = position.restart.buffer;
    packer->old_end = position.old_end;
    trp_queue_resume(&packer->queue, position, step);
}

int trp_packer_flush(trp_packer *packer, trp_error *err)
{
    if (trp_splitter_end_group(&packer->splitter, err) < 0)
        return -1;
    return trp_splitter_flush(&packer->splitter, false, err);
}

/* A batch has one dataset and one vocabulary, so a change of either ends the open one. */
static int follow_meta(trp_packer *packer, const trp_meta *meta, trp_error *err)
{
    if (packer->meta_arena.block && trp_meta_equal(&packer->meta, meta))
        return 0;
    const trp_queue *queue = &packer->queue;
    trp_arena arena = {0};
    trp_vocab vocab = packer->options->vocab;
    int rc = trp_vocab_complete(&vocab, meta, &arena, err);
    if (rc == 0 && packer->options->objective == TRP_MLM)
        rc = trp_mask_check(packer->options, &vocab, err);
    if (rc == 0 &&
        (trp_queue_has_unbatched(queue) || queue->deferred.size || packer->splitter.group.open) &&
        !trp_vocab_equal(&vocab, &packer->vocab)) {
        trp_notice_once("a batch ends wherever the documents' meta changes its dataset or special "
                        "tokens; --dataset and the like override that meta");
        rc = trp_packer_flush(packer, err);
    }
    trp_epochs_restart(&packer->epochs, meta);
    if (packer->options->layout == TRP_FIXED && packer->epochs.mix.overlap > 0)
        trp_notice_once("--layout fixed joins the windows of doc-mix --overlap end to end and cuts "
                        "them anew; --layout padded gives each window a row");
    packer->meta = trp_meta_copy(meta, &arena);
    packer->vocab = vocab;
    trp_arena_free(&packer->meta_arena);
    packer->meta_arena = arena;
    return rc;
}

/* A kept name must be a per-token field in all documents, or a document field in all. */
static int check_kept(trp_packer *packer, const trp_piece *piece, trp_error *err)
{
    trp_strings keep = packer->options->keep;
    if (trp_columns_check_kept(piece->from, piece->fields, keep, &packer->columns_arena, err) < 0)
        return -1;
    for (size_t k = 0; k < keep.count; k++) {
        bool per_token = piece->from->columns[TRP_KNOWN_FIELDS + k].data;
        *(per_token ? &packer->kept_per_token : &packer->kept_per_document) |= 1u << k;
        if (packer->kept_per_token & packer->kept_per_document)
            return trp_fail(err, "--keep %s: only some documents have it for each token",
                            keep.at[k]);
    }
    return 0;
}

/* Gives the piece of document d its fingerprint. Best fit reorders its buffer, so the buffer ends
 * where an epoch does. */
static int track_copies(trp_packer *packer, const trp_record *docs, size_t d, trp_piece *piece,
                        trp_error *err)
{
    const trp_pack_options *o = packer->options;
    bool best_fit = o->strategy == TRP_BEST_FIT;
    bool reorders = best_fit || o->balance == TRP_BALANCE_STEPS;
    int64_t length = docs->docs.offsets[d + 1] - piece->at, budget = packer->queue.budget;
    int64_t originals = trp_epochs_originals_left(&packer->epochs);
    bool tracked = originals ? trp_epochs_verifies(&packer->epochs, piece->doc_id) : reorders;
    /* A document that is known to be no copy needs a fingerprint only in the epoch's last batch,
     * which another doc-mix may follow with copies. Best fit computes that fingerprint once it
     * knows the batch, which it cannot do from a part of the document. */
    bool needed = best_fit ? length > (o->max_length == TRP_UNSET ? budget : o->max_length)
                           : originals <= budget;
    bool gap = packer->epochs.mix.overlap != TRP_UNSET && trp_is_gap_window(docs, d);
    if (length && !gap && (tracked || needed))
        piece->fingerprint = trp_document_fingerprint(docs, d);
    if (trp_epochs_next(&packer->epochs, tracked ? piece->fingerprint : 0)) {
        if (best_fit &&
            trp_fit_buffer_end_epoch(&packer->splitter.fit_buffer, &packer->queue, err) < 0)
            return -1;
        packer->queue.period_start = packer->documents;
    }
    piece->original = originals && packer->epochs.counted;
    return 0;
}

bool trp_packer_samples_next(const trp_packer *packer)
{
    return trp_queue_sample_of(packer->documents) >= 0;
}

/* Like trp_splitter_add, for the next document. If that is sampled, its ids begin at start. */
static int add_document(trp_packer *packer, trp_piece *piece, int64_t length, const trp_tensor *ids,
                        int64_t start, trp_error *err)
{
    trp_queue *queue = &packer->queue;
    int sample = trp_queue_sample_of(packer->documents);
    if (sample >= 0 && ids)
        queue->samples[sample] = trp_fingerprint(0, ids, start, TRP_MIN(length, TRP_SAMPLED_IDS));
    piece->doc_index = packer->documents++;
    int rc = trp_splitter_add(&packer->splitter, piece, length, err);
    int64_t every = ++packer->added < EMIT_EVERY ? FIRST_EMIT : EMIT_EVERY;
    return rc < 0 || packer->added & (every - 1) ? rc : trp_queue_emit(queue, err);
}

static void warn_if_nothing_is_special(const trp_pack_options *o, const trp_columns *from)
{
    if (o->objective == TRP_MLM && !from->vocab.special_ids.count &&
        !from->columns[TRP_SPECIAL_TOKENS_MASK].data)
        trp_notice_once(
            "no special tokens are known, so any token may be masked; --special-ids names them");
}

static int add_record(trp_packer *packer, const trp_record *record, bool borrowed,
                      size_t *bad_index, trp_error *err)
{
    const trp_pack_options *o = packer->options;
    const trp_doc_table *docs = &record->docs;
    *bad_index = 0;
    if (!docs->count)
        return 0;
    if (follow_meta(packer, &record->meta, err) < 0)
        return -1;
    trp_arena_reset(&packer->columns_arena);
    trp_columns *from = trp_columns_of(record, o->keep, &packer->columns_arena);
    from->vocab = packer->vocab;
    from->borrowed = borrowed;
    warn_if_nothing_is_special(o, from);
    if (o->doc_ids)
        trp_collision_check_add(&packer->collisions, record);
    bool has_prompt = trp_documents_have_prompts(record);
    for (size_t d = 0; d < docs->count; d++) {
        int64_t length = docs->offsets[d + 1] - docs->offsets[d];
        trp_group_role role = trp_group_tracker_next(&packer->groups, docs, d);
        *bad_index = SIZE_MAX;
        if (role != TRP_CONTINUES_GROUP && trp_splitter_end_group(&packer->splitter, err) < 0)
            return -1;
        trp_piece piece = {.from = from,
                           .at = docs->offsets[d],
                           .doc_id = docs->doc_id ? docs->doc_id[d] : packer->documents,
                           .bytes = docs->bytes ? docs->bytes[d] : TRP_UNSET,
                           .fields =
                               (o->keep.count || role) && docs->fields ? docs->fields[d] : NULL,
                           .has_prompt = has_prompt,
                           .in_group = role != TRP_NO_GROUP};
        *bad_index = d;
        if (o->keep.count && length && check_kept(packer, &piece, err) < 0)
            return -1;
        int rc =
            docs->doc_id && !o->allow_copies ? track_copies(packer, record, d, &piece, err) : 0;
        if (rc == 0)
            rc = add_document(packer, &piece, length, record->tensors, piece.at, err);
        *bad_index = rc == -2 ? d : SIZE_MAX;
        if (rc < 0)
            return -1;
    }
    if (trp_queue_emit(&packer->queue, err) < 0)
        return -1;
    trp_queue_retain(&packer->queue);
    return 0;
}

int trp_packer_unread_columns(trp_packer *packer, const trp_meta *meta, const void *origin,
                              const trp_columns **from, trp_error *err)
{
    if (follow_meta(packer, meta, err) < 0)
        return -1;
    trp_columns *columns =
        trp_columns_of(&(trp_record){0}, (trp_strings){0}, &packer->unread_arena);
    if (!packer->unread_vocab.special_ids.at ||
        !trp_vocab_equal(&packer->unread_vocab, &packer->vocab))
        packer->unread_vocab = trp_vocab_copy(&packer->vocab, &packer->unread_arena);
    columns->vocab = packer->unread_vocab;
    columns->unread_from = origin;
    warn_if_nothing_is_special(packer->options, columns);
    *from = columns;
    return 0;
}

/* Ends the batches and steps as the feed's end did, before the feed was made longer. Only a
 * best-fit buffer must drop its short batch again: the order of its others depends on that. */
static int repeat_old_end(trp_packer *packer, trp_error *err)
{
    const trp_pack_options *o = packer->options;
    if ((o->strategy == TRP_BEST_FIT || !o->drop_last) &&
        trp_splitter_flush(&packer->splitter, o->drop_last, err) < 0)
        return -1;
    packer->queue.dropped = false;
    packer->queue.period_start = packer->documents;
    packer->old_end = 0;
    return 0;
}

int trp_packer_add_unread(trp_packer *packer, const trp_unread_document *document, trp_error *err)
{
    const trp_pack_options *o = packer->options;
    trp_queue *queue = &packer->queue;
    if (document->role == TRP_CONTINUES_GROUP)
        packer->documents--;
    else if (trp_splitter_end_group(&packer->splitter, err) < 0)
        return -1;
    if (packer->old_end && queue->cursor.tokens == packer->old_end &&
        repeat_old_end(packer, err) < 0)
        return -1;
    if (document->opens_period && o->strategy == TRP_BEST_FIT &&
        trp_splitter_flush(&packer->splitter, false, err) < 0)
        return -1;
    if (document->opens_period)
        queue->period_start = packer->documents;
    queue->phase = document->phase;
    if (o->doc_ids && document->doc_id == TRP_UNSET)
        trp_collision_check_add(&packer->collisions, &(trp_record){.docs.count = 1});
    trp_piece piece = {.from = document->from,
                       .doc_id =
                           document->doc_id == TRP_UNSET ? packer->documents : document->doc_id,
                       .fingerprint = o->allow_copies ? 0 : document->fingerprint,
                       .location = document->location,
                       .has_prompt = document->has_prompt,
                       .in_group = document->role != TRP_NO_GROUP};
    return add_document(packer, &piece, document->length, document->first_ids, 0, err);
}

int trp_packer_add(trp_packer *packer, const trp_record *docs, size_t *bad_index, trp_error *err)
{
    return add_record(packer, docs, false, bad_index, err);
}

int trp_packer_add_borrowed(trp_packer *packer, const trp_record *docs, const void **oldest,
                            size_t *bad_index, trp_error *err)
{
    int rc = add_record(packer, docs, true, bad_index, err);
    const trp_queue *queue = &packer->queue;
    *oldest = queue->oldest_borrowed ? queue->oldest_borrowed : docs->tensors[0].data;
    return rc;
}

int trp_packer_finish(trp_packer *packer, trp_token_counts *counts, trp_error *err)
{
    if (trp_splitter_end_group(&packer->splitter, err) < 0)
        return -1;
    trp_queue *queue = &packer->queue;
    if (queue->seekable && !queue->position.old_end)
        queue->position.old_end = queue->cursor.tokens;
    if (trp_splitter_flush(&packer->splitter, packer->options->drop_last, err) < 0)
        return -1;
    /* A run that has ended can go on from here, if its blend is then made longer. */
    if (packer->options->strategy == TRP_BEST_FIT || !queue->dropped_at_end)
        trp_queue_allow_restart(queue, 0, packer->splitter.fit_buffer.number);
    if (trp_queue_finish(queue, err) < 0)
        return -1;
    trp_splitter_report(&packer->splitter);
    *counts = packer->queue.counts;
    return 0;
}

void trp_packer_free(trp_packer *packer)
{
    if (!packer)
        return;
    trp_queue_free(&packer->queue);
    trp_splitter_free(&packer->splitter);
    trp_group_tracker_free(&packer->groups);
    trp_epochs_free(&packer->epochs);
    trp_collision_check_free(&packer->collisions);
    trp_arena_free(&packer->meta_arena);
    trp_arena_free(&packer->columns_arena);
    trp_arena_free(&packer->unread_arena);
    free(packer);
}
