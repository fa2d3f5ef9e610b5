#include "model/families/families.h"

static const trp_weight_layout layout = {TRP_LLAMA_MODULES, TRP_LLAMA_NORMS, TRP_QK_NORMS,
                                         TRP_EXPERT_MODULES};

void trp_family_olmoe(trp_model_spec *spec, trp_config *config)
{
    spec->layout = &layout;
    spec->vocab_size = 50304;
    spec->hidden_size = spec->intermediate_size = 2048;
    spec->num_layers = spec->num_heads = 16;
    spec->num_experts = 64;
    spec->experts_per_token = 8;
    spec->max_position_embeddings = 4096;
    spec->norm_eps = 1e-5;
    spec->eos_token_id = 50279;

    trp_config_require(config, "clip_qkv", NULL);
    trp_read_llama_like(spec, config, TRP_PRE_NORM);
    trp_config_rope(config, spec, (trp_rope_options){0});
    trp_config_bool(config, "attention_bias", &spec->qkv_bias);
    spec->o_bias = spec->qkv_bias;
    trp_config_bool(config, "norm_topk_prob", &spec->norm_topk_prob);
    for (int64_t i = 0; i < spec->num_layers; i++)
        spec->layers[i].sparse = true;
    trp_config_experts(config, spec);
}
