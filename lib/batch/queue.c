#include "batch/queue.h"

#include "base/notice.h"
#include "batch/balance.h"
#include "batch/mask.h"
#include "batch/piece_copy.h"

enum { MAX_HELD_BYTES = 16 << 20 }; /* by the batches that wait for their step */

void trp_queue_init(trp_queue *queue, const trp_pack_options *options, trp_plan_receiver receiver)
{
    *queue = (trp_queue){.options = options,
                         .budget = trp_pack_budget(options),
                         .receiver = receiver,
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

void trp_queue_lend(trp_queue *queue, size_t count)
{
    if (count) {
        trp_piece *first = TRP_ITEMS(queue->pieces, trp_piece) + queue->grouped;
        memmove(first, first + count, (trp_queue_ungrouped(queue) - count) * sizeof *first);
    }
    queue->pieces.size -= count * sizeof(trp_piece);
    queue->retained -= TRP_MIN(count, queue->retained - TRP_MIN(queue->retained, queue->grouped));
    queue->lent = true;
}

void trp_queue_end_loan(trp_queue *queue)
{
    queue->lent = false;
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
    return own && queue->receiver.emit(queue->receiver.context, TRP_ITEMS(*plans, trp_batch_plan),
                                       own, err) < 0
               ? -1
               : (int64_t)taken;
}

static size_t column_count(const trp_queue *queue)
{
    return TRP_KNOWN_FIELDS + queue->options->keep.count;
}

/* Forgets the pieces of the batches before this one. */
static void forget_pieces(trp_queue *queue, size_t batch)
{
    trp_queued_batch *batches = TRP_ITEMS(queue->batches, trp_queued_batch);
    size_t count = TRP_LENGTH(queue->batches, trp_queued_batch);
    size_t done = batch < count ? batches[batch].first : queue->grouped;
    for (size_t b = queue->evicted; b < count; b++)
        batches[b].first -= TRP_MIN(batches[b].first, done);
    trp_buf_shift(&queue->pieces, done * sizeof(trp_piece));
    queue->grouped -= done;
    queue->retained = 0;
    queue->held_bytes = 0;
}

/* About the memory that the pieces and their tokens take. */
static int64_t memory_of(const trp_queue *queue, const trp_piece *pieces, size_t count)
{
    size_t bytes = count * sizeof *pieces, per_token = 0;
    for (size_t i = 0; i < count; i++) {
        const trp_columns *from = pieces[i].from;
        if (from->unread_from)
            continue;
        if (!i || from != pieces[i - 1].from) {
            per_token = 0;
            for (size_t f = 0; f < column_count(queue); f++)
                per_token += from->columns[f].data ? trp_dtype_size(from->columns[f].dtype) : 0;
        }
        bytes += (size_t)pieces[i].length * per_token;
        bytes += pieces[i].fields ? strlen(pieces[i].fields) : 0;
    }
    return (int64_t)bytes;
}

static bool holds_too_much(trp_queue *queue)
{
    const trp_pack_options *o = queue->options;
    const trp_queued_batch *batches = TRP_ITEMS(queue->batches, trp_queued_batch);
    for (; queue->measured < TRP_LENGTH(queue->batches, trp_queued_batch); queue->measured++) {
        const trp_queued_batch *batch = &batches[queue->measured];
        queue->held_bytes +=
            memory_of(queue, TRP_ITEMS(queue->pieces, trp_piece) + batch->first, batch->count);
    }
    /* The ids in the buffer of --balance steps are memory that the user has asked for. */
    int64_t buffered = o->balance == TRP_BALANCE_STEPS ? o->buffer_tokens : 0;
    return (queue->held_bytes - MAX_HELD_BYTES) / (int64_t)sizeof(int32_t) > buffered;
}

/* The batch must not be the last, so that the piece after it is known. */
static bool spill(trp_queue *queue, trp_queued_batch *batch, trp_buf *bytes, trp_arena *scratch)
{
    size_t count = batch->count + queue->options->label_next_row;
    trp_arena_reset(scratch);
    trp_piece *pieces = trp_arena_copy(scratch, TRP_ITEMS(queue->pieces, trp_piece) + batch->first,
                                       count * sizeof *pieces);
    if (count > batch->count && pieces[batch->count].length > 1)
        pieces[batch->count] = trp_piece_split(&pieces[batch->count], 1);
    bytes->size = 0;
    trp_pieces_save(pieces, count, column_count(queue), bytes, scratch);
    if (!queue->receiver.spill(queue->receiver.context, bytes, queue->spill_end))
        return false;
    batch->spilled = (trp_spill_range){queue->spill_end, bytes->size};
    queue->spill_end += bytes->size;
    return true;
}

/* Frees all waiting batches but the last, after spilling those that this rank may need. */
static void evict(trp_queue *queue)
{
    trp_queued_batch *batches = TRP_ITEMS(queue->batches, trp_queued_batch);
    size_t count = TRP_LENGTH(queue->batches, trp_queued_batch), b = queue->evicted;
    trp_buf bytes = {0};
    trp_arena scratch = {0};
    for (; b + 1 < count; b++)
        if (trp_steps_may_need(&queue->steps, b, count) &&
            !spill(queue, &batches[b], &bytes, &scratch)) {
            queue->receiver.spill = NULL;
            break;
        }
    if (b > queue->evicted) {
        forget_pieces(queue, b);
        queue->evicted = queue->measured = b;
    }
    trp_buf_free(&bytes);
    trp_arena_free(&scratch);
}

int trp_queue_emit(trp_queue *queue, trp_error *err)
{
    int64_t taken = emit_steps(queue, false, err);
    if (taken < 0)
        return -1;
    if (taken) {
        forget_pieces(queue, (size_t)taken);
        trp_buf_shift(&queue->batches, (size_t)taken * sizeof(trp_queued_batch));
        queue->evicted = queue->measured = queue->evicted - TRP_MIN(queue->evicted, (size_t)taken);
        if (!queue->evicted)
            queue->spill_end = 0;
    }
    if (queue->receiver.spill && holds_too_much(queue))
        evict(queue);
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

static void retain_list(trp_queue *queue, const trp_buf *list, size_t *retained)
{
    size_t count = TRP_LENGTH(*list, trp_piece);
    if (*retained >= count)
        return;
    trp_piece *pieces = TRP_ITEMS(*list, trp_piece);
    for (const trp_piece *piece = pieces + *retained; piece < pieces + count; piece++)
        if (piece->from->borrowed &&
            (!queue->oldest_borrowed || piece->doc_index < queue->oldest_doc_index)) {
            queue->oldest_borrowed = piece->from->columns[TRP_INPUT_IDS].data;
            queue->oldest_doc_index = piece->doc_index;
        }
    trp_pieces_retain(pieces + *retained, count - *retained, column_count(queue), &queue->store);
    *retained = count;
}

/* Once batches have left, the few pieces that remain move to a new store, to free the old one. */
void trp_queue_retain(trp_queue *queue)
{
    trp_arena old = {0};
    if (!queue->retained && !queue->lent) {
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
