#include "batch/queue.h"

#include "base/notice.h"
#include "batch/balance.h"
#include "batch/mask.h"

void trp_queue_init(trp_queue *queue, const trp_pack_options *options, trp_plan_callback *emit,
                    void *context)
{
    *queue = (trp_queue){.options = options,
                         .budget = trp_pack_budget(options),
                         .emit = emit,
                         .context = context,
                         .steps = {.options = options, .counts = &queue->counts}};
}

void trp_queue_resume(trp_queue *queue, trp_position position, int64_t step)
{
    trp_steps_resume(&queue->steps, position, step);
    queue->position = queue->steps.position;
    queue->batch_count = position.restart.tokens || position.restart.offset;
}

void trp_queue_allow_restart(trp_queue *queue, int64_t tokens, int64_t buffer_number)
{
    /* The generator of --rng torch cannot seek. */
    if (!queue->seekable ||
        (queue->options->objective == TRP_MLM && queue->options->rng == TRP_TORCH))
        return;
    trp_restart_point point = {.tokens = queue->cursor.tokens,
                               .offset = queue->cursor.offset + tokens,
                               .buffer = buffer_number};
    queue->position = (trp_position){
        .restart = point,
        .phase = point.offset ? queue->phase : queue->previous_phase,
        .old_end = queue->position.old_end > point.tokens ? queue->position.old_end : 0};
    size_t count = TRP_LENGTH(queue->batches, trp_queued_batch);
    *(count ? &TRP_ITEMS(queue->batches, trp_queued_batch)[count - 1].end
            : &queue->steps.position) = queue->position;
}

/* Other ranks' tokens are never read, so only a sample of the documents counts with its ids. */
static uint64_t hash_piece(const trp_queue *queue, const trp_piece *piece)
{
    int sample = trp_queue_sample_of(piece->doc_index);
    uint64_t span = (uint64_t)piece->position << 32 ^ (uint64_t)piece->length;
    return trp_splitmix(span + (sample < 0 ? 0 : queue->samples[sample]), (uint64_t)piece->doc_id);
}

void trp_queue_group(trp_queue *queue, size_t count)
{
    const trp_pack_options *o = queue->options;
    const trp_piece *pieces = TRP_ITEMS(queue->pieces, trp_piece) + queue->grouped;
    trp_queued_batch batch = {
        .first = queue->grouped, .count = count, .cost = trp_batch_cost(o, pieces, count)};
    int64_t longest = 0;
    for (size_t i = 0; i < count; i++) {
        batch.tokens += pieces[i].length;
        batch.opens_period |= queue->period_start && pieces[i].doc_index >= queue->period_start;
        batch.hash += hash_piece(queue, &pieces[i]);
        longest = TRP_MAX(longest, pieces[i].length);
    }
    size_t rows = o->layout == TRP_FIXED ? (size_t)((batch.tokens - 1) / o->max_length + 1) : count;
    if (o->objective == TRP_MLM && o->rng == TRP_TORCH)
        batch.draws = trp_mask_draws(o, rows, longest);
    queue->position.batches++;
    queue->position.hash = trp_hash_after(queue->position.hash, &batch);
    queue->position.phase = queue->phase;
    batch.end = queue->position;
    if (batch.opens_period)
        queue->period_start = 0;
    queue->grouped += count;
    queue->batch_count++;
    trp_buf_add(&queue->batches, &batch, sizeof batch);
}

void trp_queue_drop_ungrouped(trp_queue *queue)
{
    for (; trp_queue_ungrouped(queue);
         queue->pieces.size -= sizeof(trp_piece), queue->dropped = true)
        queue->dropped_at_end +=
            TRP_ITEMS(queue->pieces, trp_piece)[TRP_LENGTH(queue->pieces, trp_piece) - 1].length;
}

void trp_queue_mark_reordered(trp_queue *queue)
{
    const trp_pack_options *o = queue->options;
    queue->reordered = true;
    if (!queue->seekable && queue->batch_count / trp_pack_step_size(o) < o->skip_steps)
        trp_notice_once("resuming in the order that keeps copies of a document apart; only a run "
                        "begun with trainpipe's first release needs --allow-copies, for its order");
}

void trp_warn_of_short_batches(void)
{
    trp_notice_once("documents repeat more often than once a batch, so batches are left short to "
                    "keep copies apart; use smaller batches, or say --allow-copies");
}

/* Returns the number of batches that have left, or -1. */
static int64_t emit_steps(trp_queue *queue, bool last, trp_error *err)
{
    size_t count = TRP_LENGTH(queue->batches, trp_queued_batch), taken;
    if (!count && !last)
        return 0;
    /* What follows a batch may yet give it a later restart point, or its last label. */
    bool last_waits = !last && (queue->seekable || queue->options->label_next_row);
    trp_buf_room(&queue->pieces, 0); /* so that the list is not NULL */
    const trp_piece *pieces = TRP_ITEMS(queue->pieces, trp_piece);
    trp_waiting waiting = {.at = TRP_ITEMS(queue->batches, trp_queued_batch),
                           .count = count,
                           .pieces = pieces,
                           .pieces_end =
                               pieces + TRP_LENGTH(queue->pieces, trp_piece) + queue->dropped,
                           .complete = count - last_waits,
                           .last = last,
                           .feed_end = last && queue->seekable ? queue->cursor.tokens : 0};
    if (trp_steps_make(&queue->steps, waiting, &taken, err) < 0)
        return -1;
    trp_buf *plans = &queue->steps.plans;
    size_t own = TRP_LENGTH(*plans, trp_batch_plan);
    plans->size = 0;
    return own && queue->emit(queue->context, TRP_ITEMS(*plans, trp_batch_plan), own, err) < 0
               ? -1
               : (int64_t)taken;
}

int trp_queue_emit(trp_queue *queue, trp_error *err)
{
    int64_t taken = emit_steps(queue, false, err);
    if (taken <= 0)
        return (int)taken;
    trp_queued_batch *batches = TRP_ITEMS(queue->batches, trp_queued_batch);
    size_t done = batches[taken - 1].first + batches[taken - 1].count;
    trp_buf_shift(&queue->batches, (size_t)taken * sizeof *batches);
    for (size_t b = 0; b < TRP_LENGTH(queue->batches, trp_queued_batch); b++)
        batches[b].first -= done;
    trp_buf_shift(&queue->pieces, done * sizeof(trp_piece));
    queue->grouped -= done;
    queue->retained = 0;
    return 0;
}

int trp_queue_finish(trp_queue *queue, trp_error *err)
{
    int64_t taken = emit_steps(queue, true, err);
    if (taken < 0)
        return -1;
    for (size_t b = (size_t)taken; b < TRP_LENGTH(queue->batches, trp_queued_batch); b++)
        queue->dropped_at_end += TRP_ITEMS(queue->batches, trp_queued_batch)[b].tokens;
    queue->counts.tokens_dropped += queue->dropped_at_end;
    return 0;
}

/* Copies the pieces' tokens to the arena, end to end, and points the columns of copy at them. */
static void copy_tokens(trp_piece *pieces, size_t count, trp_columns *copy, size_t fields,
                        trp_arena *arena)
{
    size_t tokens = 0;
    for (size_t i = 0; i < count; i++)
        tokens += (size_t)pieces[i].length;
    for (size_t f = 0; f < fields; f++) {
        struct trp_column *column = &copy->columns[f];
        if (!column->data)
            continue;
        size_t size = trp_dtype_size(column->dtype);
        char *to = trp_arena_alloc(arena, tokens, size);
        column->data = to;
        for (size_t i = 0; i < count; to += (size_t)pieces[i++].length * size)
            trp_piece_read(&pieces[i], f, to, column->dtype);
    }
    for (int64_t i = 0, at = 0; i < (int64_t)count; at += pieces[i++].length) {
        pieces[i].at = at;
        pieces[i].keeps_opening = false;
        pieces[i].last = at + pieces[i].length - 1;
    }
}

/* The pieces must have the same columns. */
static void retain_pieces(trp_queue *queue, trp_piece *pieces, size_t count)
{
    const trp_columns *old = pieces[0].from;
    if (old->unread_from)
        return;
    size_t fields = TRP_KNOWN_FIELDS + queue->options->keep.count;
    trp_columns *copy =
        trp_arena_copy(&queue->store, old, sizeof *old + fields * sizeof *old->columns);
    copy->vocab = trp_vocab_copy(&old->vocab, &queue->store);
    if (!old->borrowed) {
        copy_tokens(pieces, count, copy, fields, &queue->store);
    } else if (!queue->oldest_borrowed || pieces[0].doc_index < queue->oldest_doc_index) {
        queue->oldest_borrowed = old->columns[TRP_INPUT_IDS].data;
        queue->oldest_doc_index = pieces[0].doc_index;
    }
    for (size_t i = 0; i < count; i++) {
        pieces[i].from = copy;
        if (pieces[i].fields)
            pieces[i].fields = trp_arena_text(&queue->store, pieces[i].fields);
    }
}

static void retain_list(trp_queue *queue, const trp_buf *list, size_t *retained)
{
    trp_piece *pieces = TRP_ITEMS(*list, trp_piece);
    size_t count = TRP_LENGTH(*list, trp_piece);
    for (size_t next = *retained; *retained < count; *retained = next) {
        while (next < count && pieces[next].from == pieces[*retained].from)
            next++;
        retain_pieces(queue, pieces + *retained, next - *retained);
    }
}

/* Once batches have left, the few pieces that remain move to a new store, to free the old one. */
void trp_queue_retain(trp_queue *queue)
{
    trp_arena old = {0};
    if (!queue->retained) {
        old = queue->store;
        queue->store = (trp_arena){0};
        queue->oldest_borrowed = NULL;
        queue->deferred_retained = queue->open_group_retained = 0;
    }
    retain_list(queue, &queue->pieces, &queue->retained);
    retain_list(queue, &queue->deferred, &queue->deferred_retained);
    retain_list(queue, &queue->open_group, &queue->open_group_retained);
    trp_arena_free(&old);
}

void trp_queue_free(trp_queue *queue)
{
    trp_buf_free(&queue->pieces);
    trp_buf_free(&queue->deferred);
    trp_buf_free(&queue->open_group);
    trp_buf_free(&queue->batches);
    trp_steps_free(&queue->steps);
    trp_arena_free(&queue->store);
}
