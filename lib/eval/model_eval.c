#include "eval/model_eval.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/notice.h"
#include "batch/labels.h"
#include "eval/batch_queue.h"
#include "eval/masked_documents.h"
#include "eval/reference.h"
#include "record/identity.h"
#include "record/vocab.h"

/* Successive windows that fit in so many tokens count as a batch, for batch_mean_loss, and go to
 * one data-parallel rank. */
enum { WINDOW_BATCH_TOKENS = 4096 };
/* A masked model's documents are read ahead up to so many tokens. */
enum { HELD_TOKENS = 1 << 21 };

struct trp_model_eval {
    const trp_loaded_model *loaded;
    trp_model_spec spec; /* the model's, with the limits of any reference too */
    trp_accumulator *acc;
    trp_windows windows;
    int64_t documents_seen, sequences_seen;
    trp_collision_check collisions;
    trp_group_tracker groups;
    trp_choices choices; /* only to check them */

    /* The batch that is being read. */
    bool ours; /* assigned to this rank; else only window_tokens is kept */
    trp_queued_batch batch;
    int64_t window_tokens; /* 0 unless more windows may join the batch */
    trp_buf window_tags;   /* a trp_sequence_tag for each window */

    /* Of the latest documents. */
    size_t dataset;
    trp_vocab vocab;
    trp_arena vocab_arena;

    trp_masked_documents masked;
    trp_batch_queue queue;
    trp_arena scratch;
};

int trp_model_eval_open(trp_model_eval **eval, const trp_loaded_model *model,
                        const trp_loaded_model *reference, trp_accumulator *acc, trp_error *err)
{
    trp_model_eval *e = *eval = trp_alloc(1, sizeof *e);
    *e = (trp_model_eval){
        .loaded = model, .spec = model->model.spec, .acc = acc, .windows = acc->job->windows};
    if (acc->job->answer_field && e->spec.masked_lm)
        return trp_misuse(err, "--answer-field needs a causal model, and %s is a masked one",
                          e->spec.model_type);
    if (e->windows.protocol == TRP_PSEUDO && !e->spec.masked_lm)
        return trp_misuse(err, "--protocol pseudo needs a masked model, and %s is a causal one",
                          e->spec.model_type);
    if (reference && trp_reference_check(model, reference, &e->spec, err) < 0)
        return -1;
    e->queue = trp_batch_queue_new(model, reference ? &reference->model : NULL, &e->spec, acc);
    e->masked = trp_masked_documents_new(model, &e->spec, &e->windows);
    return trp_windows_validate(&e->windows, e->spec.context_length, e->spec.max_seqlen, err);
}

void trp_model_eval_free(trp_model_eval *e)
{
    if (!e)
        return;
    trp_collision_check_free(&e->collisions);
    trp_group_tracker_free(&e->groups);
    trp_choices_free(&e->choices);
    trp_buf_free(&e->window_tags);
    trp_masked_documents_free(&e->masked);
    trp_batch_queue_free(&e->queue);
    trp_arena_free(&e->vocab_arena);
    trp_arena_free(&e->scratch);
    free(e);
}

static void end_batch(trp_model_eval *e)
{
    trp_batch_tag *tag = &e->batch.tag;
    if (e->ours && tag->sequence_count)
        tag->sequences = trp_arena_copy(&e->queue.tags_arena, tag->sequences,
                                        tag->sequence_count * sizeof *tag->sequences);
    if (e->ours)
        trp_buf_add(&e->queue.batches, &e->batch, sizeof e->batch);
    e->ours = false;
    e->window_tokens = 0;
    e->window_tags.size = 0;
}

/* Begins a batch of at most max_tokens. A full queue is run first, even in the middle of a
 * document, whose windows can outgrow memory if the stride is short. */
static int begin_batch(trp_model_eval *e, size_t dataset, int64_t max_tokens, size_t *bad_index,
                       trp_error *err)
{
    end_batch(e);
    if (trp_batch_queue_make_room(&e->queue, dataset, err) < 0) {
        *bad_index = SIZE_MAX;
        return -1;
    }
    bool cuts_windows = !e->spec.masked_lm || e->windows.protocol == TRP_PSEUDO;
    e->batch = (trp_queued_batch){
        .tag = {.dataset = dataset, .windows = cuts_windows ? e->windows : trp_windows_unset()}};
    e->ours = trp_accumulator_assign(e->acc, max_tokens, &e->batch.tag.number);
    return 0;
}

/* Gives a window of so many tokens its place in a batch, and sets tag->first_cell. If the batch is
 * ours, the caller then queues the window's tokens. */
static int place_window(trp_model_eval *e, size_t dataset, trp_sequence_tag *tag, int64_t length,
                        size_t *bad_index, trp_error *err)
{
    trp_batch_tag *batch = &e->batch.tag;
    int64_t budget = TRP_MAX(trp_windows_length(&e->windows), WINDOW_BATCH_TOKENS);
    bool fits =
        e->window_tokens && e->window_tokens + length <= budget && batch->dataset == dataset;
    if (!fits && begin_batch(e, dataset, budget, bad_index, err) < 0)
        return -1;
    tag->first_cell = e->window_tokens;
    e->window_tokens += length;
    if (!e->ours)
        return 0;
    trp_text_size_add(&batch->text, tag->text);
    if (trp_eval_job_needs_sequences(e->acc->job)) {
        trp_sequence_tag kept = *tag;
        kept.fields = trp_arena_text(&e->queue.tags_arena, tag->fields);
        trp_buf_add(&e->window_tags, &kept, sizeof kept);
        batch->sequences = TRP_ITEMS(e->window_tags, trp_sequence_tag);
        batch->sequence_count++;
    }
    return 0;
}

static int queue_masked_document(trp_model_eval *e, const trp_masked_document *doc, trp_error *err)
{
    trp_sequence_tag tag = doc->tag;
    size_t ignored;
    for (trp_masked_window w = {0}; trp_masked_window_next(&w, doc, e->windows.max_length);) {
        tag.position = tag.offset = w.offset;
        if (place_window(e, doc->dataset, &tag, w.length, &ignored, err) < 0)
            return -1;
        e->queue.tokens_ahead -= w.length;
        tag.text.bytes = tag.text.bytes == TRP_UNSET ? TRP_UNSET : 0;
        if (!e->ours)
            continue;
        e->batch.score_count +=
            trp_masked_window_fill(trp_sequences_begin(&e->queue.sequences, (size_t)w.length), doc,
                                   w, tag.first_cell, &e->spec);
        trp_sequences_end(&e->queue.sequences, (size_t)w.length);
    }
    return 0;
}

/* Queues the windows of the documents that a masked model holds. */
static int queue_held(trp_model_eval *e, size_t *bad_index, trp_error *err)
{
    e->queue.tokens_ahead = e->masked.work;
    for (size_t d = 0; d < TRP_LENGTH(e->masked.held, trp_masked_document); d++)
        if (queue_masked_document(e, TRP_ITEMS(e->masked.held, trp_masked_document) + d, err) < 0) {
            *bad_index = SIZE_MAX;
            return -1;
        }
    trp_masked_documents_clear(&e->masked);
    return 0;
}

/* The bytes of text that a window scores: the document's for its first window, and 0 for the rest.
 * TRP_UNSET if text may go unscored, as the document has labels or a loss mask, or the window's
 * first token is neither overlap nor a special token. */
static int64_t scored_bytes(const trp_model_eval *e, const trp_document *doc, trp_window window,
                            int64_t doc_bytes)
{
    bool all_scored =
        !doc->labelled &&
        (window.overlap || trp_vocab_is_special(&e->vocab, trp_document_token(doc, window.offset)));
    return !all_scored || doc_bytes == TRP_UNSET ? TRP_UNSET : window.offset ? 0 : doc_bytes;
}

/* Takes a choice with no loss, so that a bad answer shows before the model has run. */
static int check_choice(trp_model_eval *e, size_t dataset, const char *fields, trp_error *err)
{
    trp_choice_sums ignored;
    if (!e->acc->job->answer_field)
        return 0;
    if (!trp_choices_continue(&e->choices, dataset, fields) &&
        trp_choices_end(&e->choices, &ignored, err) < 0)
        return -1;
    return trp_choices_add(&e->choices, dataset, fields, e->acc->job, 0, err);
}

static int queue_window(trp_model_eval *e, const trp_document *doc, const trp_sequence_tag *of_doc,
                        trp_window window, size_t *bad_index, trp_error *err)
{
    trp_sequence_tag tag = {.doc_id = of_doc->doc_id,
                            .fields = of_doc->fields,
                            .in_sequence = 1,
                            .position = window.offset + 1,
                            .offset = window.offset + 1 - doc->added_bos,
                            .text.bytes = scored_bytes(e, doc, window, of_doc->text.bytes)};
    if (place_window(e, e->dataset, &tag, window.length, bad_index, err) < 0)
        return -1;
    return e->ours ? trp_sequences_add_window(&e->queue.sequences, doc, window, tag.first_cell,
                                              e->loaded->vocab_size, &e->batch.score_count, err)
                   : 0;
}

static int add_document(trp_model_eval *e, const trp_record *docs, size_t index, size_t *bad_index,
                        trp_error *err)
{
    trp_sequence_tag tag = {.doc_id =
                                docs->docs.doc_id ? docs->docs.doc_id[index] : e->documents_seen,
                            .fields = docs->docs.fields ? docs->docs.fields[index] : NULL,
                            .text.bytes = docs->docs.bytes ? docs->docs.bytes[index] : TRP_UNSET};
    e->documents_seen++;
    *bad_index = index;
    if (e->spec.masked_lm)
        return trp_masked_documents_add(&e->masked, docs, index, &e->vocab, e->dataset, tag, err);
    e->queue.tokens_ahead = docs->docs.offsets[docs->docs.count] - docs->docs.offsets[index + 1];
    if (check_choice(e, e->dataset, tag.fields, err) < 0)
        return -1;
    trp_window window = {0};
    if (trp_group_tracker_next(&e->groups, &docs->docs, index) != TRP_NO_GROUP) {
        trp_document choice = trp_choice_view(docs, index, e->loaded->bos_id);
        if (trp_choice_window(&window, &choice, e->windows.max_length, err) == 0)
            return queue_window(e, &choice, &tag, window, bad_index, err);
        if (e->acc->job->answer_field)
            return -1;
    }
    int64_t bos_id = e->windows.protocol == TRP_LM_EVAL ? e->loaded->bos_id : TRP_UNSET;
    trp_document doc = trp_document_view(docs, index, bos_id);
    for (window = (trp_window){0}; trp_window_next(&window, &e->windows, doc.length);)
        if (queue_window(e, &doc, &tag, window, bad_index, err) < 0)
            return -1;
    return 0;
}

static int check_documents(const trp_model_eval *e, const trp_record *docs, size_t *bad_index,
                           trp_error *err)
{
    const trp_model_spec *spec = &e->spec;
    const trp_windows *asked = &e->acc->job->windows;
    if (spec->masked_lm && asked->protocol == TRP_LM_EVAL)
        return trp_fail(err,
                        "%s is a masked model, so its documents take --protocol pseudo or none",
                        spec->model_type);
    if (spec->masked_lm && asked->protocol == TRP_SLIDING && trp_record_find(docs, "labels") &&
        (asked->max_length != TRP_UNSET || asked->stride != TRP_UNSET))
        trp_notice_once("documents that come masked are run as they are, whatever --max-length and "
                        "--stride say");
    if (e->windows.protocol == TRP_LM_EVAL && e->loaded->bos_id == TRP_UNSET)
        return trp_fail(err,
                        "--protocol lm-eval puts a token before each document, but config.json "
                        "has no bos_token_id or eos_token_id in the vocabulary");
    for (size_t d = 0; d < docs->docs.count; d++) {
        trp_document doc = trp_document_view(docs, d, TRP_UNSET);
        *bad_index = d;
        if (!doc.length)
            trp_notice_once("empty documents are skipped");
        else if (trp_check_token_types(spec, docs, err) < 0)
            return -1;
        for (int64_t t = 0; t < doc.length; t++)
            if (trp_check_token_id(spec, TRP_MAX(doc.ids[t], doc.labels[t]), err) < 0)
                return -1;
    }
    *bad_index = 0;
    return 0;
}

/* A batch has one dataset and one vocabulary, so a change of either ends the batch. */
static int set_vocab(trp_model_eval *e, const trp_meta *meta, size_t dataset, trp_error *err)
{
    const trp_model_spec *spec = &e->spec;
    int64_t bos_id = e->loaded->bos_id;
    int64_t bos_and_eos[] = {bos_id, spec->eos_token_id == TRP_UNSET ? bos_id : spec->eos_token_id};
    trp_vocab vocab = TRP_NO_VOCAB;
    vocab.dataset = ""; /* so that meta.dataset, which --input may override, is not read */
    if (bos_id != TRP_UNSET &&
        (e->windows.protocol == TRP_LM_EVAL || !trp_meta_get(meta, "special_ids")))
        vocab.special_ids = (trp_ints){.at = bos_and_eos, .count = 2};
    if (trp_vocab_complete(&vocab, meta, &e->scratch, err) < 0)
        return -1;
    /* Embeddings are padded by some hundred rows at most. */
    if (vocab.size != TRP_UNSET && spec->vocab_size - vocab.size >= 1024)
        trp_notice_once("the documents come from a vocabulary of %" PRId64
                        ", but the model has %" PRId64 "; is this its tokenizer?",
                        vocab.size, spec->vocab_size);
    trp_mix_meta mix = trp_mix_meta_read(meta);
    if (mix.overlap > 0)
        trp_notice_once("the tokens that the windows of doc-mix --overlap share are scored twice; "
                        "whole documents and --stride score each once");
    if (mix.pieces && e->acc->job->per_token)
        trp_notice_once("offset counts from the start of each piece that doc-mix has made, not of "
                        "its document");
    if (dataset != e->dataset || !trp_vocab_equal(&vocab, &e->vocab))
        end_batch(e);
    trp_arena_reset(&e->vocab_arena);
    e->vocab = trp_vocab_copy(&vocab, &e->vocab_arena);
    e->dataset = dataset;
    return 0;
}

static int add_documents(trp_model_eval *e, const trp_record *docs, size_t dataset,
                         size_t *bad_index, trp_error *err)
{
    if (check_documents(e, docs, bad_index, err) < 0 ||
        (docs->docs.count && set_vocab(e, &docs->meta, dataset, err) < 0))
        return -1;
    if (trp_eval_job_needs_doc_ids(e->acc->job))
        trp_collision_check_add(&e->collisions, docs);
    for (size_t d = 0; d < docs->docs.count; d++)
        if (add_document(e, docs, d, bad_index, err) < 0)
            return -1;
    return e->masked.tokens < HELD_TOKENS ? 0 : queue_held(e, bad_index, err);
}

static int check_objective(const trp_model_spec *spec, const trp_record *batch, trp_error *err)
{
    int objective = TRP_UNSET;
    if (trp_objective_read(&batch->meta, &objective, err) < 0)
        return -1;
    if (objective == TRP_UNSET && trp_record_find(batch, "shift_labels"))
        objective = TRP_CAUSAL;
    if (objective != TRP_UNSET && (objective == TRP_MLM) != spec->masked_lm)
        return trp_fail(
            err, "the batch's objective is %s, but %s needs pack-collate --objective %s",
            trp_objective_names[objective], spec->model_type, trp_objective_names[spec->masked_lm]);
    return 0;
}

static int queue_sequences(trp_model_eval *e, const trp_record *batch, trp_error *err)
{
    const trp_model_spec *spec = &e->spec;
    int objective = spec->masked_lm ? TRP_MLM : TRP_CAUSAL;
    trp_scores scores;
    if (check_objective(spec, batch, err) < 0 ||
        trp_scores_begin(&scores, batch, objective, &e->scratch, err) < 0 ||
        trp_sequences_add_batch(&e->queue.sequences, spec, batch, &scores, &e->batch.score_count,
                                &e->scratch, err) < 0)
        return -1;
    scores.vocab_size = e->loaded->vocab_size;
    return trp_scores_check(&scores, err);
}

static int add_batch(trp_model_eval *e, const trp_record *record, size_t dataset, size_t *bad_index,
                     trp_error *err)
{
    const trp_eval_job *job = e->acc->job;
    if (trp_meta_is_true(&record->meta, "repeated"))
        return 0;
    if (job->windows.max_length != TRP_UNSET || job->windows.stride != TRP_UNSET ||
        job->windows.protocol != TRP_SLIDING)
        trp_notice_once(
            "--max-length, --stride and --protocol are for documents; batches are run as they are");
    if (trp_batch_check(record, err) < 0)
        return trp_fail_at(err, "neither a document (--field names the key of its ids; raw text "
                                "must go through tok-encode first) nor a batch");
    int64_t tokens = (int64_t)trp_tensor_count(trp_batch_tokens(record));
    trp_batch_tag *tag = &e->batch.tag;
    /* Another rank's batch is tagged too, to count its sequences. */
    if (queue_held(e, bad_index, err) < 0 || begin_batch(e, dataset, tokens, bad_index, err) < 0 ||
        (e->ours && queue_sequences(e, record, err) < 0) ||
        trp_batch_tag_read(tag, record, dataset, err) < 0 ||
        (trp_eval_job_needs_sequences(job) &&
         trp_batch_tag_sequences(tag, record, job, !e->spec.masked_lm, &e->sequences_seen,
                                 e->ours ? &e->queue.tags_arena : &e->scratch, err) < 0))
        return -1;
    for (size_t s = 0; s < tag->sequence_count; s++)
        if (check_choice(e, dataset, tag->sequences[s].fields, err) < 0)
            return -1;
    end_batch(e);
    return 0;
}

int trp_model_eval_add(trp_model_eval *e, const trp_record *record, size_t dataset,
                       size_t *bad_index, trp_error *err)
{
    trp_arena_reset(&e->scratch);
    *bad_index = 0;
    return trp_record_holds_documents(record) ? add_documents(e, record, dataset, bad_index, err)
                                              : add_batch(e, record, dataset, bad_index, err);
}

void trp_model_eval_expect(trp_model_eval *e, double share)
{
    e->queue.share_read = share;
}

int trp_model_eval_finish(trp_model_eval *e, trp_error *err)
{
    trp_choice_sums ignored;
    size_t no_index;
    e->queue.share_read = 1;
    if (trp_masked_documents_check(&e->masked, err) < 0 || queue_held(e, &no_index, err) < 0)
        return -1;
    end_batch(e);
    return trp_choices_end(&e->choices, &ignored, err) < 0 ? -1
                                                           : trp_batch_queue_run(&e->queue, err);
}
