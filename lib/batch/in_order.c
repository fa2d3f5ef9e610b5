#include "batch/in_order.h"

enum { EMIT_EVERY = 1024 };       /* batches: one long document may make millions */
enum { MAX_DEFERRED_COPIES = 4 }; /* of one piece; this bounds time and memory */

static void close_batch(trp_in_order *grouper, trp_queue *queue)
{
    if (trp_queue_ungrouped(queue))
        trp_queue_group(queue, trp_queue_ungrouped(queue));
    grouper->open = (trp_occupancy){0};
    trp_hash_map_clear(&grouper->held_from);
    trp_hash_map_clear(&grouper->deferred_copies);
    grouper->retry_deferred = queue->deferred.size > 0;
}

/* Returns the position in the document up to which the piece may join the open batch: the end of
 * the piece, or the first token that a copy has put in the batch. Marks earlier tokens held. Two
 * crops of a document lie anywhere in it, so one crop holds the whole document. */
static int64_t claim_tokens(trp_in_order *grouper, const trp_pack_options *o,
                            const trp_piece *piece)
{
    int64_t end = piece->position + piece->length;
    if (!piece->fingerprint)
        return end;
    uint64_t *held_from = trp_hash_map_at(&grouper->held_from, piece->fingerprint);
    if (*held_from && !piece->original)
        end = (int64_t)*held_from - 1;
    if (piece->position < end)
        *held_from =
            o->overlong == TRP_CROP && piece->truncated ? 1 : (uint64_t)piece->position + 1;
    return end;
}

/* Like place, for the pieces of a group, which are never cut. Its first stands for its copies. */
static bool place_group(trp_in_order *grouper, trp_queue *queue, trp_piece *pieces)
{
    const trp_pack_options *o = queue->options;
    bool fits = trp_occupancy_fits(grouper->open, o, queue->budget, pieces, pieces->group_pieces);
    if (fits && claim_tokens(grouper, o, pieces) <= pieces->position)
        return false;
    for (size_t i = 0; fits && i < pieces->group_pieces; pieces[i++].length = 0) {
        trp_queue_push(queue, &pieces[i]);
        trp_occupancy_add(&grouper->open, o, pieces[i].length);
    }
    if (!fits || !trp_occupancy_room(&grouper->open, o, queue->budget))
        close_batch(grouper, queue);
    return true;
}

/* Moves tokens from the piece to the open batch, until the piece is empty or the batch closes.
 * Returns false on reaching tokens that the batch holds already, which stay in the piece. */
static inline bool place(trp_in_order *grouper, trp_queue *queue, trp_piece *piece)
{
    if (piece->group_pieces)
        return place_group(grouper, queue, piece);
    const trp_pack_options *o = queue->options;
    int64_t room = trp_occupancy_room(&grouper->open, o, queue->budget);
    if (piece->length > room && o->strategy != TRP_FILL && o->layout != TRP_FIXED)
        room = 0;
    for (int64_t end = claim_tokens(grouper, o, piece); room && piece->length;) {
        int64_t length = TRP_MIN(room, end - piece->position);
        if (length <= 0)
            return false;
        if (length < piece->length) {
            trp_piece head = trp_piece_split(piece, (int32_t)length);
            trp_queue_push(queue, &head);
            grouper->cuts++;
            grouper->labelled_cuts += piece->has_prompt;
        } else {
            trp_queue_push(queue, piece);
            piece->length = 0;
        }
        trp_occupancy_add(&grouper->open, o, length);
        room = trp_occupancy_room(&grouper->open, o, queue->budget);
    }
    if (!room)
        close_batch(grouper, queue);
    return true;
}

/* Offers the deferred pieces to the open batch, from the first again whenever a batch closes. */
static void place_deferred(trp_in_order *grouper, trp_queue *queue)
{
    trp_piece *pieces = TRP_ITEMS(queue->deferred, trp_piece);
    while (grouper->retry_deferred) {
        grouper->retry_deferred = false;
        size_t left = 0;
        for (size_t i = 0; i < TRP_LENGTH(queue->deferred, trp_piece); i++) {
            bool follows = pieces[i].in_group && !pieces[i].group_pieces;
            if (!grouper->retry_deferred && !follows && !place(grouper, queue, &pieces[i]))
                ++*trp_hash_map_at(&grouper->deferred_copies, pieces[i].fingerprint);
            if (pieces[i].length)
                pieces[left++] = pieces[i];
        }
        queue->deferred.size = left * sizeof *pieces;
        queue->deferred_retained = 0;
    }
}

/* Moves the piece to the deferred ones, or closes the open batch if too many of its copies wait. */
static void defer(trp_in_order *grouper, trp_queue *queue, trp_piece *piece)
{
    trp_queue_mark_reordered(queue);
    if (++*trp_hash_map_at(&grouper->deferred_copies, piece->fingerprint) > MAX_DEFERRED_COPIES) {
        trp_warn_of_short_batches();
        close_batch(grouper, queue);
        return;
    }
    trp_buf_add(&queue->deferred, piece, trp_piece_group_size(piece) * sizeof *piece);
    piece->length = 0;
}

int trp_in_order_add(trp_in_order *grouper, trp_queue *queue, trp_piece *piece, trp_error *err)
{
    for (int32_t length = piece->length; piece->length;) {
        if (grouper->retry_deferred)
            place_deferred(grouper, queue);
        if (!grouper->open.pieces && !queue->deferred.size)
            trp_queue_allow_restart(queue, length - piece->length, 0);
        if (!place(grouper, queue, piece))
            defer(grouper, queue, piece);
        if (!grouper->open.pieces && trp_queue_batches(queue) % EMIT_EVERY == 0 &&
            trp_queue_emit(queue, err) < 0)
            return -1;
    }
    return 0;
}

void trp_in_order_flush(trp_in_order *grouper, trp_queue *queue, bool drop_short)
{
    const trp_pack_options *o = queue->options;
    for (int short_batches = 1; place_deferred(grouper, queue), grouper->open.pieces;
         short_batches++) {
        bool tiny_corpus = queue->deferred.size && !trp_queue_batches(queue);
        bool has_all_rows =
            o->layout == TRP_FIXED && queue->budget - grouper->open.tokens < o->max_length;
        if (drop_short && !has_all_rows && !tiny_corpus)
            trp_queue_drop_ungrouped(queue);
        else if (tiny_corpus || short_batches > TRP_MAX_LEFTOVER_BATCHES)
            trp_warn_of_short_batches();
        close_batch(grouper, queue);
    }
}

void trp_in_order_free(trp_in_order *grouper)
{
    trp_hash_map_free(&grouper->held_from);
    trp_hash_map_free(&grouper->deferred_copies);
}
