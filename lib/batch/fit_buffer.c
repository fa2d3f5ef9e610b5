#include "batch/fit_buffer.h"

#include "base/random.h"
#include "batch/conflict_fit.h"
#include "batch/occupancy.h"
#include "record/identity.h"

/* The items of the bin packing: pieces, and groups of them. */
typedef struct {
    const trp_piece *pieces;
    size_t *first; /* the first piece of each item, and then the count of pieces */
    size_t count, carried;
    size_t most_pieces; /* of any item */
} item_list;

static item_list list_items(const trp_piece *pieces, size_t count, size_t carried, trp_arena *arena)
{
    item_list list = {.pieces = pieces, .first = trp_arena_alloc(arena, count + 1, sizeof(size_t))};
    for (size_t i = 0; i < count; i += trp_piece_span(&pieces[i])) {
        list.first[list.count++] = i;
        list.carried += i < carried;
        list.most_pieces = TRP_MAX(list.most_pieces, trp_piece_span(&pieces[i]));
    }
    list.first[list.count] = count;
    return list;
}

/* For each item, the index of its next copy, or 0. NULL if no item has a copy. */
static size_t *link_copies(trp_fit_buffer *buffer, const item_list *list)
{
    size_t *next_copy = NULL;
    for (size_t i = list->count; i-- > 0;) {
        const trp_piece *piece = &list->pieces[list->first[i]];
        if (!piece->fingerprint || piece->original)
            continue;
        uint64_t *next = trp_hash_map_at(&buffer->copies, piece->fingerprint);
        if (*next && !next_copy)
            next_copy = trp_arena_zeroed(&buffer->scratch, list->count, sizeof *next_copy);
        if (*next)
            next_copy[i] = *next;
        *next = i;
    }
    trp_hash_map_clear(&buffer->copies);
    return next_copy;
}

/* Where rows count, every item counts as many as the largest group has. */
static trp_fit_limits limits_for(const trp_queue *queue, int64_t rows_each)
{
    const trp_pack_options *o = queue->options;
    trp_fit_limits limits = {.capacity = queue->budget,
                             .max_items = trp_pack_max_rows(o) / rows_each};
    if (o->layout != TRP_THD) {
        limits.row_multiple = trp_pack_multiple(o);
        limits.capacity = queue->budget / rows_each / limits.row_multiple * limits.row_multiple;
    }
    return limits;
}

static trp_fit_result fit_items(trp_fit_buffer *buffer, trp_queue *queue, const item_list *list,
                                trp_fit_item *items, size_t *bin_of)
{
    trp_fit_limits limits = limits_for(queue, (int64_t)list->most_pieces);
    for (size_t i = 0; i < list->count; i++) {
        int64_t size = 0;
        for (size_t p = list->first[i]; p < list->first[i + 1]; p++) {
            int64_t padded = trp_round_up(list->pieces[p].length, queue->options->pad_sequences_to);
            size = limits.row_multiple ? TRP_MAX(size, padded) : size + padded;
        }
        /* An item with fewer rows may be wider than the capacity, and then has a bin to itself. */
        items[i] = (trp_fit_item){TRP_MIN(size, limits.capacity), i};
    }
    size_t *next_copy = link_copies(buffer, list);
    if (!next_copy && !list->carried)
        return (trp_fit_result){
            .bins = trp_best_fit(items, list->count, limits, bin_of, &buffer->scratch),
            .trailing = 1};
    trp_queue_mark_reordered(queue);
    if (!next_copy)
        next_copy = trp_arena_zeroed(&buffer->scratch, list->count, sizeof *next_copy);
    return trp_conflict_fit(items, list->count, next_copy, list->carried, limits, bin_of,
                            &buffer->scratch);
}

/* Counts the leftover bins: the last bins, if they have room that no piece was left to fill. */
static size_t count_leftovers(const trp_queue *queue, trp_fit_result fit, const item_list *list,
                              const trp_fit_item *items, const size_t *bin_of)
{
    size_t short_bins = 0;
    for (; short_bins < fit.trailing && short_bins <= TRP_MAX_LEFTOVER_BATCHES; short_bins++) {
        trp_occupancy batch = {0};
        for (size_t i = 0; i < list->count; i++)
            for (size_t p = list->first[items[i].index];
                 bin_of[i] == fit.bins - 1 - short_bins && p < list->first[items[i].index + 1]; p++)
                trp_occupancy_add(&batch, queue->options, list->pieces[p].length);
        if (!trp_occupancy_room(&batch, queue->options, queue->budget))
            break;
    }
    size_t limit =
        short_bins == fit.bins && !trp_queue_batches(queue) ? 1 : TRP_MAX_LEFTOVER_BATCHES;
    if (short_bins > limit)
        trp_warn_of_short_batches();
    return TRP_MIN(short_bins, limit);
}

/* What becomes of leftover bins. The pieces of a bin that is held back stay ungrouped. */
typedef enum {
    EMIT,
    HOLD_BACK,
    HOLD_BACK_IF_REPEATED, /* only once documents have repeated, and only beside other batches */
} leftover_policy;

/* Reorders the pieces of the buffer by batch, and the batches at random. Batches with carried
 * pieces stay first, since carried pieces may end an epoch. */
static void pack_buffer(trp_fit_buffer *buffer, trp_queue *queue, leftover_policy policy)
{
    const trp_pack_options *o = queue->options;
    trp_arena *scratch = &buffer->scratch;
    size_t count = trp_queue_ungrouped(queue);
    if (!count)
        return;
    trp_piece *pieces = TRP_ITEMS(queue->pieces, trp_piece) + queue->grouped;
    const trp_piece *old = trp_arena_copy(scratch, pieces, count * sizeof *pieces);
    trp_fit_item *items = trp_arena_alloc(scratch, count, sizeof *items);
    size_t *bin_of = trp_arena_alloc(scratch, count, sizeof *bin_of);
    item_list list = list_items(old, count, buffer->carried, scratch);
    trp_fit_result fit = fit_items(buffer, queue, &list, items, bin_of);
    size_t kept = fit.bins - count_leftovers(queue, fit, &list, items, bin_of);
    if (policy == EMIT || (policy == HOLD_BACK_IF_REPEATED && (!queue->reordered || !kept)))
        kept = fit.bins;

    size_t *members = trp_arena_zeroed(scratch, fit.bins, sizeof *members);
    size_t *order = trp_arena_alloc(scratch, fit.bins, sizeof *order);
    size_t *next = trp_arena_alloc(scratch, fit.bins, sizeof *next);
    for (size_t i = 0; i < list.count; i++)
        members[bin_of[i]] += list.first[items[i].index + 1] - list.first[items[i].index];
    for (size_t b = 0; b < fit.bins; b++)
        order[b] = b;
    trp_shuffle(order + fit.leading, kept - TRP_MIN(kept, fit.leading), sizeof *order,
                trp_splitmix(trp_splitmix((uint64_t)o->seed, TRP_SEED_BEST_FIT),
                             (uint64_t)buffer->number++));
    for (size_t b = 0, at = 0; b < fit.bins; at += members[order[b++]])
        next[order[b]] = at;
    for (size_t i = 0; i < list.count; i++)
        for (size_t p = list.first[items[i].index]; p < list.first[items[i].index + 1]; p++)
            pieces[next[bin_of[i]]++] = old[p];
    /* In the buffer, retained pieces are now mixed with the others. */
    queue->retained = TRP_MIN(queue->retained, queue->grouped);
    for (size_t b = 0; b < kept; b++)
        trp_queue_group(queue, members[order[b]]);
    buffer->carried = trp_queue_ungrouped(queue);
    buffer->tokens = 0;
    trp_arena_free(scratch);
}

int trp_fit_buffer_add(trp_fit_buffer *buffer, trp_queue *queue, const trp_piece *piece,
                       trp_error *err)
{
    int64_t tokens = 0;
    for (size_t i = 0; i < trp_piece_span(piece); i++)
        tokens += piece[i].length;
    if (buffer->tokens && buffer->tokens + tokens > queue->options->buffer_tokens) {
        pack_buffer(buffer, queue, queue->seekable ? EMIT : HOLD_BACK_IF_REPEATED);
        if (trp_queue_emit(queue, err) < 0)
            return -1;
    }
    if (!trp_queue_ungrouped(queue))
        trp_queue_allow_restart(queue, 0, buffer->number);
    buffer->tokens += tokens;
    for (size_t i = 0; i < trp_piece_span(piece); i++)
        trp_queue_push(queue, &piece[i]);
    return 0;
}

void trp_fit_buffer_flush(trp_fit_buffer *buffer, trp_queue *queue, bool drop_short)
{
    pack_buffer(buffer, queue, drop_short ? HOLD_BACK : EMIT);
    trp_queue_drop_ungrouped(queue);
    buffer->carried = 0;
    buffer->tokens = 0;
}

void trp_fit_buffer_end_epoch(trp_fit_buffer *buffer, trp_queue *queue)
{
    trp_queue_mark_reordered(queue);
    pack_buffer(buffer, queue, HOLD_BACK);
    /* A whole document that was known to be no copy has no fingerprint yet, but needs one now. */
    for (size_t i = 0; i < buffer->carried; i++) {
        trp_piece *piece = TRP_ITEMS(queue->pieces, trp_piece) + queue->grouped + i;
        const struct trp_column *column = &piece->from->columns[TRP_INPUT_IDS];
        trp_tensor ids = {.dtype = column->dtype, .shape = {piece->last + 1}, .data = column->data};
        if (piece->original && !piece->fingerprint)
            piece->fingerprint = trp_fingerprint(piece->doc_id, &ids, piece->at, piece->length);
        piece->original = false;
    }
}

void trp_fit_buffer_free(trp_fit_buffer *buffer)
{
    trp_hash_map_free(&buffer->copies);
}
