#include "model/query_blocks.h"

/* The key ranges and query blocks of a pass, while they are listed. */
typedef struct {
    const trp_pass *pass;
    trp_query_blocks queries;
    trp_buf ranges;      /* trp_token_range */
    int32_t first_range; /* of the last sequence */
    int32_t *first_keys;
} range_list;

/* An empty list, with room for so many ranges of queries before they are split. */
static trp_query_blocks new_blocks(const trp_pass *p, int64_t ranges)
{
    int64_t rows = p->zigzag.rows, chunks = trp_divide_up(rows, p->chunk);
    size_t room = (size_t)(ranges + rows / p->model->backend->query_block + chunks);
    return (trp_query_blocks){.at = trp_arena_alloc(p->arena, room, sizeof(trp_query_block)),
                              .chunk_starts =
                                  trp_arena_zeroed(p->arena, (size_t)chunks + 1, sizeof(int64_t))};
}

/* Splits a range of queries into blocks of the backend's size that do not cross a chunk's end. */
static void list_blocks(const trp_pass *p, trp_query_blocks *blocks, trp_query_block all)
{
    for (int32_t at = 0, n; at < all.queries.count; at += n) {
        int32_t row = all.queries.row + at;
        int64_t limit = TRP_MIN(p->model->backend->query_block, p->chunk - row % p->chunk);
        n = (int32_t)TRP_MIN(all.queries.count - at, limit);
        trp_query_block *block = &blocks->at[blocks->count++];
        *block = all;
        block->queries = (trp_token_range){row, n, all.queries.position + at};
        blocks->chunk_starts[row / p->chunk + 1] = blocks->count;
    }
}

static void upload_blocks(const trp_pass *p, trp_query_blocks *blocks)
{
    blocks->on_device = trp_pass_upload(p, blocks->at, (size_t)blocks->count * sizeof *blocks->at);
}

static int32_t range_count(const range_list *list)
{
    return (int32_t)TRP_LENGTH(list->ranges, trp_token_range);
}

/* Begins a sequence with the first shared keys of the one before. */
static void share_keys(range_list *list, int32_t shared)
{
    int32_t before = list->first_range;
    list->first_range = range_count(list);
    for (; before < list->first_range; before++) {
        trp_token_range keys = TRP_ITEMS(list->ranges, trp_token_range)[before];
        if ((keys.count = TRP_MIN(keys.count, shared - keys.position)) > 0)
            trp_buf_add(&list->ranges, &keys, sizeof keys);
    }
}

/* Lists a sequence whose own tokens are those from start to end - 1. They have a key range in each
 * zigzag piece that they touch. The ranges in this rank's pieces are also its queries. */
static void list_sequence(range_list *list, int32_t shared, int64_t start, int64_t end)
{
    const trp_zigzag *z = &list->pass->zigzag;
    int32_t first_block = list->queries.count;
    if (start == end)
        return;
    share_keys(list, shared);
    for (int64_t token = start, n; token < end; token += n) {
        n = TRP_MIN(end - token, z->piece - token % z->piece);
        trp_token_range own = {(int32_t)trp_zigzag_row(z, token), (int32_t)n,
                               shared + (int32_t)(token - start)};
        trp_buf_add(&list->ranges, &own, sizeof own);
        for (int64_t i = 0; i < n; i++)
            list->first_keys[own.row + i] =
                TRP_ITEMS(list->ranges, trp_token_range)[list->first_range].row;
        if ((own.row = (int32_t)trp_zigzag_own_row(z, token)) >= 0)
            list_blocks(list->pass, &list->queries,
                        (trp_query_block){.queries = own, .first_range = list->first_range});
    }
    for (int32_t b = first_block; b < list->queries.count; b++)
        list->queries.at[b].end_range = range_count(list);
}

trp_query_blocks trp_query_blocks_list(const trp_pass *p, trp_attention *call)
{
    const trp_micro_batch *b = p->batch;
    const trp_zigzag *z = &p->zigzag;
    size_t keys = (size_t)(z->rows * z->size);
    range_list list = {.pass = p,
                       .queries = new_blocks(p, b->sequences + 2 * z->size),
                       .first_keys = trp_arena_alloc(p->arena, keys, sizeof *list.first_keys)};
    for (int64_t s = 0; s < b->sequences; s++)
        list_sequence(&list, b->shared ? b->shared[s] : 0, b->cu_seqlens[s], b->cu_seqlens[s + 1]);
    list_sequence(&list, 0, z->tokens, (int64_t)keys); /* the padding attends to itself */
    call->key_ranges = trp_pass_upload(
        p, trp_arena_copy(p->arena, list.ranges.data, list.ranges.size), list.ranges.size);
    upload_blocks(p, &list.queries);
    call->first_keys = trp_pass_upload(p, list.first_keys, keys * sizeof *list.first_keys);
    trp_buf_free(&list.ranges);
    return list.queries;
}

/* Whether a score needs each row. Row 0 stands in if none does, so that no matrix is empty. */
static const bool *scored_rows(const trp_pass *p)
{
    bool *scored = trp_arena_zeroed(p->arena, (size_t)p->zigzag.rows, sizeof *scored), any = false;
    for (size_t i = 0; i < p->batch->scored; i++) {
        int64_t row = trp_zigzag_own_row(&p->zigzag, p->batch->scored_tokens[i]);
        if (row >= 0)
            any = scored[row] = true;
    }
    scored[0] |= !any;
    return scored;
}

int32_t trp_query_blocks_narrow(const trp_pass *p, trp_query_blocks *blocks, bool positions_matter,
                                int32_t *kept)
{
    const bool *scored = scored_rows(p);
    trp_query_blocks narrow = new_blocks(p, blocks->count);
    int32_t count = 0;
    for (int32_t b = 0; b < blocks->count; b++) {
        trp_query_block block = blocks->at[b];
        int32_t first = block.queries.row, end = first + block.queries.count, start = count;
        while (first < end && !scored[first])
            first++;
        while (first < end && !scored[end - 1])
            end--;
        for (int32_t row = first; row < end; row++)
            if (scored[row] || positions_matter)
                kept[count++] = row;
        block.queries = (trp_token_range){start, count - start,
                                          block.queries.position + first - block.queries.row};
        list_blocks(p, &narrow, block);
    }
    upload_blocks(p, &narrow);
    *blocks = narrow;
    return count;
}
