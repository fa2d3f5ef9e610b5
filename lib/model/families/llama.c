#include "model/families/families.h"

static const trp_weight_layout layout = {TRP_LLAMA_MODULES, TRP_LLAMA_NORMS};

/* BioNeMo's Llama has the same model_type, so only the tensors' names tell it apart. */
static const trp_weight_layout transformer_engine_layout = {
    .prefix = "model.",
    .embed_tokens = "embed_tokens",
    TRP_TRANSFORMER_ENGINE_MODULES("layers.#."),
    .gate_up_proj = "layers.#.layernorm_mlp.fc1_",
    .final_norm = "norm",
    .lm_head = "lm_head",
    .inv_freq = "rotary_emb.inv_freq",
};

/* NULL, or a setting with which BioNeMo's Llama and that of transformers give different results. */
static const char *transformer_engine_conflict(const trp_model_spec *spec, const trp_meta *json)
{
    const char *mask = trp_meta_get(json, "self_attn_mask_type");
    if (mask && !trp_same(mask, "\"padding_causal\"") && !trp_same(mask, "\"causal\""))
        return "a \"self_attn_mask_type\" other than causal or padding_causal";
    if (trp_meta_is_true(json, "zero_centered_gamma"))
        return "\"zero_centered_gamma\"";
    if (spec->layers->activation != TRP_SILU)
        return "a \"hidden_act\" other than silu, which BioNeMo ignores,";
    if (spec->rope.long_inv_freq)
        return "longrope";
    if (spec->rope.attention_factor != 1)
        return "yarn's \"attention_factor\", which BioNeMo ignores,";
    return NULL;
}

void trp_read_llama_like(trp_model_spec *spec, trp_config *config, trp_norm_placement placement)
{
    trp_layer_spec layer = {.norm_placement = placement, .activation = TRP_SILU};
    spec->rms_norm = true;
    trp_config_int(config, "intermediate_size", 1, TRP_MAX_SIZE, &spec->intermediate_size);
    trp_config_gqa(config, spec);
    trp_config_common(config, spec);
    trp_config_norm_eps(config, "rms_norm_eps", &spec->norm_eps);
    trp_config_activation(config, "hidden_act", &layer.activation);
    trp_config_layers(config, spec, layer);
}

void trp_read_llama(trp_model_spec *spec, trp_config *config)
{
    spec->layout = &layout;
    spec->vocab_size = 32000;
    spec->hidden_size = 4096;
    spec->intermediate_size = 11008;
    spec->num_layers = spec->num_heads = 32;
    spec->max_position_embeddings = 2048;
    spec->norm_eps = 1e-6;
    spec->bos_token_id = 1;
    spec->eos_token_id = 2;

    trp_read_llama_like(spec, config, TRP_PRE_NORM);
    trp_config_rope(config, spec, (trp_rope_options){0});
    trp_config_bool(config, "attention_bias", &spec->qkv_bias);
    spec->o_bias = spec->qkv_bias;
    trp_config_bool(config, "mlp_bias", &spec->mlp_bias);
}

void trp_family_llama(trp_model_spec *spec, trp_config *config)
{
    trp_read_llama(spec, config);
    trp_config_auto_map(config, spec, "NVLlamaForCausalLM");
    spec->other_layout = &transformer_engine_layout;
    if (!config->failed)
        spec->other_layout_conflict = transformer_engine_conflict(spec, config->json);
}
