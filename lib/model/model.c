/* Shards a model's weights as Megatron does, and places this rank's shard on its device. */
#include "model/model.h"

#include "base/notice.h"

/* Shards of columns and of the vocabulary begin at multiples of this, for the GPU's alignment. */
enum { ALIGNMENT = 8 };

static void choose_shards(trp_model *m)
{
    const trp_model_spec *spec = &m->spec;
    /* The last stage, which also has the head, never has more layers than another. */
    m->layer_range = trp_shard_of(spec->num_layers, 1, &m->parallel.pp);
    m->heads = trp_shard_of(spec->num_heads, 1, &m->parallel.tp);
    m->intermediate = trp_shard_of(spec->intermediate_size, ALIGNMENT, &m->parallel.tp);
    m->vocab = trp_shard_of(spec->vocab_size, ALIGNMENT, &m->parallel.tp);
    int64_t queries_per_kv = spec->num_heads / spec->num_kv_heads;
    int64_t first = m->heads.first / queries_per_kv;
    int64_t end = trp_divide_up(m->heads.first + m->heads.count, queries_per_kv);
    m->kv_heads = (trp_shard){first, m->heads.count ? end - first : 0};

    const trp_group *both = &m->parallel.etp_ep;
    int etp_size = m->parallel.etp_size;
    trp_group etp = {.rank = both->rank % etp_size, .size = etp_size};
    trp_group ep = {.rank = both->rank / etp_size, .size = both->size / etp_size};
    m->experts = trp_shard_of(spec->num_experts, 1, &ep);
    m->expert_intermediate = trp_shard_of(spec->expert_intermediate_size, ALIGNMENT, &etp);
    if (ep.size > 1 && !spec->num_experts)
        trp_notice_once("--ep-size divides nothing, as this %s model has no experts",
                        spec->model_type);
}

/* The rows of a shard whose items have size rows each. Absent if the shard is empty. */
static trp_weight shard_rows(trp_weight w, trp_shard shard, int64_t size)
{
    return shard.count ? trp_weight_slice(w, shard.first * size, shard.count * size, w.rows)
                       : (trp_weight){0};
}

/* Megatron's ColumnParallelLinear: a shard of the outputs. */
static trp_linear column_parallel(trp_linear linear, trp_shard shard, int64_t size)
{
    return (trp_linear){shard_rows(linear.weight, shard, size),
                        shard_rows(linear.bias, shard, size)};
}

/* Megatron's RowParallelLinear: a shard of the inputs. The ranks' results are summed, so only the
 * first adds the bias. */
static trp_linear row_parallel(trp_linear linear, trp_shard shard, int64_t size)
{
    trp_linear part = {0};
    if (shard.count)
        part.weight = trp_weight_slice_cols(linear.weight, shard.first * size, shard.count * size);
    if (shard.first == 0)
        part.bias = linear.bias;
    return part;
}

static trp_weight place(const trp_model *m, trp_weight weight)
{
    if (weight.data)
        m->backend->place(m->device, &weight);
    return weight;
}

static trp_norm place_norm(const trp_model *m, trp_norm norm)
{
    norm.weight = place(m, norm.weight);
    norm.bias = place(m, norm.bias);
    return norm;
}

/* Places the parts as one product, leaving out the absent ones. */
static trp_fused_linear place_linear(const trp_model *m, const trp_linear *parts, int count,
                                     trp_activation activation)
{
    trp_fused_linear fused = {.activation = activation};
    for (int i = 0; i < count; i++)
        if (parts[i].weight.data)
            fused.parts[fused.count++] = parts[i];
    if (fused.count)
        m->backend->place_linear(m->device, &fused);
    return fused;
}

static trp_mlp place_mlp(const trp_model *m, const trp_mlp_weights *w, trp_shard columns,
                         trp_activation activation)
{
    trp_linear gate_up[] = {column_parallel(w->gate_proj, columns, 1),
                            column_parallel(w->up_proj, columns, 1)};
    trp_linear down = row_parallel(w->down_proj, columns, 1);
    trp_mlp mlp = {.gate_up_proj = place_linear(m, gate_up, 2, activation),
                   .down_proj = place_linear(m, &down, 1, TRP_IDENTITY)};
    mlp.gate_up_proj.gated = w->gate_proj.weight.data != NULL;
    mlp.down_proj.scale = m->spec.residual_scale;
    return mlp;
}

static trp_layer place_layer(const trp_model *m, const trp_layer_weights *w,
                             const trp_layer_spec *spec, trp_arena *arena)
{
    int64_t head_dim = m->spec.head_dim;
    trp_linear qkv[] = {column_parallel(w->q_proj, m->heads, head_dim),
                        column_parallel(w->k_proj, m->kv_heads, head_dim),
                        column_parallel(w->v_proj, m->kv_heads, head_dim)};
    trp_linear o = row_parallel(w->o_proj, m->heads, head_dim);
    int q_apart = trp_layer_is_last(&m->spec, spec);
    trp_layer layer = {.attention_norm = place_norm(m, w->attention_norm),
                       .q_norm = place_norm(m, w->q_norm),
                       .k_norm = place_norm(m, w->k_norm),
                       .attention_output_norm = place_norm(m, w->attention_output_norm),
                       .mlp_norm = place_norm(m, w->mlp_norm),
                       .mlp_output_norm = place_norm(m, w->mlp_output_norm),
                       .qkv_proj = place_linear(m, qkv + q_apart, 3 - q_apart, TRP_IDENTITY),
                       .q_proj = place_linear(m, qkv, q_apart, TRP_IDENTITY),
                       .o_proj = place_linear(m, &o, 1, TRP_IDENTITY),
                       .router = place_linear(m, &w->router, 1, TRP_IDENTITY),
                       .mlp = place_mlp(m, &w->mlp, m->intermediate, spec->activation)};
    layer.o_proj.scale = m->spec.residual_scale;
    if (spec->sparse)
        layer.experts = trp_arena_alloc(arena, (size_t)m->experts.count, sizeof *layer.experts);
    for (int64_t e = 0; spec->sparse && e < m->experts.count; e++)
        layer.experts[e] = place_mlp(m, &w->experts[m->experts.first + e], m->expert_intermediate,
                                     spec->activation);
    return layer;
}

int trp_model_init(trp_model *m, const trp_model_spec *spec, const trp_record *checkpoint,
                   trp_gpu device, trp_parallel parallel, trp_arena *arena, trp_error *err)
{
    *m = (trp_model){
        .spec = *spec, .backend = device.backend, .device = device.device, .parallel = parallel};
    choose_shards(m);
    trp_model_weights w;
    int64_t first = m->layer_range.first, count = m->layer_range.count;
    if (trp_model_weights_find(&w, spec, checkpoint, first, first + count, arena, err) < 0)
        return -1;
    m->embed_tokens = place(m, shard_rows(w.embed_tokens, m->vocab, 1));
    m->embed_positions = place(m, w.embed_positions);
    m->embed_token_types = place(m, w.embed_token_types);
    m->embed_norm = place_norm(m, w.embed_norm);
    m->layers = trp_arena_alloc(arena, (size_t)count, sizeof *m->layers);
    for (int64_t i = 0; i < count; i++)
        m->layers[i] = place_layer(m, &w.layers[first + i], &spec->layers[first + i], arena);
    m->inv_freq = w.inv_freq;
    m->final_norm = place_norm(m, w.final_norm);
    m->head_dense = place_linear(m, &w.head_dense, 1, spec->head_activation);
    m->head_norm = place_norm(m, w.head_norm);
    trp_linear head = column_parallel(w.lm_head, m->vocab, 1);
    m->lm_head = place_linear(m, &head, 1, TRP_IDENTITY);
    m->lm_head.scale = spec->logit_scale;
    m->lm_head.softcap = spec->logit_softcap;
    return 0;
}
