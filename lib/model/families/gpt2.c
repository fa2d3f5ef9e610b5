#include "model/families/families.h"

static const trp_weight_layout layout = {
    .prefix = "transformer.",
    .embed_tokens = "wte",
    .embed_positions = "wpe",
    .attention_norm = "h.#.ln_1",
    .qkv_proj = "h.#.attn.c_attn",
    .o_proj = "h.#.attn.c_proj",
    .mlp_norm = "h.#.ln_2",
    .up_proj = "h.#.mlp.c_fc",
    .down_proj = "h.#.mlp.c_proj",
    .final_norm = "ln_f",
    .lm_head = "lm_head",
    .transposed = true,
};

void trp_family_gpt2(trp_model_spec *spec, trp_config *config)
{
    trp_layer_spec layer = {.activation = TRP_GELU_TANH};
    bool scaled = true, scaled_by_layer = false;
    spec->layout = &layout;
    spec->vocab_size = 50257;
    spec->hidden_size = 768;
    spec->num_layers = spec->num_heads = 12;
    spec->max_position_embeddings = 1024;
    spec->norm_eps = 1e-5;
    spec->norm_bias = spec->qkv_bias = spec->o_bias = spec->mlp_bias = true;
    spec->tie_word_embeddings = spec->token_types_are_tokens = true;
    spec->bos_token_id = spec->eos_token_id = 50256;

    trp_config_int(config, "n_embd", 1, TRP_MAX_SIZE, &spec->hidden_size);
    trp_config_int(config, "n_inner", 1, TRP_MAX_SIZE, &spec->intermediate_size);
    trp_config_int(config, "n_layer", 1, TRP_MAX_LAYERS, &spec->num_layers);
    trp_config_int(config, "n_head", 1, TRP_MAX_HEADS, &spec->num_heads);
    trp_config_int(config, "n_positions", 1, INT32_MAX - 1, &spec->max_position_embeddings);
    trp_config_common(config, spec); /* the usual names are aliases, and win */
    trp_config_norm_eps(config, "layer_norm_epsilon", &spec->norm_eps);
    trp_config_activation(config, "activation_function", &layer.activation);
    trp_config_bool(config, "scale_attn_weights", &scaled);
    trp_config_bool(config, "scale_attn_by_inverse_layer_idx", &scaled_by_layer);
    if (!scaled)
        layer.attention_scale = 1;
    trp_config_layers(config, spec, layer);
    for (int64_t i = 0; scaled_by_layer && i < spec->num_layers; i++)
        spec->layers[i].attention_scale /= (float)(i + 1);
}
