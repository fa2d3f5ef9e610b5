/* Phi-3 and Phi-4: Llama with fused projections, partial RoPE and LongRoPE. */
#include "model/families/families.h"

static const trp_weight_layout layout = {
    TRP_LLAMA_MODULES,
    TRP_LLAMA_NORMS,
    .qkv_proj = "layers.#.self_attn.qkv_proj",
    .gate_up_proj = "layers.#.mlp.gate_up_proj",
};

void trp_family_phi3(trp_model_spec *spec, trp_config *config)
{
    spec->layout = &layout;
    spec->vocab_size = 32064;
    spec->hidden_size = 3072;
    spec->intermediate_size = 8192;
    spec->num_layers = spec->num_heads = 32;
    spec->max_position_embeddings = 4096;
    spec->norm_eps = 1e-5;
    spec->bos_token_id = 1;
    spec->eos_token_id = 32000;

    trp_read_llama_like(spec, config, TRP_PRE_NORM);
    trp_config_rope(config, spec,
                    (trp_rope_options){
                        .partial_default = 1, .original_default = 4096, .longrope_aliases = true});
    trp_config_uniform_window(config, spec, 0);
    trp_config_auto_map(config, spec, "Phi3ForCausalLM");
}
