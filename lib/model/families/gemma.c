/* Gemma 2, and the language model of Gemma 3. */
#include <math.h>

#include "model/families/families.h"

#define GEMMA_NORMS                                                                                \
    .attention_norm = "layers.#.input_layernorm",                                                  \
    .attention_output_norm = "layers.#.post_attention_layernorm",                                  \
    .mlp_norm = "layers.#.pre_feedforward_layernorm",                                              \
    .mlp_output_norm = "layers.#.post_feedforward_layernorm"

static const trp_weight_layout gemma2_layout = {TRP_LLAMA_MODULES, GEMMA_NORMS};

static const trp_weight_layout gemma3_layout = {
    TRP_LLAMA_MODULES,
    GEMMA_NORMS,
    TRP_QK_NORMS,
};

/* By default, the last of every period layers has full attention. */
static void read_gemma(trp_model_spec *spec, trp_config *config, float attention_softcap,
                       int64_t period)
{
    trp_layer_spec layer = {.attention_softcap = attention_softcap,
                            .norm_placement = TRP_SANDWICH_NORM,
                            .activation = TRP_GELU_TANH};
    float query_scalar = 256;
    int64_t window = 4096;
    spec->hidden_size = 2304;
    spec->intermediate_size = 9216;
    spec->num_layers = 26;
    spec->num_heads = 8;
    spec->num_kv_heads = 4;
    spec->head_dim = 256;
    spec->norm_eps = 1e-6;
    spec->rms_norm = spec->zero_centered_norm = spec->tie_word_embeddings = true;
    spec->eos_token_id = 1;
    spec->bos_token_id = 2;

    trp_config_require(config, "use_bidirectional_attention", "false");
    trp_config_int(config, "intermediate_size", 1, TRP_MAX_SIZE, &spec->intermediate_size);
    trp_config_gqa(config, spec);
    trp_config_common(config, spec);
    spec->embedding_scale = sqrtf((float)spec->hidden_size);
    trp_config_norm_eps(config, "rms_norm_eps", &spec->norm_eps);
    trp_config_bool(config, "attention_bias", &spec->qkv_bias);
    spec->o_bias = spec->qkv_bias;
    trp_config_positive(config, "final_logit_softcapping", true, &spec->logit_softcap);
    trp_config_positive(config, "attn_logit_softcapping", true, &layer.attention_softcap);
    trp_config_positive(config, "query_pre_attn_scalar", false, &query_scalar);
    layer.attention_scale = 1 / sqrtf(query_scalar);
    trp_config_activation(config, "hidden_activation", &layer.activation);
    trp_config_layers(config, spec, layer);
    trp_config_int(config, "sliding_window", 1, INT32_MAX, &window);
    trp_config_window_pattern(config, spec, window, period, period - 1);
}

void trp_family_gemma2(trp_model_spec *spec, trp_config *config)
{
    spec->layout = &gemma2_layout;
    spec->vocab_size = 256000;
    spec->max_position_embeddings = 8192;
    spec->logit_softcap = 30;

    read_gemma(spec, config, 50, 2);
    trp_config_rope(config, spec, (trp_rope_options){0});
}

void trp_family_gemma3_text(trp_model_spec *spec, trp_config *config)
{
    int64_t period = 6;
    spec->layout = &gemma3_layout;
    spec->vocab_size = 262208;
    spec->max_position_embeddings = 131072;
    spec->qk_norm_per_head = true;

    trp_config_require(config, "attn_logit_softcapping", NULL); /* transformers ignores it */
    trp_config_int(config, "sliding_window_pattern", 1, INT32_MAX, &period);
    read_gemma(spec, config, 0, period);
    trp_config_rope_by_layer_type(
        config, spec, (trp_rope_options){.theta_default = 1e6},
        (trp_rope_options){.theta_key = "rope_local_base_freq", .unscaled = true});
}

/* The model that also reads images, of which only the language model runs. */
void trp_family_gemma3(trp_model_spec *spec, trp_config *config)
{
    bool tied = true;
    trp_config_bool(config, "tie_word_embeddings", &tied);
    trp_config_enter(config, "text_config");
    trp_config_require(config, "model_type", "\"gemma3_text\"");
    trp_config_require(config, "final_logit_softcapping", NULL); /* transformers ignores it here */
    trp_family_gemma3_text(spec, config);
    spec->tie_word_embeddings = tied;

    trp_weight_layout *layout = trp_arena_copy(config->arena, &gemma3_layout, sizeof *layout);
    layout->prefix = "model.language_model.|language_model.model.|language_model.";
    spec->layout = layout;
}
