#include "model/families/families.h"

static const trp_weight_layout layout = {
    .prefix = "gpt_neox.",
    .embed_tokens = "embed_in",
    .attention_norm = "layers.#.input_layernorm",
    .qkv_proj = "layers.#.attention.query_key_value",
    .qkv_interleaved = true,
    .o_proj = "layers.#.attention.dense",
    .mlp_norm = "layers.#.post_attention_layernorm",
    .up_proj = "layers.#.mlp.dense_h_to_4h",
    .down_proj = "layers.#.mlp.dense_4h_to_h",
    .final_norm = "final_layer_norm",
    .lm_head = "embed_out|lm_head",
};

void trp_family_gpt_neox(trp_model_spec *spec, trp_config *config)
{
    trp_layer_spec layer = {.parallel_residual = true, .activation = TRP_GELU};
    spec->layout = &layout;
    spec->vocab_size = 50432;
    spec->hidden_size = 6144;
    spec->intermediate_size = 24576;
    spec->num_layers = 44;
    spec->num_heads = 64;
    spec->max_position_embeddings = 2048;
    spec->norm_eps = 1e-5;
    spec->norm_bias = spec->qkv_bias = spec->mlp_bias = true;
    spec->bos_token_id = 0;
    spec->eos_token_id = 2;

    trp_config_int(config, "intermediate_size", 1, TRP_MAX_SIZE, &spec->intermediate_size);
    trp_config_common(config, spec);
    trp_config_norm_eps(config, "layer_norm_eps", &spec->norm_eps);
    trp_config_bool(config, "attention_bias", &spec->qkv_bias);
    spec->o_bias = spec->qkv_bias;
    trp_config_activation(config, "hidden_act", &layer.activation);
    trp_config_bool(config, "use_parallel_residual", &layer.parallel_residual);
    trp_config_layers(config, spec, layer);
    trp_config_rope(config, spec,
                    (trp_rope_options){.theta_key = "rotary_emb_base",
                                       .partial_key = "rotary_pct",
                                       .partial_default = 0.25});
}
