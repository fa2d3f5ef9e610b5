/* ModernBERT: a pre-norm encoder with RoPE, a gated MLP, and local attention in most layers. */
#include "model/families/families.h"

static const trp_weight_layout with_decoder_bias = {
    .prefix = "model.",
    .embed_tokens = "embeddings.tok_embeddings",
    .embed_norm = "embeddings.norm",
    .attention_norm = "layers.#.attn_norm",
    .qkv_proj = "layers.#.attn.Wqkv",
    .o_proj = "layers.#.attn.Wo",
    .mlp_norm = "layers.#.mlp_norm",
    .gate_up_proj = "layers.#.mlp.Wi",
    .down_proj = "layers.#.mlp.Wo",
    .final_norm = "final_norm",
    .head_dense = "head.dense",
    .head_norm = "head.norm",
    .lm_head = "decoder",
    .lm_head_bias = "decoder",
};

static void read_biases(trp_model_spec *spec, trp_config *config)
{
    bool decoder_bias = true;
    trp_config_bool(config, "norm_bias", &spec->norm_bias);
    trp_config_bool(config, "attention_bias", &spec->qkv_bias);
    spec->o_bias = spec->qkv_bias;
    trp_config_bool(config, "mlp_bias", &spec->mlp_bias);
    trp_config_bool(config, "classifier_bias", &spec->head_dense_bias);
    trp_config_bool(config, "decoder_bias", &decoder_bias);
    trp_weight_layout *layout = trp_arena_copy(config->arena, &with_decoder_bias, sizeof *layout);
    if (!decoder_bias)
        layout->lm_head_bias = NULL;
    spec->layout = layout;
}

/* A query sees half of local_attention on each side. */
static void read_windows(trp_model_spec *spec, trp_config *config)
{
    int64_t width = 128, period = 3;
    trp_config_require(config, "sliding_window", NULL); /* would override local_attention */
    trp_config_int(config, "local_attention", 1, INT32_MAX, &width);
    trp_config_int(config, "global_attn_every_n_layers", 1, INT32_MAX, &period);
    trp_config_window_pattern(config, spec, width ? width / 2 + 1 : 0, period, 0);
}

void trp_family_modernbert(trp_model_spec *spec, trp_config *config)
{
    trp_layer_spec layer = {.activation = TRP_GELU};
    spec->masked_lm = true;
    spec->vocab_size = 50368;
    spec->hidden_size = 768;
    spec->intermediate_size = 1152;
    spec->num_layers = 22;
    spec->num_heads = 12;
    spec->max_position_embeddings = 8192;
    spec->norm_eps = 1e-5;
    spec->embed_norm = spec->tie_word_embeddings = true;
    spec->head_activation = TRP_GELU;
    spec->bos_token_id = 50281;
    spec->eos_token_id = 50282;
    spec->pad_token_id = 50283;

    trp_config_int(config, "intermediate_size", 1, TRP_MAX_SIZE, &spec->intermediate_size);
    trp_config_common(config, spec);
    trp_config_norm_eps(config, "norm_eps", &spec->norm_eps);
    read_biases(spec, config);
    trp_config_activation(config, "classifier_activation", &spec->head_activation);
    trp_config_activation(config, "hidden_activation", &layer.activation);
    trp_config_layers(config, spec, layer);
    if (!config->failed)
        spec->layers[0].skips_attention_norm = true; /* embed_norm has just been applied */
    read_windows(spec, config);
    /* A null here stands for the global theta in transformers 4, and is an error in 5. */
    trp_config_positive(config, "local_rope_theta", false, &(float){0});
    trp_config_rope_by_layer_type(
        config, spec, (trp_rope_options){.theta_key = "global_rope_theta", .theta_default = 160000},
        (trp_rope_options){.theta_key = "local_rope_theta"});
}
