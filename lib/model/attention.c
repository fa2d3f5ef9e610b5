#include "model/attention.h"

#include "model/rope_table.h"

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
    a.blocks = trp_query_blocks_list(p, &a.call);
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
    trp_view all = trp_view_rows(a->all_heads, 0, own.rows);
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

static void project(const trp_pass *p, trp_view out, const trp_fused_linear *linear,
                    const trp_norm *norm)
{
    for (int64_t row = 0; out.cols && row < out.rows; row += p->chunk)
        TRP_RUN(p, linear, trp_pass_chunk(p, out, row),
                trp_pass_normed(p, trp_pass_chunk(p, p->x, row), norm), linear, false);
}

static void rotate(const trp_self_attention *a, trp_view heads, const trp_layer_spec *spec)
{
    if (heads.cols && a->cos_sin[spec->rope].cols)
        TRP_RUN(a->pass, rope, heads, a->cos_sin[spec->rope], a->call.head_dim);
}

/* Takes this rank's k and v from their projection to where attend reads them. */
static void finish_keys(trp_self_attention *a, trp_view kv, const trp_layer *layer,
                        const trp_layer_spec *spec)
{
    trp_pass *p = a->pass;
    const trp_model *m = p->model;
    trp_view k = trp_view_cols(kv, 0, a->call.k.cols);
    normalize_heads(a, k, &layer->k_norm, m->kv_heads.first, a->call.head_offset > 0);
    rotate(a, k, spec);
    if (!kv.cols)
        return;
    if (m->parallel.cp.size > 1) {
        TRP_RUN(p, gather, trp_view_rows(a->gathered_kv, m->parallel.cp.rank * kv.rows, kv.rows),
                kv, NULL);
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

/* After the last layer's keys and values, a row serves only its own scores, and aux_loss. */
static void drop_unscored_rows(trp_self_attention *a, const trp_layer_spec *spec)
{
    trp_pass *p = a->pass;
    if (spec->sparse && p->batch->router_sums)
        return;
    int32_t *kept = trp_arena_alloc(p->arena, (size_t)p->x.rows, sizeof *kept);
    bool positions_matter = !p->model->spec.masked_lm || spec->sliding_window;
    int32_t count = trp_query_blocks_narrow(p, &a->blocks, positions_matter, kept);
    if (count == p->x.rows)
        return;
    int32_t *kept_at = trp_arena_alloc(p->arena, (size_t)p->x.rows, sizeof *kept_at);
    for (int32_t i = 0; i < count; i++)
        kept_at[kept[i]] = i;
    const int32_t *rows = trp_pass_upload(p, kept, (size_t)count * sizeof *kept);
    p->kept_at = kept_at;
    p->x = trp_pass_compact(p, p->x, rows, count);
    if (a->cos_sin[spec->rope].cols)
        a->cos_sin[spec->rope] = trp_pass_compact(p, a->cos_sin[spec->rope], rows, count);
    a->call.q.rows = count;
}

void trp_attention_project(trp_self_attention *a, const trp_layer *layer,
                           const trp_layer_spec *spec, const trp_norm *norm)
{
    trp_pass *p = a->pass;
    bool last = trp_layer_is_last(&p->model->spec, spec);
    trp_view kv = trp_view_cols(a->qkv, a->call.q.cols, 2 * a->call.k.cols);
    project(p, last ? kv : a->qkv, &layer->qkv_proj, norm);
    finish_keys(a, kv, layer, spec);
    if (last) {
        drop_unscored_rows(a, spec);
        project(p, a->call.q, &layer->q_proj, norm);
    }
    normalize_heads(a, a->call.q, &layer->q_norm, p->model->heads.first, 0);
    rotate(a, a->call.q, spec);
}

trp_view trp_attention_chunk(const trp_self_attention *a, int64_t row)
{
    const trp_pass *p = a->pass;
    const int64_t *first_block = &a->blocks.chunk_starts[row / p->chunk];
    trp_attention call = a->call;
    call.q = trp_pass_chunk(p, call.q, row);
    call.first_query = row;
    call.blocks = a->blocks.on_device ? a->blocks.on_device + first_block[0] : NULL;
    call.block_count = first_block[1] - first_block[0];
    trp_view out = trp_view_rows(a->output, 0, call.q.rows);
    if (out.cols)
        TRP_RUN(p, attend, out, &call);
    return out;
}
