#include "model/families/families.h"

static const trp_weight_layout layout = {
    .prefix = "esm.",
    TRP_BERT_MODULES,
    .embed_norm = "embeddings.layer_norm",
    .attention_norm = "encoder.layer.#.attention.LayerNorm",
    .mlp_norm = "encoder.layer.#.LayerNorm",
    .final_norm = "encoder.emb_layer_norm_after",
    .head_dense = "lm_head.dense",
    .head_norm = "lm_head.layer_norm",
    .lm_head = "lm_head.decoder",
    .lm_head_bias = "lm_head",
    .inv_freq = "rotary_emb.inv_freq|rotary_embeddings.inv_freq"
                "|encoder.layer.*.attention.self.rotary_embeddings.inv_freq"
                "|encoder.layer.0.attention.self.rotary_embeddings.inv_freq",
};

void trp_family_esm(trp_model_spec *spec, trp_config *config)
{
    spec->layout = &layout;
    spec->masked_lm = true;
    spec->hidden_size = 768;
    spec->intermediate_size = 3072;
    spec->num_layers = spec->num_heads = 12;
    spec->max_position_embeddings = 1026;
    spec->norm_eps = 1e-12;
    spec->norm_bias = spec->qkv_bias = spec->o_bias = spec->mlp_bias = true;
    spec->head_dense_bias = spec->tie_word_embeddings = true;
    spec->head_activation = TRP_GELU;

    trp_config_int(config, "intermediate_size", 1, TRP_MAX_SIZE, &spec->intermediate_size);
    trp_config_common(config, spec);
    trp_config_norm_eps(config, "layer_norm_eps", &spec->norm_eps);
    trp_config_bool(config, "emb_layer_norm_before", &spec->embed_norm);
    trp_config_bool(config, "token_dropout", &spec->token_dropout);
    if (spec->token_dropout && spec->mask_token_id == TRP_UNSET)
        trp_config_fail(config, "there is no \"mask_token_id\"");
    trp_config_layers(config, spec, (trp_layer_spec){.activation = TRP_GELU});
    if (trp_same(trp_meta_get(config->json, "position_embedding_type"), "\"rotary\""))
        trp_config_rope(config, spec, (trp_rope_options){.unscaled = true});
    else
        trp_config_positions_after_pad(config, spec);
}
