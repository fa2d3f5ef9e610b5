#include "batch/splitter.h"

#include <inttypes.h>

#include "base/notice.h"
#include "base/random.h"

/* Takes a piece, or all those of the group that it begins. */
static int place(trp_splitter *s, trp_piece *piece, trp_error *err)
{
    return s->queue->options->strategy == TRP_BEST_FIT
               ? trp_fit_buffer_add(&s->fit_buffer, s->queue, piece, err)
               : trp_in_order_add(&s->in_order, s->queue, piece, err);
}

/* Uses the piece up. */
static int add_piece(trp_splitter *s, trp_piece *piece, trp_error *err)
{
    trp_queue *queue = s->queue;
    if (piece->in_group) {
        trp_buf_add(&queue->open_group, piece, sizeof *piece);
        return 0;
    }
    if (s->packed_before) {
        int32_t packed = (int32_t)TRP_MIN(s->packed_before, piece->length);
        s->packed_before -= packed;
        queue->cursor.offset += packed;
        queue->counts.tokens_skipped += packed;
        trp_piece_split(piece, packed);
    }
    int32_t length = piece->length;
    int rc = length ? place(s, piece, err) : 0;
    queue->cursor.offset += length;
    return rc;
}

/* Moves the cursor past a document or a group. */
static void advance(trp_splitter *s, int64_t tokens)
{
    trp_queue *queue = s->queue;
    queue->cursor = (trp_restart_point){.tokens = queue->cursor.tokens + tokens};
    queue->previous_phase = queue->phase;
}

int trp_splitter_end_group(trp_splitter *s, trp_error *err)
{
    trp_queue *queue = s->queue;
    if (!s->group.open)
        return 0;
    trp_piece *pieces = TRP_ITEMS(queue->open_group, trp_piece);
    size_t count = TRP_LENGTH(queue->open_group, trp_piece);
    int rc = 0;
    if (!s->group.dropped) {
        pieces->group_pieces = (uint16_t)count;
        rc = place(s, pieces, err);
    } else {
        s->dropped_groups++;
        s->dropped_group_tokens += s->group.tokens;
        for (size_t i = 0; i < count; i++)
            queue->counts.tokens_dropped += pieces[i].length;
    }
    advance(s, s->group.tokens);
    queue->open_group.size = queue->open_group_retained = 0;
    s->group = (struct trp_open_group){0};
    return rc;
}

/* Counts the pieces of the open group from first on. Returns -2 if it cannot be one batch. */
static int check_group(trp_splitter *s, size_t first, trp_error *err)
{
    const trp_pack_options *o = s->queue->options;
    const trp_queue *queue = s->queue;
    struct trp_open_group *group = &s->group;
    const trp_piece *pieces = TRP_ITEMS(queue->open_group, trp_piece);
    for (size_t i = first; !group->dropped && i < TRP_LENGTH(queue->open_group, trp_piece); i++) {
        bool fits =
            i < UINT16_MAX && trp_occupancy_fits(group->size, o, queue->budget, &pieces[i], 1);
        trp_occupancy_add(&group->size, o, pieces[i].length);
        group->dropped = !fits;
        if (!fits && o->overlong != TRP_DROP) {
            trp_error_set(err, TRP_BAD_DATA, "%s",
                          i == UINT16_MAX
                              ? "its group is over the limit of 65535 sequences"
                              : "its group does not fit in one batch, and is never parted; raise "
                                "--max-tokens or --batch-size, or say --overlong drop");
            return -2;
        }
    }
    return 0;
}

int trp_splitter_flush(trp_splitter *s, bool drop_short, trp_error *err)
{
    if (s->queue->options->strategy == TRP_BEST_FIT)
        return trp_fit_buffer_flush(&s->fit_buffer, s->queue, drop_short, err);
    trp_in_order_flush(&s->in_order, s->queue, drop_short);
    return 0;
}

static int overlong_policy(const trp_pack_options *o, const trp_piece *piece)
{
    if (o->overlong != TRP_UNSET)
        return o->overlong;
    return piece->has_prompt || piece->in_group ? TRP_REFUSE : TRP_SPLIT;
}

static int64_t crop_start(const trp_pack_options *o, const trp_piece *piece, int64_t excess)
{
    return (int64_t)trp_splitmix_below(trp_splitmix((uint64_t)o->seed, TRP_SEED_CROP),
                                       (uint64_t)piece->doc_index, (uint64_t)excess + 1);
}

/* Of a whole document of this length, keeps limit tokens from start on. Its opening and closing
 * tokens take the ends of that window, if they are special. For an unread piece, whoever reads it
 * looks at those tokens. */
static void cut_to_window(trp_piece *piece, int64_t length, int64_t start, int64_t limit)
{
    const trp_columns *from = piece->from;
    int64_t closing = piece->at + length - 1;
    bool closes = limit > 1 && (from->unread_from || trp_columns_is_special(from, closing));
    piece->keeps_opening =
        start && limit > 1 && (from->unread_from || trp_columns_is_special(from, piece->at));
    piece->at += start;
    piece->position = start;
    piece->length = (int32_t)limit;
    piece->last = closes ? closing : piece->at + limit - 1;
    piece->truncated = true;
    if (start)
        piece->bytes = TRP_MIN(piece->bytes, 0);
}

/* BioNeMo and transformers call the overlap of two windows their stride. */
static void warn_if_multiplied(const trp_pack_options *o, const trp_token_counts *counts)
{
    if (counts->tokens_repeated / 9 > counts->tokens_in)
        trp_notice_once("--stride %" PRId64 " starts a piece every %" PRId64 " tokens, which "
                        "multiplies the tokens by %.0f; for an overlap of %" PRId64 ", as in "
                        "BioNeMo's stride, say --stride %" PRId64 " or doc-mix --overlap",
                        o->stride, o->stride,
                        1 + (double)counts->tokens_repeated / (double)counts->tokens_in, o->stride,
                        o->max_length - o->stride);
}

/* Like trp_splitter_add, for the pieces alone of a document that is not empty. */
static int add_pieces(trp_splitter *s, trp_piece *piece, int64_t length, trp_error *err)
{
    const trp_pack_options *o = s->queue->options;
    trp_token_counts *counts = &s->queue->counts;
    int64_t limit = trp_pack_spans_batches(o) && !piece->in_group ? INT32_MAX : s->queue->budget;
    if (o->max_length != TRP_UNSET)
        limit = piece->in_group ? TRP_MIN(limit, o->max_length) : o->max_length;
    int policy = length > limit ? overlong_policy(o, piece) : TRP_SPLIT;
    counts->tokens_in += length;
    if (policy == TRP_REFUSE) {
        trp_error_set(err, TRP_BAD_DATA,
                      "the document has %" PRId64 " tokens, more than the %" PRId64
                      " of a sequence%s; raise --max-length, or say --overlong %s",
                      length, limit,
                      o->overlong == TRP_UNSET ? ", and splitting it would part its labels from "
                                                 "their prompt"
                                               : "",
                      piece->in_group ? "drop" : "truncate, drop or split");
        return -2;
    }
    if (piece->in_group && length > limit && policy != TRP_DROP)
        trp_notice_once("documents of groups are cut, which can leave a choice without its answer "
                        "or its prompt; --overlong drop keeps only whole groups");
    if (policy == TRP_DROP) {
        s->dropped += !piece->in_group;
        s->group.dropped = piece->in_group;
        counts->tokens_dropped += length;
        return 0;
    }
    if (policy == TRP_TRUNCATE || policy == TRP_CROP) {
        s->truncated++;
        counts->tokens_dropped += length - limit;
        cut_to_window(piece, length, policy == TRP_CROP ? crop_start(o, piece, length - limit) : 0,
                      limit);
        return add_piece(s, piece, err);
    }
    if (o->layout == TRP_FIXED) /* the ends of the rows do the splitting */
        limit = INT32_MAX;
    s->split += length > limit;
    for (int64_t stride = o->stride == TRP_UNSET ? limit : o->stride;; piece->position += stride) {
        piece->length = (int32_t)TRP_MIN(limit, length - piece->position);
        piece->last = piece->at + piece->length - 1;
        piece->continues = piece->position + piece->length < length;
        counts->tokens_repeated += piece->overlap;
        if (piece->position && piece->fingerprint)
            piece->fingerprint = trp_splitmix(piece->fingerprint, 0) | 1;
        if (!piece->continues)
            break;
        trp_piece copy = *piece;
        if (add_piece(s, &copy, err) < 0)
            return -1;
        piece->at += stride;
        piece->overlap = (int32_t)(limit - stride);
        piece->bytes = TRP_MIN(piece->bytes, 0);
    }
    if (piece->overlap)
        warn_if_multiplied(o, counts);
    return add_piece(s, piece, err);
}

int trp_splitter_add(trp_splitter *s, trp_piece *piece, int64_t length, trp_error *err)
{
    trp_queue *queue = s->queue;
    s->empty += !length;
    if (piece->in_group && queue->options->layout == TRP_FIXED) {
        trp_error_set(err, TRP_BAD_DATA,
                      "it is in a group, which --layout fixed would part; use thd or padded");
        return -2;
    }
    size_t waiting = TRP_LENGTH(queue->open_group, trp_piece);
    int rc = length ? add_pieces(s, piece, length, err) : 0;
    if (!piece->in_group) {
        advance(s, length);
        return rc;
    }
    s->group.open = true;
    s->group.dropped |= !length; /* its other documents alone would pass for the whole group */
    s->group.tokens += length;
    return rc < 0 ? rc : check_group(s, waiting, err);
}

void trp_splitter_report(const trp_splitter *s)
{
    const trp_queue *queue = s->queue;
    int64_t cut = queue->counts.tokens_dropped - queue->dropped_at_end - s->dropped_group_tokens;
    int64_t max_length = queue->options->max_length;
    int64_t limit = max_length == TRP_UNSET ? queue->budget : max_length;
    if (s->split)
        trp_notice("documents longer than %" PRId64 " tokens: %" PRId64 " split", limit, s->split);
    if (s->truncated || s->dropped)
        trp_notice("documents longer than %" PRId64 " tokens: %" PRId64 " %s, losing %" PRId64
                   " of %" PRId64 " tokens",
                   limit, s->truncated + s->dropped,
                   s->dropped                             ? "dropped"
                   : queue->options->overlong == TRP_CROP ? "cropped"
                                                          : "truncated",
                   cut, queue->counts.tokens_in);
    if (s->dropped_groups)
        trp_notice("groups dropped whole, as too long or for an empty document: %" PRId64
                   ", with %" PRId64 " tokens",
                   s->dropped_groups, s->dropped_group_tokens);
    if (s->in_order.cuts)
        trp_notice("cuts in sequences, to fill %s: %" PRId64,
                   queue->options->layout == TRP_FIXED ? "rows" : "batches", s->in_order.cuts);
    if (s->in_order.labelled_cuts)
        trp_notice("of those, in documents with labels or a loss mask: %" PRId64
                   "; that can part an answer from its prompt, as --strategy greedy or best-fit in "
                   "the thd layout never does",
                   s->in_order.labelled_cuts);
    if (queue->dropped_at_end)
        trp_notice("tokens dropped by --drop-last: %" PRId64, queue->dropped_at_end);
    if (s->empty)
        trp_notice("empty documents skipped: %" PRId64, s->empty);
}

void trp_splitter_free(trp_splitter *s)
{
    trp_in_order_free(&s->in_order);
    trp_fit_buffer_free(&s->fit_buffer);
}
