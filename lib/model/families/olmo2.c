/* OLMo 2, and OLMo 3, which adds sliding layers. */
#include "base/notice.h"
#include "model/families/families.h"

static const trp_weight_layout layout = {
    TRP_LLAMA_MODULES,
    TRP_QK_NORMS,
    .attention_norm = "layers.#.post_attention_layernorm",
    .mlp_norm = "layers.#.post_feedforward_layernorm",
};

static void read_olmo(trp_model_spec *spec, trp_config *config)
{
    spec->layout = &layout;
    spec->vocab_size = 50304;
    spec->hidden_size = 4096;
    spec->intermediate_size = 11008;
    spec->num_layers = spec->num_heads = 32;
    spec->max_position_embeddings = 2048;
    spec->norm_eps = 1e-5;
    spec->eos_token_id = 50279;

    trp_read_llama_like(spec, config, TRP_OUTPUT_NORM);
    trp_config_bool(config, "attention_bias", &spec->qkv_bias);
    spec->o_bias = spec->qkv_bias;
}

void trp_family_olmo2(trp_model_spec *spec, trp_config *config)
{
    read_olmo(spec, config);
    trp_config_rope(config, spec, (trp_rope_options){0});
}

void trp_family_olmo3(trp_model_spec *spec, trp_config *config)
{
    enum { THETA = 500000 };
    int64_t window = 4096;
    read_olmo(spec, config);
    trp_config_int(config, "sliding_window", 1, INT32_MAX, &window);
    trp_config_window_pattern(config, spec, window, 4, 3);
    /* No key at the top of config.json gives the sliding layers their theta. */
    trp_config_rope_by_layer_type(
        config, spec, (trp_rope_options){.theta_default = THETA},
        (trp_rope_options){.theta_key = "", .theta_default = THETA, .unscaled = true});
    float theta = THETA;
    trp_config_positive(config, "rope_theta", true, &theta);
    if (theta != THETA && !trp_meta_get(config->json, "rope_parameters"))
        trp_notice_once(
            "config.json: as in transformers 5, olmo3's sliding layers ignore "
            "\"rope_theta\" and use %d; \"rope_parameters\" can give each layer type its own",
            THETA);
}
