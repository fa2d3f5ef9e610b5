#include "batch/piece_copy.h"

#include "base/hash_map.h"
#include "simd/kernel.h"

static size_t size_of_columns(size_t columns)
{
    return sizeof(trp_columns) + columns * sizeof(struct trp_column);
}

static trp_columns *copy_columns(const trp_columns *old, size_t columns, trp_arena *arena)
{
    trp_columns *copy = trp_arena_copy(arena, old, size_of_columns(columns));
    copy->vocab = trp_vocab_copy(&old->vocab, arena);
    return copy;
}

/* Whether one copy of the columns can hold the tokens of both. */
static bool are_alike(const trp_columns *a, const trp_columns *b, size_t columns)
{
    if (a->unread_from || b->unread_from || a->borrowed != b->borrowed)
        return false;
    for (size_t f = 0; f < columns; f++)
        if (!a->columns[f].data != !b->columns[f].data ||
            a->columns[f].dtype != b->columns[f].dtype)
            return false;
    return trp_vocab_equal(&a->vocab, &b->vocab);
}

/* How many of the first pieces have columns that are alike. */
static size_t count_alike(const trp_piece *pieces, size_t count, size_t columns)
{
    size_t n = 1;
    while (n < count && (pieces[n].from == pieces[n - 1].from ||
                         are_alike(pieces[n].from, pieces->from, columns)))
        n++;
    return n;
}

static bool ids_fit_16_bits(const trp_piece *pieces, size_t count)
{
    for (size_t next = 0; next < count;) {
        trp_piece span = trp_pieces_join(pieces, count, &next);
        const int32_t *ids = span.from->columns[TRP_INPUT_IDS].data;
        size_t n = (size_t)span.length;
        if (trp_kernel->count_within(ids + span.at, n, 0, UINT16_MAX) < n ||
            trp_columns_id(span.from, trp_piece_token(&span, 0)) > UINT16_MAX ||
            trp_columns_id(span.from, span.last) > UINT16_MAX)
            return false;
    }
    return true;
}

/* Copies the tokens of pieces that are alike, end to end, and points the pieces at the copy. */
static void copy_tokens(trp_piece *pieces, size_t count, size_t columns, trp_arena *arena)
{
    trp_columns *copy = copy_columns(pieces->from, columns, arena);
    copy->borrowed = false;
    /* 16-bit ids halve the buffer of best fit, whose fresh pages cost more than the copying does.
     */
    if (copy->columns[TRP_INPUT_IDS].dtype == TRP_I32 && ids_fit_16_bits(pieces, count))
        copy->columns[TRP_INPUT_IDS].dtype = TRP_U16;
    size_t tokens = 0;
    for (size_t i = 0; i < count; i++)
        tokens += (size_t)pieces[i].length;
    for (size_t f = 0; f < columns; f++) {
        struct trp_column *column = &copy->columns[f];
        if (!column->data)
            continue;
        size_t size = trp_dtype_size(column->dtype);
        char *to = trp_arena_alloc(arena, tokens, size);
        column->data = to;
        for (size_t next = 0; next < count;) {
            trp_piece span = trp_pieces_join(pieces, count, &next);
            trp_piece_read(&span, f, to, column->dtype);
            to += (size_t)span.length * size;
        }
    }
    for (int64_t i = 0, at = 0; i < (int64_t)count; at += pieces[i++].length) {
        pieces[i].from = copy;
        pieces[i].at = at;
        pieces[i].last = at + pieces[i].length - 1;
        pieces[i].keeps_opening = false;
    }
}

/* Borrowed pieces share one copy of their record's columns, even once best fit has mixed them. */
static void share_columns(trp_piece *pieces, size_t count, size_t columns, trp_arena *arena)
{
    trp_hash_map copies = {0}; /* by the old address: 1 + the index of a piece that has the copy */
    const trp_columns *old = NULL, *copy = NULL;
    for (size_t i = 0; i < count; pieces[i++].from = copy) {
        if (pieces[i].from == old)
            continue;
        old = pieces[i].from;
        /* A bijection that keeps 0, so each address has its own key, and none has 0. */
        uint64_t key = __builtin_bswap64((uintptr_t)old * 0x9e3779b97f4a7c15);
        uint64_t *first = trp_hash_map_at(&copies, key);
        copy = *first ? pieces[*first - 1].from : copy_columns(old, columns, arena);
        *first = i + 1;
    }
    trp_hash_map_free(&copies);
}

void trp_pieces_retain(trp_piece *pieces, size_t count, size_t columns, trp_arena *arena)
{
    for (size_t n; count; pieces += n, count -= n) {
        n = count_alike(pieces, count, columns);
        if (pieces->from->unread_from)
            continue;
        if (pieces->from->borrowed)
            share_columns(pieces, n, columns, arena);
        else
            copy_tokens(pieces, n, columns, arena);
        for (size_t i = 0; i < n; i++)
            if (pieces[i].fields)
                pieces[i].fields = trp_arena_text(arena, pieces[i].fields);
    }
}

/* The saved form is all pieces, and then for each run of them that share columns: a run_header,
 * and unless they are unread, the columns and what each pointer in those and in the pieces points
 * at. A saved pointer tells only whether it is NULL. */
typedef struct {
    size_t count, tokens;
    uint64_t unread;
} run_header;

static size_t padded(size_t size)
{
    return (size + 7) & ~(size_t)7;
}

static void put(trp_buf *bytes, const void *data, size_t size)
{
    trp_buf_add(bytes, data, size);
    trp_buf_add(bytes, &(uint64_t){0}, padded(size) - size);
}

static void put_text(trp_buf *bytes, const char *text)
{
    if (text)
        put(bytes, text, strlen(text) + 1);
}

static void *take(char **next, size_t size)
{
    void *data = *next;
    *next += padded(size);
    return data;
}

static const char *take_text(char **next, const char *saved)
{
    return saved ? take(next, strlen(*next) + 1) : NULL;
}

static void save_run(trp_piece *pieces, size_t count, size_t columns, trp_buf *bytes,
                     trp_arena *scratch)
{
    run_header run = {.count = count, .unread = pieces->from->unread_from != NULL};
    for (size_t i = 0; i < count; i++)
        run.tokens += (size_t)pieces[i].length;
    put(bytes, &run, sizeof run);
    if (run.unread)
        return;
    copy_tokens(pieces, count, columns, scratch);
    const trp_columns *from = pieces->from;
    put(bytes, from, size_of_columns(columns));
    put(bytes, from->vocab.special_ids.at, from->vocab.special_ids.count * sizeof(int64_t));
    put_text(bytes, from->vocab.dataset);
    for (const struct trp_column *c = from->columns; c < from->columns + columns; c++)
        if (c->data)
            put(bytes, c->data, run.tokens * trp_dtype_size(c->dtype));
    for (size_t i = 0; i < count; i++)
        put_text(bytes, pieces[i].fields);
}

void trp_pieces_save(const trp_piece *pieces, size_t count, size_t columns, trp_buf *bytes,
                     trp_arena *scratch)
{
    size_t start = bytes->size, size = count * sizeof *pieces;
    trp_piece *copy = trp_arena_copy(scratch, pieces, size);
    trp_buf_push(bytes, size);
    for (size_t i = 0, n; i < count; i += n) {
        n = count_alike(copy + i, count - i, columns);
        save_run(copy + i, n, columns, bytes, scratch);
    }
    memcpy(bytes->data + start, copy, size);
}

const trp_piece *trp_pieces_load(char *bytes, size_t count, size_t columns)
{
    trp_piece *pieces = take(&bytes, count * sizeof *pieces);
    for (size_t first = 0; first < count;) {
        const run_header *run = take(&bytes, sizeof *run);
        trp_piece *piece = pieces + first;
        first += run->count;
        if (run->unread)
            continue;
        trp_columns *from = take(&bytes, size_of_columns(columns));
        from->vocab.special_ids.at = take(&bytes, from->vocab.special_ids.count * sizeof(int64_t));
        from->vocab.dataset = take_text(&bytes, from->vocab.dataset);
        for (struct trp_column *c = from->columns; c < from->columns + columns; c++)
            if (c->data)
                c->data = take(&bytes, run->tokens * trp_dtype_size(c->dtype));
        for (; piece < pieces + first; piece++) {
            piece->from = from;
            piece->fields = take_text(&bytes, piece->fields);
        }
    }
    return pieces;
}
