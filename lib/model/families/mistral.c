/* Mistral, and Ministral, which is Mistral with layer_types. */
#include "model/families/families.h"

static const trp_weight_layout layout = {TRP_LLAMA_MODULES, TRP_LLAMA_NORMS};

void trp_family_mistral(trp_model_spec *spec, trp_config *config)
{
    int64_t window = 4096;
    spec->layout = &layout;
    spec->vocab_size = 32000;
    spec->hidden_size = 4096;
    spec->intermediate_size = 14336;
    spec->num_layers = spec->num_heads = 32;
    spec->num_kv_heads = 8;
    spec->max_position_embeddings = 131072;
    spec->norm_eps = 1e-6;
    spec->bos_token_id = 1;
    spec->eos_token_id = 2;

    trp_read_llama_like(spec, config, TRP_PRE_NORM);
    trp_config_rope(config, spec, (trp_rope_options){0});
    trp_config_int(config, "sliding_window", 1, INT32_MAX, &window);
    trp_config_sliding_window(config, spec, window, 0);
}
