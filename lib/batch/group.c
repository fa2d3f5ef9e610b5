#include "batch/group.h"

#include "base/random.h"
#include "batch/bestfit.h"

enum { MOST_WAITING = 1024 };

static int64_t most_rows(const trp_pack_options *o)
{
    return o->batch_size == TRP_UNSET ? TRP_MAX_BATCH : o->batch_size;
}

int64_t trp_pack_budget(const trp_pack_options *o)
{
    int64_t budget = o->max_tokens;
    if (budget == TRP_UNSET)
        budget = TRP_MAX_BATCH - TRP_MAX_BATCH % trp_pack_multiple(o);
    if (o->layout == TRP_FIXED)
        return TRP_MIN(budget / o->max_length, most_rows(o)) * o->max_length;
    return budget;
}

/* The longest piece that the open batch can take; 0 once it has reached a limit. */
static int64_t room(const trp_grouper *g)
{
    const trp_pack_options *o = g->queue.options;
    int64_t left = g->budget - g->cells;
    if (o->layout == TRP_FIXED)
        return left ? o->max_length - g->cells % o->max_length : 0;
    if (g->rows == most_rows(o))
        return 0;
    if (o->layout == TRP_THD)
        return left;
    int64_t widest = g->budget / (g->rows + 1);
    widest -= widest % trp_pack_multiple(o);
    return widest >= g->width ? widest : 0;
}

static void count_in(trp_grouper *g, int64_t length)
{
    const trp_pack_options *o = g->queue.options;
    g->rows++;
    g->width = TRP_MAX(g->width, length);
    g->cells += o->layout == TRP_THD ? trp_round_up(length, o->pad_sequences_to) : length;
}

static void open_anew(trp_grouper *g)
{
    g->rows = g->cells = g->width = 0;
}

static void close_batch(trp_grouper *g)
{
    if (g->rows)
        trp_queue_group(&g->queue, (size_t)g->rows);
    open_anew(g);
}

/* Takes the first length tokens off a piece. */
static trp_piece cut_off(trp_piece *rest, int32_t length)
{
    trp_piece first = *rest;
    first.length = length;
    first.continues = true;
    first.last = first.at + length - 1;
    first.overlap = TRP_MIN(rest->overlap, length);
    rest->at += length;
    rest->position += length;
    rest->length -= length;
    rest->overlap -= first.overlap;
    rest->bytes = TRP_MIN(rest->bytes, 0);
    return first;
}

static int add_in_order(trp_grouper *g, trp_piece piece, trp_error *err)
{
    const trp_pack_options *o = g->queue.options;
    bool may_cut = o->strategy == TRP_FILL || o->layout == TRP_FIXED;
    if (!may_cut && piece.length > room(g))
        close_batch(g);
    for (bool more = true; more;) {
        int64_t fits = room(g);
        more = piece.length > fits;
        trp_piece next = more ? cut_off(&piece, (int32_t)fits) : piece;
        g->fill_cuts += more;
        g->labelled_cuts += more && trp_columns_labelled(piece.from);
        trp_buf_add(&g->queue.pieces, &next, sizeof next);
        count_in(g, next.length);
        if (!room(g))
            close_batch(g);
        if (TRP_LENGTH(g->queue.groups, trp_group) - g->queue.dealt >= MOST_WAITING &&
            trp_queue_deal(&g->queue, err) < 0)
            return -1;
    }
    return 0;
}

typedef struct {
    int64_t size;
    size_t piece;
} sized;

/* A stable radix sort, a byte at a time. Every rank sorts every buffer, so qsort would be much of
 * what a rank costs. */
static sized *longest_first(sized *items, size_t count, trp_arena *arena)
{
    sized *spare = trp_arena_alloc(arena, count, sizeof *spare);
    int64_t longest = 0;
    for (size_t i = 0; i < count; i++)
        longest = TRP_MAX(longest, items[i].size);
    for (int shift = 0; longest >> shift; shift += 8) {
        size_t end[256] = {0};
        for (size_t i = 0; i < count; i++)
            end[items[i].size >> shift & 255]++;
        for (size_t byte = 255; byte-- > 0;)
            end[byte] += end[byte + 1];
        for (size_t i = count; i-- > 0;)
            spare[--end[items[i].size >> shift & 255]] = items[i];
        sized *sorted = spare;
        spare = items;
        items = sorted;
    }
    return items;
}

/* Rows cost the width of the longest, so there neighbours in length are the best fit. */
static size_t fit_rows(trp_grouper *g, const int64_t *sizes, size_t count, size_t *bin_of)
{
    size_t bins = 1;
    for (size_t i = 0; i < count; i++) {
        if (sizes[i] > room(g))
            bins++, open_anew(g);
        count_in(g, sizes[i]);
        bin_of[i] = bins - 1;
    }
    return bins;
}

/* Reorders the pieces of the buffer by batch, and the batches at random. */
static void fit_buffer(trp_grouper *g, bool drop_last)
{
    const trp_pack_options *o = g->queue.options;
    trp_arena *scratch = &g->scratch;
    size_t count = trp_queue_ungrouped(&g->queue);
    trp_piece *pieces = TRP_ITEMS(g->queue.pieces, trp_piece) + g->queue.grouped;
    const trp_piece *old = trp_arena_copy(scratch, pieces, count * sizeof *pieces);
    sized *order = trp_arena_alloc(scratch, count, sizeof *order);
    int64_t *sizes = trp_arena_alloc(scratch, count, sizeof *sizes);
    size_t *bin_of = trp_arena_alloc(scratch, count, sizeof *bin_of);
    for (size_t i = 0; i < count; i++)
        order[i] = (sized){trp_round_up(old[i].length, o->pad_sequences_to), i};
    order = longest_first(order, count, scratch);
    for (size_t i = 0; i < count; i++)
        sizes[i] = order[i].size;
    open_anew(g);
    size_t bins = o->layout == TRP_THD
                      ? trp_best_fit(sizes, count, g->budget, most_rows(o), bin_of, scratch)
                      : fit_rows(g, sizes, count, bin_of);

    /* What --drop-last drops is the batch that was opened last, for the leftovers. */
    size_t *members = trp_arena_zeroed(scratch, bins, sizeof *members);
    open_anew(g);
    for (size_t i = 0; i < count; i++)
        if (members[bin_of[i]]++, bin_of[i] == bins - 1)
            count_in(g, sizes[i]);
    size_t kept = bins - (drop_last && room(g));
    open_anew(g);

    size_t *turn = trp_arena_alloc(scratch, bins, sizeof *turn);
    size_t *next = trp_arena_alloc(scratch, bins, sizeof *next);
    for (size_t b = 0; b < bins; b++)
        turn[b] = b;
    trp_shuffle(turn, kept, sizeof *turn,
                trp_splitmix(trp_splitmix((uint64_t)o->seed, 1), (uint64_t)g->buffers++));
    for (size_t b = 0, at = 0; b < bins; at += members[turn[b++]])
        next[turn[b]] = at;
    for (size_t i = 0; i < count; i++)
        pieces[next[bin_of[i]]++] = old[order[i].piece];
    /* In the buffer, pieces that are held and that are not are now mixed. */
    g->queue.held = TRP_MIN(g->queue.held, g->queue.grouped);
    for (size_t b = 0; b < kept; b++)
        trp_queue_group(&g->queue, members[turn[b]]);
    trp_arena_free(scratch);
}

int trp_grouper_add(trp_grouper *g, trp_piece piece, trp_error *err)
{
    const trp_pack_options *o = g->queue.options;
    if (o->strategy != TRP_BEST_FIT)
        return add_in_order(g, piece, err);
    if (g->cells && g->cells + piece.length > o->buffer_tokens) {
        fit_buffer(g, false);
        if (trp_queue_deal(&g->queue, err) < 0)
            return -1;
    }
    g->cells += piece.length;
    trp_buf_add(&g->queue.pieces, &piece, sizeof piece);
    return 0;
}

void trp_grouper_flush(trp_grouper *g, bool at_end)
{
    const trp_pack_options *o = g->queue.options;
    bool drop = at_end && o->drop_last;
    if (o->strategy == TRP_BEST_FIT && g->cells)
        fit_buffer(g, drop);
    /* A fixed batch has reached its limit once it has all its rows. */
    else if (!drop || (o->layout == TRP_FIXED && g->budget - g->cells < o->max_length))
        close_batch(g);
    trp_queue_drop_rest(&g->queue);
}
