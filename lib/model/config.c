#include "model/config.h"

#include <inttypes.h>
#include <math.h>

/* Whether to read a key: it is there, if only as null, and nothing has failed. */
static bool is_given(const trp_config *config, const char *key)
{
    for (size_t i = 0; !config->failed && i < config->json->count; i++)
        if (trp_same(config->json->members[i].key, key))
            return true;
    return false;
}

void trp_config_int(trp_config *config, const char *key, int64_t min, int64_t max, int64_t *value)
{
    int64_t given = 0;
    if (!is_given(config, key))
        return;
    if (trp_meta_int(config->json, key, min, max, &given, config->err) < 0)
        config->failed = true;
    else
        *value = given;
}

void trp_config_bool(trp_config *config, const char *key, bool *value)
{
    static const char *const answers[] = {"false", "true", "0", "1", NULL};
    const char *text = trp_meta_get(config->json, key);
    if (text && trp_choice(answers, text) < 0)
        trp_config_fail(config, "\"%s\" is %.60s, but must be true or false", key, text);
    if (is_given(config, key))
        *value = text && trp_choice(answers, text) % 2;
}

void trp_config_positive(trp_config *config, const char *key, bool nullable, float *value)
{
    double given = 0;
    if (!is_given(config, key))
        return;
    config->failed = trp_meta_real(config->json, key, &given, config->err) < 0;
    if ((given >= 1e-30 && given <= 1e30) || (nullable && !trp_meta_get(config->json, key)))
        *value = (float)given;
    else
        trp_config_fail(config, "\"%s\" must be a number above 0", key);
}

void trp_config_ints(trp_config *config, const char *key, trp_ints *value)
{
    trp_error ignored;
    if (trp_meta_ids(config->json, key, value, config->arena, &ignored) < 0)
        trp_config_fail(config, "\"%s\" must be a list of integers from 0 up", key);
}

void trp_config_norm_eps(trp_config *config, const char *key, double *value)
{
    if (!is_given(config, key))
        return;
    *value = -1;
    config->failed = trp_meta_real(config->json, key, value, config->err) < 0;
    if (!(*value >= 0))
        trp_config_fail(config, "\"%s\" must be a number from 0 up", key);
}

void trp_config_activation(trp_config *config, const char *key, trp_activation *value)
{
    static const struct {
        const char *name;
        trp_activation kind;
    } known[] = {
        {"linear", TRP_IDENTITY},
        {"relu", TRP_RELU},
        {"relu2", TRP_RELU2},
        {"silu", TRP_SILU},
        {"swish", TRP_SILU},
        {"quick_gelu", TRP_QUICK_GELU},
        {"gelu", TRP_GELU},
        {"gelu_python", TRP_GELU},
        {"gelu_new", TRP_GELU_TANH},
        {"gelu_fast", TRP_GELU_TANH},
        {"gelu_accurate", TRP_GELU_TANH},
        {"gelu_pytorch_tanh", TRP_GELU_TANH},
        {"gelu_python_tanh", TRP_GELU_TANH},
    };
    const char *names[TRP_COUNT(known) + 1] = {0};
    for (size_t i = 0; i < TRP_COUNT(known); i++)
        names[i] = known[i].name;
    int choice = TRP_UNSET;
    if (!is_given(config, key))
        return;
    if (trp_meta_choice(config->json, key, names, &choice, config->err) < 0)
        config->failed = trp_fail_at(config->err, "the activation is not implemented") < 0;
    else if (choice == TRP_UNSET)
        trp_config_fail(config, "there is no activation function in \"%s\"", key);
    else
        *value = known[choice].kind;
}

void trp_config_require(trp_config *config, const char *key, const char *json)
{
    const char *value = trp_meta_get(config->json, key);
    if (value && !trp_same(value, json))
        trp_config_fail(config, "\"%s\": %.60s is not implemented", key, value);
}

void trp_config_enter(trp_config *config, const char *key)
{
    const char *text = trp_meta_get(config->json, key);
    trp_json json = trp_json_over(text ? text : "{}", text ? strlen(text) : 2);
    trp_meta *inner = trp_arena_alloc(config->arena, 1, sizeof *inner);
    if (trp_meta_parse(inner, &json, config->arena))
        config->json = inner;
    else
        trp_config_fail(config, "\"%s\" must be an object", key);
}

void trp_config_gqa(trp_config *config, trp_model_spec *spec)
{
    trp_config_int(config, "num_key_value_heads", 1, TRP_MAX_HEADS, &spec->num_kv_heads);
    trp_config_int(config, "head_dim", 1, TRP_MAX_HEAD_DIM, &spec->head_dim);
}

static void read_size(trp_config *config, const char *key, int64_t max, int64_t *value)
{
    trp_config_int(config, key, 1, max, value);
    if (!*value)
        trp_config_fail(config, "there is no \"%s\"", key);
}

/* Configs have lists here, and -1 for none; neither changes the forward pass. */
static void read_token_id(const trp_config *config, const char *key, int64_t vocab_size,
                          int64_t *id)
{
    if (is_given(config, key)) {
        const char *text = trp_meta_get(config->json, key);
        trp_json json = trp_json_over(text ? text : "", text ? strlen(text) : 0);
        trp_number number;
        trp_json_eat(&json, '[');
        *id = trp_json_number(&json, &number) && number.is_int ? number.integer : TRP_UNSET;
    }
    if (*id < 0 || *id >= vocab_size)
        *id = TRP_UNSET;
}

static void derive_sizes(trp_config *config, trp_model_spec *s)
{
    s->padded_vocab_size = s->vocab_size;
    s->context_length = s->max_seqlen = s->max_position_embeddings;
    s->max_position = s->max_position_embeddings - 1;
    s->intermediate_size = s->intermediate_size ? s->intermediate_size : 4 * s->hidden_size;
    s->num_kv_heads = s->num_kv_heads ? s->num_kv_heads : s->num_heads;
    if (s->num_heads % s->num_kv_heads || (!s->head_dim && s->hidden_size % s->num_heads))
        trp_config_fail(config,
                        "%" PRId64 " heads, %" PRId64 " key-value heads and hidden size %" PRId64
                        " do not divide",
                        s->num_heads, s->num_kv_heads, s->hidden_size);
    s->head_dim = s->head_dim ? s->head_dim : s->hidden_size / s->num_heads;
    if (s->head_dim > TRP_MAX_HEAD_DIM)
        trp_config_fail(config, "heads of %" PRId64 " are over the limit of %d", s->head_dim,
                        TRP_MAX_HEAD_DIM);
}

void trp_config_common(trp_config *config, trp_model_spec *spec)
{
    read_size(config, "vocab_size", TRP_MAX_SIZE, &spec->vocab_size);
    read_size(config, "hidden_size", TRP_MAX_SIZE, &spec->hidden_size);
    read_size(config, "num_hidden_layers", TRP_MAX_LAYERS, &spec->num_layers);
    read_size(config, "num_attention_heads", TRP_MAX_HEADS, &spec->num_heads);
    read_size(config, "max_position_embeddings", INT32_MAX - 1, &spec->max_position_embeddings);
    trp_config_bool(config, "tie_word_embeddings", &spec->tie_word_embeddings);
    read_token_id(config, "bos_token_id", spec->vocab_size, &spec->bos_token_id);
    read_token_id(config, "eos_token_id", spec->vocab_size, &spec->eos_token_id);
    read_token_id(config, "pad_token_id", spec->vocab_size, &spec->pad_token_id);
    read_token_id(config, "mask_token_id", spec->vocab_size, &spec->mask_token_id);
    if (!config->failed)
        derive_sizes(config, spec);
}

void trp_config_layers(trp_config *config, trp_model_spec *spec, trp_layer_spec layer)
{
    if (layer.attention_scale == 0 && spec->head_dim)
        layer.attention_scale = 1 / sqrtf((float)spec->head_dim);
    spec->layers = trp_arena_alloc(config->arena, (size_t)spec->num_layers, sizeof layer);
    for (int64_t i = 0; i < spec->num_layers; i++)
        spec->layers[i] = layer;
}

void trp_config_layer_types(trp_config *config, trp_model_spec *spec, int64_t window)
{
    const char *types = trp_meta_get(config->json, "layer_types");
    trp_json json = trp_json_over(types ? types : "", types ? strlen(types) : 0);
    for (int64_t i = 0; !config->failed && i < spec->num_layers; i++) {
        bool slides = spec->layers[i].sliding_window;
        if (types && !(trp_json_element(&json, (size_t)i) &&
                       ((slides = trp_json_word(&json, "\"sliding_attention\"")) ||
                        trp_json_word(&json, "\"full_attention\""))))
            trp_config_fail(config,
                            "\"layer_types\" must give full_attention or sliding_attention for "
                            "each layer, but has %.40s for layer %" PRId64,
                            json.p, i);
        if (slides && !window)
            trp_config_fail(config,
                            "\"layer_types\" has sliding_attention, but there is no window");
        spec->layers[i].sliding_window = slides ? window : 0;
    }
}

void trp_config_sliding_window(trp_config *config, trp_model_spec *spec, int64_t window,
                               int64_t first)
{
    for (int64_t i = first; i < spec->num_layers; i++)
        spec->layers[i].sliding_window = window;
    trp_config_layer_types(config, spec, window);
}

void trp_config_window_pattern(trp_config *config, trp_model_spec *spec, int64_t window,
                               int64_t period, int64_t full)
{
    if (!period)
        trp_config_fail(config, "the period of the layers with full attention is null");
    for (int64_t i = 0; period && i < spec->num_layers; i++)
        spec->layers[i].sliding_window = i % period != full;
    trp_config_layer_types(config, spec, window);
}

void trp_config_uniform_window(trp_config *config, trp_model_spec *spec, int64_t window)
{
    trp_config_int(config, "sliding_window", 1, INT32_MAX, &window);
    for (int64_t i = 0; i < spec->num_layers; i++)
        spec->layers[i].sliding_window = window;
}

void trp_config_positions_after_pad(trp_config *config, trp_model_spec *spec)
{
    trp_config_require(config, "position_embedding_type", "\"absolute\"");
    if (spec->pad_token_id == TRP_UNSET)
        trp_config_fail(config, "there is no \"pad_token_id\"");
    spec->positions_after_pad = true;
    spec->context_length = spec->max_seqlen -= spec->pad_token_id + 1;
    if (spec->context_length < 1)
        trp_config_fail(config,
                        "\"max_position_embeddings\" leaves no position after \"pad_token_id\"");
}

void trp_config_experts(trp_config *config, trp_model_spec *spec)
{
    trp_config_int(config, "num_experts", 0, TRP_MAX_EXPERTS, &spec->num_experts);
    trp_config_int(config, "num_local_experts", 0, TRP_MAX_EXPERTS, &spec->num_experts);
    trp_config_int(config, "num_experts_per_tok", 1, TRP_MAX_EXPERTS, &spec->experts_per_token);
    if (!spec->expert_intermediate_size)
        spec->expert_intermediate_size = spec->intermediate_size;
    int64_t sparse = 0;
    for (int64_t i = 0; i < spec->num_layers; i++) {
        spec->layers[i].sparse &= spec->num_experts > 0;
        sparse += spec->layers[i].sparse;
    }
    if (sparse == spec->num_layers)
        spec->intermediate_size = 0;
    if (!sparse)
        spec->num_experts = 0;
    else if (spec->experts_per_token < 1 || spec->experts_per_token > spec->num_experts)
        trp_config_fail(config, "\"num_experts_per_tok\" must be from 1 to the %" PRId64 " experts",
                        spec->num_experts);
}

void trp_config_auto_map(const trp_config *config, trp_model_spec *spec, const char *class_name)
{
    const char *auto_map = trp_meta_get(config->json, "auto_map");
    if (auto_map && strstr(auto_map, trp_arena_printf(config->arena, ".%s\"", class_name)))
        spec->unknown_auto_map = false;
}
