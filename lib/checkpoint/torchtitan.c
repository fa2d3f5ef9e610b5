#include "checkpoint/torchtitan.h"

#include <inttypes.h>

/* The heads that a module's rows consist of. */
typedef enum { NO_HEADS, QUERY, KEY, VALUE } head_kind;

/* A fused module has a row here for each of its parts. */
static const struct module {
    const char *theirs, *ours;
    head_kind heads;
    bool fused;
    int half; /* of a fused [2, rows, cols] without heads */
} modules[] = {
    {"tok_embeddings", "embed_tokens"},
    {"norm", "norm"},
    {"output", "lm_head"},
    {"lm_head", "lm_head"},
    /* Within a layer. */
    {"attention_norm", "input_layernorm"},
    {"attention.q_norm", "self_attn.q_norm"},
    {"attention.k_norm", "self_attn.k_norm"},
    {"attention.wo", "self_attn.o_proj"},
    {"ffn_norm", "post_attention_layernorm"},
    {"feed_forward.w1", "mlp.gate_proj"},
    {"feed_forward.w3", "mlp.up_proj"},
    {"feed_forward.w2", "mlp.down_proj"},
    /* Up to torchtitan 0.2. */
    {"attention.wq", "self_attn.q_proj", QUERY},
    {"attention.wk", "self_attn.k_proj", KEY},
    {"attention.wv", "self_attn.v_proj", VALUE},
    /* In 0.3. */
    {"attention.qkv_linear.wq", "self_attn.q_proj", QUERY},
    {"attention.qkv_linear.wk", "self_attn.k_proj", KEY},
    {"attention.qkv_linear.wv", "self_attn.v_proj", VALUE},
    /* From 0.4. The rows of wqkv are, for each key-value head, its query heads, k and v. */
    {"attention.qkv_linear.wqkv", "self_attn.q_proj", QUERY, true},
    {"attention.qkv_linear.wqkv", "self_attn.k_proj", KEY, true},
    {"attention.qkv_linear.wqkv", "self_attn.v_proj", VALUE, true},
    {"feed_forward.w13", "mlp.gate_proj", NO_HEADS, true, 0},
    {"feed_forward.w13", "mlp.up_proj", NO_HEADS, true, 1},
};

typedef struct {
    trp_torchtitan_model model;
    /* Interleaved RoPE: pairs 2i with 2i + 1, where transformers pairs i and i + head_dim / 2. */
    bool adjacent_pairs;
    trp_record converted;
    trp_arena *arena;
} converter;

static int take_heads(const converter *c, const struct module *m, trp_tensor *t, trp_error *err)
{
    int64_t groups = c->model.num_kv_heads, dim = c->model.head_dim;
    int64_t queries = c->model.num_heads / groups;
    /* In each group of period heads, count heads from first on are this part's. */
    int64_t count = m->heads == QUERY ? queries : 1, period = m->fused ? queries + 2 : count;
    int64_t first = m->fused && m->heads != QUERY ? queries + (m->heads == VALUE) : 0;
    bool permute = c->adjacent_pairs && m->heads != VALUE;
    if (t->ndim != 2 || t->shape[0] != groups * period * dim || dim % 2)
        return trp_fail(
            err, "%s is %s, but config.json gives it %" PRId64 " rows; do the two belong together?",
            t->name, trp_tensor_shape_text(t, c->arena), groups * period * dim);
    if (!m->fused && !permute)
        return 0;
    const char *from = t->data;
    size_t row_size = (size_t)t->shape[1] * trp_dtype_size(t->dtype);
    t->shape[0] = groups * count * dim;
    char *to = trp_tensor_alloc(t, c->arena);
    for (int64_t row = 0; row_size && row < t->shape[0]; row++) {
        int64_t head = row / dim, i = row % dim;
        int64_t source = (head / count * period + first + head % count) * dim +
                         (permute ? i % (dim / 2) * 2 + i / (dim / 2) : i);
        memcpy(to + (size_t)row * row_size, from + (size_t)source * row_size, row_size);
    }
    return 0;
}

static int take_half(const converter *c, int half, trp_tensor *t, trp_error *err)
{
    if (t->ndim != 3 || t->shape[0] != 2)
        return trp_fail(err, "%s is %s, not [2, rows, columns], so its order is not known", t->name,
                        trp_tensor_shape_text(t, c->arena));
    *t = (trp_tensor){t->name, t->dtype, 2, {t->shape[1], t->shape[2]}, t->data};
    if (half && t->data)
        t->data = (const char *)t->data + trp_tensor_bytes(t);
    return 0;
}

static int convert(converter *c, const trp_tensor *tensor, trp_error *err)
{
    const char *name = tensor->name, *module = name;
    if (!strncmp(name, "layers.", strlen("layers."))) {
        module += strlen("layers.");
        module += strspn(module, "0123456789");
        module += *module == '.';
    }
    bool known = false;
    for (const struct module *m = modules; m < modules + TRP_COUNT(modules); m++) {
        size_t length = strlen(m->theirs);
        if (strncmp(module, m->theirs, length) != 0 || !trp_same(module + length, ".weight"))
            continue;
        /* Only Qwen3 has q_norm and k_norm, and its RoPE is not interleaved. */
        if (c->adjacent_pairs && strstr(m->ours, "self_attn.") && trp_ends_with(m->ours, "_norm"))
            break;
        trp_tensor part = *tensor;
        if (m->heads ? take_heads(c, m, &part, err) < 0
                     : m->fused && take_half(c, m->half, &part, err) < 0)
            return -1;
        part.name =
            trp_arena_printf(c->arena, "%.*s%s.weight", (int)(module - name), name, m->ours);
        trp_record_append(&c->converted, part, c->arena);
        known = true;
    }
    /* Anything else outside the layers is a buffer, such as freqs_cis, or the trainer's. */
    if (!known &&
        (module != name || trp_ends_with(name, "weight") || trp_ends_with(name, "bias")) &&
        !trp_ends_with(name, "rope.freqs"))
        return trp_fail(err, "%s is no tensor of torchtitan's %s", name, c->model.model_type);
    return 0;
}

int trp_torchtitan_convert(trp_record *weights, trp_torchtitan_model model, trp_arena *arena,
                           trp_error *err)
{
    converter c = {
        .model = model, .adjacent_pairs = trp_same(model.model_type, "llama"), .arena = arena};
    if (!c.adjacent_pairs && !trp_same(model.model_type, "qwen3"))
        return trp_fail(err,
                        "its tensors have torchtitan's names, under which the order of q and k is "
                        "known only for llama and qwen3, not for %s; export it for Hugging Face",
                        model.model_type);
    for (size_t i = 0; i < weights->count; i++)
        if (convert(&c, &weights->tensors[i], err) < 0)
            return -1;
    *weights = c.converted;
    return trp_record_sort(weights, err);
}
