#include "model/families/families.h"

static const trp_weight_layout layout = {TRP_LLAMA_MODULES, TRP_LLAMA_NORMS, TRP_QK_NORMS,
                                         TRP_EXPERT_MODULES};

static void read_sparse_layers(trp_model_spec *spec, trp_config *config)
{
    int64_t step = 1;
    trp_ints dense = {0};
    trp_config_int(config, "decoder_sparse_step", 1, INT32_MAX, &step);
    if (!step)
        trp_config_fail(config, "\"decoder_sparse_step\" is null");
    trp_config_ints(config, "mlp_only_layers", &dense);
    for (int64_t i = 0; step && i < spec->num_layers; i++)
        spec->layers[i].sparse = (i + 1) % step == 0;
    for (size_t i = 0; !config->failed && i < dense.count; i++)
        if (dense.at[i] < spec->num_layers)
            spec->layers[dense.at[i]].sparse = false;
}

void trp_family_qwen3_moe(trp_model_spec *spec, trp_config *config)
{
    bool slides = false;
    spec->layout = &layout;
    spec->vocab_size = 151936;
    spec->hidden_size = 2048;
    spec->intermediate_size = 6144;
    spec->num_layers = 24;
    spec->num_heads = 32;
    spec->num_kv_heads = 4;
    spec->num_experts = 128;
    spec->experts_per_token = 8;
    spec->expert_intermediate_size = 768;
    spec->max_position_embeddings = 32768;
    spec->norm_eps = 1e-6;
    spec->qk_norm_per_head = true;

    trp_read_llama_like(spec, config, TRP_PRE_NORM);
    trp_config_rope(config, spec, (trp_rope_options){0});
    trp_config_bool(config, "use_sliding_window", &slides);
    if (slides)
        trp_config_uniform_window(config, spec, 4096);
    trp_config_bool(config, "attention_bias", &spec->qkv_bias);
    spec->o_bias = spec->qkv_bias;
    trp_config_int(config, "moe_intermediate_size", 1, TRP_MAX_SIZE,
                   &spec->expert_intermediate_size);
    trp_config_bool(config, "norm_topk_prob", &spec->norm_topk_prob);
    read_sparse_layers(spec, config);
    trp_config_experts(config, spec);
}
