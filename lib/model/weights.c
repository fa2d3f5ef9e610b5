#include "model/weights.h"

#include <inttypes.h>

#include "model/tensor_finder.h"

/* A matrix [rows, cols], stored as [cols, rows] if transposed; or a vector if cols is 0. */
static trp_weight find_weight(trp_tensor_finder *f, const char *module, const char *kind,
                              int64_t rows, int64_t cols, bool transposed)
{
    trp_tensor expected = {.ndim = cols ? 2 : 1,
                           .shape = {transposed ? cols : rows, transposed ? rows : cols}};
    const trp_tensor *t = trp_find_shaped(f, module, kind, &expected);
    return t ? trp_weight_dense(t->data, t->dtype, rows, TRP_MAX(cols, 1), transposed)
             : (trp_weight){0};
}

static trp_weight find_vector(trp_tensor_finder *f, const char *module, const char *kind,
                              int64_t size)
{
    return find_weight(f, module, kind, size, 0, false);
}

static trp_weight find_embedding(trp_tensor_finder *f, const char *module, int64_t rows)
{
    return find_weight(f, module, "weight", rows, f->spec->hidden_size, false);
}

static trp_norm find_norm(trp_tensor_finder *f, const char *module, int64_t size)
{
    trp_norm norm = {.epsilon = (float)f->spec->norm_eps,
                     .rms = f->spec->rms_norm,
                     .weight_offset = f->spec->zero_centered_norm};
    norm.weight = find_vector(f, module, "weight", size);
    norm.bias = find_vector(f, f->spec->norm_bias ? module : NULL, "bias", size);
    return norm;
}

static trp_linear find_linear(trp_tensor_finder *f, const char *module, int64_t outputs,
                              int64_t inputs, bool bias)
{
    trp_linear linear = {0};
    linear.weight = find_weight(f, module, "weight", outputs, inputs, f->layout->transposed);
    linear.bias = find_vector(f, bias ? module : NULL, "bias", outputs);
    return linear;
}

static trp_linear slice_linear(trp_linear linear, int64_t first, int64_t count, int64_t period)
{
    return (trp_linear){.weight = trp_weight_slice(linear.weight, first, count, period),
                        .bias = trp_weight_slice(linear.bias, first, count, period)};
}

static void find_attention(trp_tensor_finder *f, trp_layer_weights *w)
{
    const trp_model_spec *s = f->spec;
    const trp_weight_layout *names = f->layout;
    int64_t hidden = s->hidden_size;
    int64_t q = s->num_heads * s->head_dim, kv = s->num_kv_heads * s->head_dim;
    if (!s->layers[f->layer].skips_attention_norm)
        w->attention_norm = find_norm(f, names->attention_norm, hidden);
    if (names->qkv_proj) {
        trp_linear qkv = find_linear(f, names->qkv_proj, q + 2 * kv, hidden, s->qkv_bias);
        int64_t groups = names->qkv_interleaved ? s->num_kv_heads : 1;
        int64_t q_rows = q / groups, kv_rows = kv / groups, period = q_rows + 2 * kv_rows;
        w->q_proj = slice_linear(qkv, 0, q_rows, period);
        w->k_proj = slice_linear(qkv, q_rows, kv_rows, period);
        w->v_proj = slice_linear(qkv, q_rows + kv_rows, kv_rows, period);
    } else {
        w->q_proj = find_linear(f, names->q_proj, q, hidden, s->qkv_bias);
        w->k_proj = find_linear(f, names->k_proj, kv, hidden, s->qkv_bias);
        w->v_proj = find_linear(f, names->v_proj, kv, hidden, s->qkv_bias);
    }
    w->q_norm = find_norm(f, names->q_norm, s->qk_norm_per_head ? s->head_dim : q);
    w->k_norm = find_norm(f, names->k_norm, s->qk_norm_per_head ? s->head_dim : kv);
    w->o_proj = find_linear(f, names->o_proj, hidden, q, s->o_bias);
    w->attention_output_norm = find_norm(f, names->attention_output_norm, hidden);
}

static void split_gate_up(trp_mlp_weights *w, trp_linear gate_up, int64_t size)
{
    w->gate_proj = slice_linear(gate_up, 0, size, 2 * size);
    w->up_proj = slice_linear(gate_up, size, size, 2 * size);
}

static void find_mlp(trp_tensor_finder *f, trp_mlp_weights *w)
{
    const trp_weight_layout *names = f->layout;
    int64_t hidden = f->spec->hidden_size, size = f->spec->intermediate_size;
    bool bias = f->spec->mlp_bias;
    if (names->gate_up_proj) {
        split_gate_up(w, find_linear(f, names->gate_up_proj, 2 * size, hidden, bias), size);
    } else {
        w->gate_proj = find_linear(f, names->gate_proj, size, hidden, bias);
        w->up_proj = find_linear(f, names->up_proj, size, hidden, bias);
    }
    w->down_proj = find_linear(f, names->down_proj, hidden, size, bias);
}

/* One expert's matrix, from a module whose name has '@' for the expert's number. */
static trp_linear find_expert(trp_tensor_finder *f, const char *module, int64_t expert,
                              int64_t rows, int64_t cols)
{
    for (const char *at; (at = strchr(module, '@'));)
        module = trp_arena_printf(f->scratch, "%.*s%" PRId64 "%s", (int)(at - module), module,
                                  expert, at + 1);
    return find_linear(f, module, rows, cols, false);
}

/* The same, out of a tensor [experts, rows, cols]. */
static trp_linear find_fused_expert(trp_tensor_finder *f, const char *name, int64_t expert,
                                    int64_t rows, int64_t cols)
{
    trp_tensor shape = {.ndim = 3, .shape = {f->spec->num_experts, rows, cols}};
    const trp_tensor *t = trp_find_shaped(f, name, "", &shape);
    if (!t)
        return (trp_linear){0};
    size_t offset = (size_t)(expert * rows * cols) * trp_dtype_size(t->dtype);
    return (trp_linear){
        trp_weight_dense((const char *)t->data + offset, t->dtype, rows, cols, false)};
}

static void find_experts(trp_tensor_finder *f, trp_layer_weights *w, trp_arena *arena)
{
    const trp_weight_layout *names = f->layout;
    int64_t hidden = f->spec->hidden_size, size = f->spec->expert_intermediate_size;
    bool fused = trp_find_tensor(f, names->fused_experts_gate_up, "") != NULL;
    w->router = find_linear(f, names->router, f->spec->num_experts, hidden, false);
    if (f->rc < 0)
        return;
    w->experts = trp_arena_zeroed(arena, (size_t)f->spec->num_experts, sizeof *w->experts);
    for (int64_t e = 0; e < f->spec->num_experts; e++) {
        trp_mlp_weights *expert = &w->experts[e];
        if (fused) {
            split_gate_up(expert,
                          find_fused_expert(f, names->fused_experts_gate_up, e, 2 * size, hidden),
                          size);
            expert->down_proj = find_fused_expert(f, names->fused_experts_down, e, hidden, size);
        } else {
            expert->gate_proj = find_expert(f, names->expert_gate_proj, e, size, hidden);
            expert->up_proj = find_expert(f, names->expert_up_proj, e, size, hidden);
            expert->down_proj = find_expert(f, names->expert_down_proj, e, hidden, size);
        }
    }
}

static void find_layer(trp_tensor_finder *f, trp_layer_weights *w, trp_arena *arena)
{
    find_attention(f, w);
    w->mlp_norm = find_norm(f, f->layout->mlp_norm, f->spec->hidden_size);
    w->mlp_output_norm = find_norm(f, f->layout->mlp_output_norm, f->spec->hidden_size);
    if (f->spec->layers[f->layer].sparse)
        find_experts(f, w, arena);
    else
        find_mlp(f, &w->mlp);
}

/* A tensor with a row for each token, less the rows that pad the vocabulary. */
static trp_weight find_by_token(trp_tensor_finder *f, const char *module, const char *kind,
                                int64_t cols)
{
    const trp_tensor *t = trp_find_tensor(f, module, kind);
    int64_t vocab_size = f->spec->vocab_size;
    int64_t rows = t && t->shape[0] == vocab_size ? vocab_size : f->spec->padded_vocab_size;
    return trp_weight_slice(find_weight(f, module, kind, rows, cols, false), 0, vocab_size, rows);
}

/* The embedding or the head's weight. A tied pair is saved as either module, or as both. */
static trp_weight find_tied(trp_tensor_finder *f, const char *module, const char *twin)
{
    if (f->spec->tie_word_embeddings && !trp_find_tensor(f, module, "weight") &&
        trp_find_tensor(f, twin, "weight"))
        module = twin;
    return find_by_token(f, module, "weight", f->spec->hidden_size);
}

static void find_embeddings(trp_tensor_finder *f, trp_model_weights *w)
{
    const trp_model_spec *s = f->spec;
    const trp_weight_layout *names = f->layout;
    w->embed_tokens = find_tied(f, names->embed_tokens, names->lm_head);
    if (!s->rope.pairs)
        w->embed_positions = find_embedding(f, names->embed_positions, s->max_position_embeddings);
    w->embed_token_types = find_embedding(f, names->embed_token_types, s->type_vocab_size);
    if (s->embed_norm)
        w->embed_norm = find_norm(f, names->embed_norm, s->hidden_size);
}

static void find_head(trp_tensor_finder *f, trp_model_weights *w)
{
    const trp_weight_layout *names = f->layout;
    int64_t hidden = f->spec->hidden_size;
    w->final_norm = find_norm(f, names->final_norm, hidden);
    w->head_dense = find_linear(f, names->head_dense, hidden, hidden, f->spec->head_dense_bias);
    w->head_norm = find_norm(f, names->head_norm, hidden);
    w->lm_head.weight = find_tied(f, names->lm_head, names->embed_tokens);
    w->lm_head.bias = find_by_token(f, names->lm_head_bias, "bias", 0);
}

/* Some models load their frequencies from the file, where they may differ from the formula's. */
static const float *find_inv_freq(trp_tensor_finder *f, trp_arena *arena)
{
    const trp_rope_spec *rope = &f->spec->rope;
    if (!rope->pairs || !trp_find_tensor(f, f->layout->inv_freq, ""))
        return rope->inv_freq;
    trp_weight stored = find_vector(f, f->layout->inv_freq, "", rope->pairs);
    float *inv_freq = trp_arena_alloc(arena, (size_t)rope->pairs, sizeof *inv_freq);
    if (stored.data)
        trp_convert(inv_freq, TRP_F32, stored.data, stored.dtype, (size_t)rope->pairs);
    return inv_freq;
}

/* The first layer's attention norm shows which of a family's layouts the checkpoint has. */
static void choose_layout(trp_tensor_finder *f)
{
    const trp_model_spec *s = f->spec;
    if (!s->other_layout || trp_find_tensor(f, f->layout->attention_norm, "weight"))
        return;
    f->layout = s->other_layout;
    const trp_tensor *norm = trp_find_tensor(f, f->layout->attention_norm, "weight");
    if (!norm)
        f->layout = s->layout;
    else if (s->other_layout_conflict)
        f->rc = trp_fail(f->err, "config.json: %s is not implemented for tensors such as %s",
                         s->other_layout_conflict, norm->name);
}

int trp_model_weights_find(trp_model_weights *weights, const trp_model_spec *spec,
                           const trp_record *checkpoint, int64_t first_layer, int64_t end_layer,
                           trp_arena *arena, trp_error *err)
{
    trp_arena scratch = {0};
    trp_tensor_finder f = trp_tensor_finder_new(spec, checkpoint, &scratch, err);
    *weights = (trp_model_weights){
        .layers = trp_arena_zeroed(arena, (size_t)spec->num_layers, sizeof *weights->layers)};
    choose_layout(&f);
    if (first_layer == 0)
        find_embeddings(&f, weights);
    for (f.layer = first_layer; f.layer < end_layer; f.layer++)
        find_layer(&f, &weights->layers[f.layer], arena);
    if (end_layer == spec->num_layers)
        find_head(&f, weights);
    weights->inv_freq = find_inv_freq(&f, arena);
    if (f.rc == 0 && end_layer - first_layer == spec->num_layers)
        trp_warn_of_unused_tensors(&f);
    trp_arena_free(&scratch);
    return f.rc;
}
