/* Granite: Llama with four constant factors. */
#include "model/families/families.h"

static const trp_weight_layout layout = {TRP_LLAMA_MODULES, TRP_LLAMA_NORMS};

void trp_family_granite(trp_model_spec *spec, trp_config *config)
{
    float attention_scale = 1, logits_divisor = 1;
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
    trp_config_positive(config, "embedding_multiplier", false, &spec->embedding_scale);
    trp_config_positive(config, "residual_multiplier", false, &spec->residual_scale);
    trp_config_positive(config, "attention_multiplier", false, &attention_scale);
    trp_config_positive(config, "logits_scaling", false, &logits_divisor);
    spec->logit_scale = 1 / logits_divisor;
    for (int64_t i = 0; i < spec->num_layers; i++)
        spec->layers[i].attention_scale = attention_scale;
}
