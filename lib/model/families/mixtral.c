#include "model/families/families.h"

/* Published checkpoints call the sparse block block_sparse_moe, and transformers 5 calls it mlp. */
#define IN_BLOCK(name) "layers.#.block_sparse_moe." name "|layers.#.mlp." name

static const trp_weight_layout layout = {
    TRP_LLAMA_MODULES,
    TRP_LLAMA_NORMS,
    .router = IN_BLOCK("gate"),
    .expert_gate_proj = IN_BLOCK("experts.@.w1"),
    .expert_up_proj = IN_BLOCK("experts.@.w3"),
    .expert_down_proj = IN_BLOCK("experts.@.w2"),
    .fused_experts_gate_up = IN_BLOCK("experts.gate_up_proj"),
    .fused_experts_down = IN_BLOCK("experts.down_proj"),
};

void trp_family_mixtral(trp_model_spec *spec, trp_config *config)
{
    spec->layout = &layout;
    spec->vocab_size = 32000;
    spec->hidden_size = 4096;
    spec->intermediate_size = 14336;
    spec->num_layers = spec->num_heads = 32;
    spec->num_kv_heads = spec->num_experts = 8;
    spec->experts_per_token = 2;
    spec->norm_topk_prob = true;
    spec->max_position_embeddings = 131072;
    spec->norm_eps = 1e-5;
    spec->bos_token_id = 1;
    spec->eos_token_id = 2;

    trp_read_llama_like(spec, config, TRP_PRE_NORM);
    trp_config_rope(config, spec, (trp_rope_options){.theta_default = 1e6});
    trp_config_uniform_window(config, spec, 0);
    for (int64_t i = 0; i < spec->num_layers; i++)
        spec->layers[i].sparse = true;
    trp_config_experts(config, spec);
}
