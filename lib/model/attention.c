#include "model/attention.h"

#include "model/rope_table.h"

/* The key ranges and query blocks of a pass, while they are listed. */
typedef struct {
    trp_buf ranges;      /* trp_token_range */
    int32_t first_range; /* of the last sequence */
    trp_query_block *blocks;
    int32_t *first_keys;
    int32_t block_count;
} range_list;

/* Splits a range of queries into blocks of the backend's size that do not cross a chunk's end. */
static void list_blocks(trp_self_attention *a, range_list *list, trp_query_block all)
{
    const trp_pass *p = a->pass;
    for (int32_t at = 0, n; at < all.queries.count; at += n) {
        int32_t row = all.queries.row + at;
        int64_t limit = TRP_MIN(p->model->backend->query_block, p->chunk - row % p->chunk);
        n = (int32_t)TRP_MIN(all.queries.count - at, limit);
        trp_query_block *block = &list->blocks[list->block_count++];
        *block = all;
        block->queries = (trp_token_range){row, n, all.queries.position + at};
        a->chunk_blocks[row / p->chunk + 1] = list->block_count;
    }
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
static void list_sequence(trp_self_attention *a, range_list *list, int32_t shared, int64_t start,
                          int64_t end)
{
    const trp_zigzag *z = &a->pass->zigzag;
    int32_t first_block = list->block_count;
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
            list_blocks(a, list,
                        (trp_query_block){.queries = own, .first_range = list->first_range});
    }
    for (int32_t b = first_block; b < list->block_count; b++)
        list->blocks[b].end_range = range_count(list);
}

static void upload_ranges(trp_self_attention *a)
{
    const trp_pass *p = a->pass;
    const trp_micro_batch *b = p->batch;
    const trp_zigzag *z = &p->zigzag;
    size_t keys = (size_t)(z->rows * z->size), chunks = (size_t)trp_divide_up(z->rows, p->chunk);
    size_t max_blocks =
        (size_t)(b->sequences + 2 * z->size + z->rows / p->model->backend->query_block) + chunks;
    range_list list = {.blocks = trp_arena_alloc(p->arena, max_blocks, sizeof *list.blocks),
                       .first_keys = trp_arena_alloc(p->arena, keys, sizeof *list.first_keys)};
    a->chunk_blocks = trp_arena_zeroed(p->arena, chunks + 1, sizeof *a->chunk_blocks);
    for (int64_t s = 0; s < b->sequences; s++)
        list_sequence(a, &list, b->shared ? b->shared[s] : 0, b->cu_seqlens[s],
                      b->cu_seqlens[s + 1]);
    list_sequence(a, &list, 0, z->tokens, (int64_t)keys); /* the padding attends to itself */
    a->call.key_ranges = trp_pass_upload(
        p, trp_arena_copy(p->arena, list.ranges.data, list.ranges.size), list.ranges.size);
    a->call.blocks =
        trp_pass_upload(p, list.blocks, (size_t)list.block_count * sizeof *list.blocks);
    a->call.first_keys = trp_pass_upload(p, list.first_keys, keys * sizeof *list.first_keys);
    trp_buf_free(&list.ranges);
}

/* Whether a norm of q or k spans the heads of several tensor-parallel ranks. The head count tells
 * in the self-test, which runs a shard without its group. */
static bool spans_ranks(const trp_model *m, const trp_norm *norm)
{
    bool sharded = m->parallel.tp.size > 1 || m->heads.count < m->spec.num_heads;
    return norm->weight.data && !m->spec.qk_norm_per_head && sharded;
}

trp_self_attention trp_attention_begin(trp_pass *p)
{
    const trp_model *m = p->model;
    const trp_model_spec *spec = &m->spec;
    int64_t rows = p->zigzag.rows, queries_per_kv = spec->num_heads / spec->num_kv_heads;
    int64_t q_cols = m->heads.count * spec->head_dim, kv_cols = m->kv_heads.count * spec->head_dim;
    trp_self_attention a = {.pass = p,
                            .call = {.head_dim = spec->head_dim,
                                     .queries_per_kv = queries_per_kv,
                                     .head_offset = m->heads.first % queries_per_kv}};
    a.qkv = trp_pass_floats(p, rows, q_cols + 2 * kv_cols);
    a.output = trp_pass_activations(p, q_cols);
    trp_view kv = trp_view_cols(a.qkv, q_cols, 2 * kv_cols);
    if (m->parallel.cp.size > 1)
        kv = a.gathered_kv = trp_pass_floats(p, rows * m->parallel.cp.size, kv.cols);
    a.call.q = trp_view_cols(a.qkv, 0, q_cols);
    a.call.k = trp_view_cols(kv, 0, kv_cols);
    a.call.v = trp_view_cols(kv, kv_cols, kv_cols);
    if (spans_ranks(m, &m->layers->q_norm))
        a.all_heads = trp_pass_floats(p, rows, spec->num_heads * spec->head_dim);
    a.cos_sin[TRP_GLOBAL_ROPE] = trp_rope_table(p, &spec->rope, m->inv_freq);
    a.cos_sin[TRP_LOCAL_ROPE] = trp_rope_table(p, &spec->local_rope, spec->local_rope.inv_freq);
    upload_ranges(&a);
    return a;
}

/* Normalizes this rank's heads of q or k, which begin at first_head. Where the norm spans all
 * heads, as in OLMo 2, each rank writes its heads into zeros, and an all-reduce joins them. A rank
 * leaves out its first shared_heads, because a lower rank has the same key-value heads. */
static void normalize_heads(const trp_self_attention *a, trp_view own, const trp_norm *norm,
                            int64_t first_head, int64_t shared_heads)
{
    trp_pass *p = a->pass;
    if (!spans_ranks(p->model, norm)) {
        if (norm->weight.data && own.cols)
            TRP_RUN(p, norm, own, own, norm, false);
        return;
    }
    trp_view all = a->all_heads;
    all.cols = all.stride = norm->weight.rows;
    trp_view own_cols = trp_view_cols(all, first_head * a->call.head_dim, own.cols);
    int64_t shared = TRP_MIN(shared_heads * a->call.head_dim, own.cols);
    TRP_RUN(p, zero, all);
    TRP_RUN(p, gather, trp_view_cols(own_cols, shared, own.cols - shared),
            trp_view_cols(own, shared, own.cols - shared), NULL);
    trp_pass_all_reduce(p, &p->model->parallel.tp, all);
    TRP_RUN(p, norm, all, all, norm, false);
    TRP_RUN(p, gather, own, own_cols, NULL);
}

void trp_attention_project(trp_self_attention *a, const trp_layer *layer,
                           const trp_layer_spec *spec, const trp_norm *norm)
{
    trp_pass *p = a->pass;
    const trp_model *m = p->model;
    int64_t rows = p->zigzag.rows, q_cols = a->call.q.cols, kv_cols = a->call.k.cols;
    for (int64_t row = 0; q_cols && row < rows; row += p->chunk)
        TRP_RUN(p, linear, trp_pass_chunk(p, a->qkv, row),
                trp_pass_normed(p, trp_pass_chunk(p, p->x, row), norm), &layer->qkv_proj, false);
    normalize_heads(a, a->call.q, &layer->q_norm, m->heads.first, 0);
    normalize_heads(a, trp_view_cols(a->qkv, q_cols, kv_cols), &layer->k_norm, m->kv_heads.first,
                    a->call.head_offset > 0);
    if (!q_cols)
        return;
    if (a->cos_sin[spec->rope].cols)
        TRP_RUN(p, rope, trp_view_cols(a->qkv, 0, q_cols + kv_cols), a->cos_sin[spec->rope],
                a->call.head_dim);
    if (m->parallel.cp.size > 1) {
        TRP_RUN(p, gather, trp_view_rows(a->gathered_kv, m->parallel.cp.rank * rows, rows),
                trp_view_cols(a->qkv, q_cols, 2 * kv_cols), NULL);
        trp_pass_all_gather(p, &m->parallel.cp, a->gathered_kv);
    }
    int64_t window = spec->sliding_window ? spec->sliding_window - 1 : TRP_NO_WINDOW;
    a->call.window_left = (int32_t)TRP_MIN(window, TRP_NO_WINDOW);
    a->call.window_right = m->spec.masked_lm ? a->call.window_left : 0;
    a->call.scale = spec->attention_scale;
    a->call.softcap = spec->attention_softcap;
    if (m->backend->prepare_keys)
        TRP_RUN(p, prepare_keys, &a->call);
}

trp_view trp_attention_chunk(const trp_self_attention *a, int64_t row)
{
    const trp_pass *p = a->pass;
    const int64_t *first_block = &a->chunk_blocks[row / p->chunk];
    trp_attention call = a->call;
    call.q = trp_pass_chunk(p, call.q, row);
    call.first_query = row;
    call.blocks = call.blocks ? call.blocks + first_block[0] : NULL; /* NULL if the GPU is full */
    call.block_count = first_block[1] - first_block[0];
    trp_view out = trp_view_rows(a->output, 0, call.q.rows);
    if (out.cols)
        TRP_RUN(p, attend, out, &call);
    return out;
}
