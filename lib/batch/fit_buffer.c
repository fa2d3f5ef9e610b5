#include "batch/fit_buffer.h"

#include <stdlib.h>

#include "base/random.h"
#include "batch/conflict_fit.h"
#include "batch/occupancy.h"
#include "record/identity.h"

/* How many pieces the queue holds before they move to the table, or before their batches leave. */
enum { TABLE_EVERY = 16 * TRP_TABLE_BLOCK, EMIT_PIECES = 1 << 15, EMIT_BATCHES = 1024 };

/* The items of the bin packing are pieces, and groups of them. An item has the index of its first
 * piece in the table. */
typedef struct {
    uint32_t *sizes;     /* 0 for the later pieces of a group */
    size_t most_pieces;  /* of any item */
    size_t maybe_copies; /* how many items may be copies */
} item_list;

static bool may_be_copy(const trp_piece *piece)
{
    return piece->fingerprint && !piece->original;
}

static item_list list_items(const trp_piece_table *table, const trp_pack_options *o,
                            trp_arena *arena)
{
    item_list list = {.sizes = trp_arena_zeroed(arena, table->count, sizeof *list.sizes)};
    trp_piece piece;
    for (size_t i = 0, item = 0, end = 0; i < table->count; i++) {
        trp_piece_table_get(table, i, &piece);
        if (i == end) {
            item = i;
            end += trp_piece_group_size(&piece);
            list.most_pieces = TRP_MAX(list.most_pieces, trp_piece_group_size(&piece));
            list.maybe_copies += may_be_copy(&piece);
        }
        uint32_t padded = (uint32_t)trp_round_up(piece.length, o->pad_sequences_to);
        uint32_t *size = &list.sizes[item];
        *size = o->layout == TRP_THD ? *size + padded : TRP_MAX(*size, padded);
    }
    return list;
}

/* For each item, the index of its next copy, or 0. NULL if no item has a copy. */
static uint32_t *link_copies(const trp_piece_table *table, const item_list *list, trp_arena *arena)
{
    if (list->maybe_copies < 2)
        return NULL;
    /* A hash table by fingerprint, with linear probing. A slot holds the index of the copy that was
     * seen last, and in the bits that this leaves, some more of its fingerprint. 0 is empty: item 0
     * is the last to be seen. */
    size_t capacity = 2 * list->maybe_copies;
    uint32_t *slots = trp_alloc(capacity, sizeof *slots), *next_copy = NULL;
    uint32_t index_bits = UINT32_MAX >> __builtin_clz((uint32_t)table->count);
    trp_piece piece, other;
    for (size_t i = table->count; i-- > 0;) {
        trp_piece_table_get(table, i, &piece);
        if (!list->sizes[i] || !may_be_copy(&piece))
            continue;
        uint32_t tag = (uint32_t)piece.fingerprint & ~index_bits;
        size_t at = (size_t)((__uint128_t)piece.fingerprint * capacity >> 64);
        for (; slots[at]; at = at + 1 < capacity ? at + 1 : 0) {
            if ((slots[at] & ~index_bits) != tag)
                continue;
            trp_piece_table_get(table, slots[at] & index_bits, &other);
            if (other.fingerprint == piece.fingerprint)
                break;
        }
        if (slots[at] && !next_copy)
            next_copy = trp_arena_zeroed(arena, table->count, sizeof *next_copy);
        if (slots[at])
            next_copy[i] = slots[at] & index_bits;
        slots[at] = tag | (uint32_t)i;
    }
    free(slots);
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

static trp_fit_result fit_items(const trp_fit_buffer *buffer, trp_queue *queue, trp_arena *arena)
{
    size_t count = buffer->table.count;
    item_list list = list_items(&buffer->table, queue->options, arena);
    trp_fit_limits limits = limits_for(queue, (int64_t)list.most_pieces);
    /* An item with fewer rows may be wider than the capacity, and then has a bin to itself. */
    for (size_t i = 0; i < count; i++)
        list.sizes[i] = TRP_MIN(list.sizes[i], (uint32_t)limits.capacity);
    uint32_t *next_copy = link_copies(&buffer->table, &list, arena);
    if (!next_copy && !buffer->carried)
        return (trp_fit_result){.bins = trp_best_fit(list.sizes, count, limits, arena),
                                .trailing = 1};
    trp_queue_mark_reordered(queue);
    if (!next_copy)
        next_copy = trp_arena_zeroed(arena, count, sizeof *next_copy);
    return trp_conflict_fit(list.sizes, count, next_copy, buffer->carried, limits, arena);
}

/* Appends the pieces of a bin to the list. */
static void unpack_bin(const trp_piece_table *table, const trp_fit_bins *bins, size_t bin,
                       trp_buf *pieces)
{
    for (uint32_t item = TRP_ITEMS(bins->first, uint32_t)[bin]; item != TRP_NO_ITEM;
         item = bins->next[item])
        for (size_t i = 0, span = 1; i < span; i++) {
            trp_piece *piece = trp_buf_push(pieces, sizeof *piece);
            trp_piece_table_get(table, item + i, piece);
            span = TRP_MAX(span, trp_piece_group_size(piece));
        }
}

static bool has_room(const trp_piece_table *table, const trp_queue *queue, const trp_fit_bins *bins,
                     size_t bin)
{
    trp_buf pieces = {0};
    trp_occupancy batch = {0};
    unpack_bin(table, bins, bin, &pieces);
    for (size_t i = 0; i < TRP_LENGTH(pieces, trp_piece); i++)
        trp_occupancy_add(&batch, queue->options, TRP_ITEMS(pieces, trp_piece)[i].length);
    trp_buf_free(&pieces);
    return trp_occupancy_room(&batch, queue->options, queue->budget);
}

/* Counts the leftover bins: the last bins, if they have room that no piece was left to fill. */
static size_t count_leftovers(const trp_piece_table *table, const trp_queue *queue,
                              const trp_fit_result *fit)
{
    size_t bins = TRP_LENGTH(fit->bins.first, uint32_t), short_bins = 0;
    while (short_bins < fit->trailing && short_bins <= TRP_MAX_LEFTOVER_BATCHES &&
           has_room(table, queue, &fit->bins, bins - 1 - short_bins))
        short_bins++;
    size_t limit = short_bins == bins && !trp_queue_batches(queue) ? 1 : TRP_MAX_LEFTOVER_BATCHES;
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

/* Moves the first count of the queue's ungrouped pieces to the table. */
static void move_to_table(trp_fit_buffer *buffer, trp_queue *queue, size_t count)
{
    trp_piece_table_add(&buffer->table, TRP_ITEMS(queue->pieces, trp_piece) + queue->grouped,
                        count);
    trp_queue_lend(queue, count);
}

/* Makes batches of the first kept bins, and leaves the pieces of the others ungrouped. Batches
 * leave as they are made, so that few pieces are at their full size. */
static int make_batches(const trp_piece_table *table, trp_queue *queue, const trp_fit_bins *bins,
                        size_t kept, trp_error *err)
{
    for (size_t bin = 0, pieces = 0; bin < kept;) {
        unpack_bin(table, bins, bin++, &queue->pieces);
        pieces += trp_queue_ungrouped(queue);
        trp_queue_group(queue, trp_queue_ungrouped(queue));
        if (bin < kept && bin % EMIT_BATCHES && pieces < EMIT_PIECES)
            continue;
        pieces = 0;
        if (trp_queue_emit(queue, err) < 0)
            return -1;
    }
    for (size_t bin = kept; bin < TRP_LENGTH(bins->first, uint32_t); bin++)
        unpack_bin(table, bins, bin, &queue->pieces);
    return 0;
}

/* Packs the pieces into batches, in random order. Batches with carried pieces stay first, since
 * carried pieces may end an epoch. */
static int pack_buffer(trp_fit_buffer *buffer, trp_queue *queue, leftover_policy policy,
                       trp_error *err)
{
    if (!trp_queue_has_unbatched(queue))
        return 0;
    move_to_table(buffer, queue, trp_queue_ungrouped(queue));
    if (buffer->table.count >= TRP_NO_ITEM)
        return trp_fail(err, "best-fit takes fewer than 2^32 sequences at a time; lower "
                             "--buffer-tokens");
    trp_arena scratch = {0};
    trp_fit_result fit = fit_items(buffer, queue, &scratch);
    size_t bins = TRP_LENGTH(fit.bins.first, uint32_t);
    size_t kept = bins - count_leftovers(&buffer->table, queue, &fit);
    if (policy == EMIT || (policy == HOLD_BACK_IF_REPEATED && (!queue->reordered || !kept)))
        kept = bins;
    uint64_t seed = trp_splitmix((uint64_t)queue->options->seed, TRP_SEED_BEST_FIT);
    trp_shuffle(TRP_ITEMS(fit.bins.first, uint32_t) + fit.leading,
                kept - TRP_MIN(kept, fit.leading), sizeof(uint32_t),
                trp_splitmix(seed, (uint64_t)buffer->number++));
    int rc = make_batches(&buffer->table, queue, &fit.bins, kept, err);
    trp_queue_end_loan(queue);
    buffer->carried = trp_queue_ungrouped(queue);
    buffer->tokens = 0;
    trp_piece_table_free(&buffer->table);
    trp_buf_free(&fit.bins.first);
    trp_arena_free(&scratch);
    return rc;
}

int trp_fit_buffer_add(trp_fit_buffer *buffer, trp_queue *queue, const trp_piece *piece,
                       trp_error *err)
{
    int64_t tokens = 0;
    for (size_t i = 0; i < trp_piece_group_size(piece); i++)
        tokens += piece[i].length;
    if (buffer->tokens && buffer->tokens + tokens > queue->options->buffer_tokens &&
        pack_buffer(buffer, queue, queue->seekable ? EMIT : HOLD_BACK_IF_REPEATED, err) < 0)
        return -1;
    if (!trp_queue_has_unbatched(queue))
        trp_queue_allow_restart(queue, 0, buffer->number);
    buffer->tokens += tokens;
    for (size_t i = 0; i < trp_piece_group_size(piece); i++)
        trp_queue_push(queue, &piece[i]);
    size_t ungrouped = trp_queue_ungrouped(queue);
    if (ungrouped >= TABLE_EVERY) {
        trp_queue_retain(queue);
        move_to_table(buffer, queue, ungrouped - ungrouped % TRP_TABLE_BLOCK);
    }
    return 0;
}

int trp_fit_buffer_flush(trp_fit_buffer *buffer, trp_queue *queue, bool drop_short, trp_error *err)
{
    int rc = pack_buffer(buffer, queue, drop_short ? HOLD_BACK : EMIT, err);
    trp_queue_drop_ungrouped(queue);
    buffer->carried = 0;
    buffer->tokens = 0;
    return rc;
}

int trp_fit_buffer_end_epoch(trp_fit_buffer *buffer, trp_queue *queue, trp_error *err)
{
    trp_queue_mark_reordered(queue);
    if (pack_buffer(buffer, queue, HOLD_BACK, err) < 0)
        return -1;
    /* A whole document that was known to be no copy has no fingerprint yet, but needs one now. */
    for (size_t i = 0; i < buffer->carried; i++) {
        trp_piece *piece = TRP_ITEMS(queue->pieces, trp_piece) + queue->grouped + i;
        const struct trp_column *column = &piece->from->columns[TRP_INPUT_IDS];
        trp_tensor ids = {.dtype = column->dtype, .shape = {piece->last + 1}, .data = column->data};
        if (piece->original && !piece->fingerprint)
            piece->fingerprint = trp_fingerprint(piece->doc_id, &ids, piece->at, piece->length);
        piece->original = false;
    }
    return 0;
}

void trp_fit_buffer_free(trp_fit_buffer *buffer)
{
    trp_piece_table_free(&buffer->table);
}
