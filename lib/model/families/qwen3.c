#include "model/families/families.h"

static const trp_weight_layout layout = {
    TRP_LLAMA_MODULES,
    TRP_LLAMA_NORMS,
    TRP_QK_NORMS,
};

void trp_family_qwen3(trp_model_spec *spec, trp_config *config)
{
    spec->layout = &layout;
    spec->vocab_size = 151936;
    spec->hidden_size = 4096;
    spec->intermediate_size = 22016;
    spec->num_layers = spec->num_heads = spec->num_kv_heads = 32;
    spec->head_dim = 128;
    spec->max_position_embeddings = 32768;
    spec->norm_eps = 1e-6;
    spec->qk_norm_per_head = true;

    trp_read_llama_like(spec, config, TRP_PRE_NORM);
    trp_config_rope(config, spec, (trp_rope_options){0});
    trp_read_qwen_windows(spec, config);
    trp_config_bool(config, "attention_bias", &spec->qkv_bias);
    spec->o_bias = spec->qkv_bias;
}
