/* SmolLM3: Llama in which some layers have no positions (NoPE). */
#include "model/families/families.h"

static const trp_weight_layout layout = {TRP_LLAMA_MODULES, TRP_LLAMA_NORMS};

static void read_layers_without_rope(trp_model_spec *spec, trp_config *config)
{
    int64_t interval = 4;
    trp_ints has_rope = {0}; /* despite the key's name */
    trp_config_int(config, "no_rope_layer_interval", 1, INT32_MAX, &interval);
    trp_config_ints(config, "no_rope_layers", &has_rope);
    bool listed = trp_meta_get(config->json, "no_rope_layers") != NULL;
    if (listed ? (int64_t)has_rope.count < spec->num_layers : !interval)
        trp_config_fail(config, "\"no_rope_layers\" must have a number for each layer");
    for (int64_t i = 0; !config->failed && i < spec->num_layers; i++)
        if (listed ? !has_rope.at[i] : (i + 1) % interval == 0)
            spec->layers[i].rope = TRP_NO_ROPE;
}

/* Without layer_types, the layers that slide are those without RoPE. */
static void read_windows(trp_model_spec *spec, trp_config *config)
{
    bool slides = false;
    int64_t window = 0;
    trp_config_bool(config, "use_sliding_window", &slides);
    if (slides)
        trp_config_int(config, "sliding_window", 1, INT32_MAX, &window);
    for (int64_t i = 0; i < spec->num_layers; i++)
        spec->layers[i].sliding_window = spec->layers[i].rope == TRP_NO_ROPE ? window : 0;
    trp_config_layer_types(config, spec, window);
}

void trp_family_smollm3(trp_model_spec *spec, trp_config *config)
{
    spec->layout = &layout;
    spec->vocab_size = 128256;
    spec->hidden_size = 2048;
    spec->intermediate_size = 11008;
    spec->num_layers = 36;
    spec->num_heads = 16;
    spec->num_kv_heads = 4;
    spec->max_position_embeddings = 32768;
    spec->norm_eps = 1e-6;
    spec->tie_word_embeddings = true;
    spec->bos_token_id = 128000;
    spec->eos_token_id = 128001;

    trp_read_llama_like(spec, config, TRP_PRE_NORM);
    trp_config_rope(config, spec, (trp_rope_options){.theta_default = 2e6});
    read_layers_without_rope(spec, config);
    read_windows(spec, config);
    trp_config_bool(config, "attention_bias", &spec->qkv_bias);
    spec->o_bias = spec->qkv_bias;
    trp_config_bool(config, "mlp_bias", &spec->mlp_bias);
}
