/* Reads the keys of config.json, for the functions in model/families.
 *
 * Each reader takes a value that holds the family's default, and leaves it if the key is absent.
 * No reader returns an error: the first one is kept in the trp_config, and later ones are dropped.
 */
#pragma once

#include "model/spec.h"

/* Sizes stay far enough below 2^31 that their products fit. */
enum {
    TRP_MAX_SIZE = 1 << 24,
    TRP_MAX_LAYERS = 4096,
    TRP_MAX_HEADS = 4096,
    TRP_MAX_EXPERTS = 4096,
    TRP_MAX_HEAD_DIM = 4096
};

typedef struct {
    const trp_meta *json;
    trp_arena *arena;
    trp_error *err;
    bool failed;
} trp_config;

/* Fails with a message, unless an earlier error is kept. */
#define trp_config_fail(config, ...)                                                               \
    ((void)((config)->failed = (config)->failed || trp_fail((config)->err, __VA_ARGS__) < 0))

/* One key. As in Python, null is 0 or false. */
void trp_config_int(trp_config *config, const char *key, int64_t min, int64_t max, int64_t *value);
void trp_config_bool(trp_config *config, const char *key, bool *value);
/* A number above 0. If nullable, null gives 0. */
void trp_config_positive(trp_config *config, const char *key, bool nullable, float *value);
/* A list of integers from 0 up, which lives in the arena. Null leaves the value. */
void trp_config_ints(trp_config *config, const char *key, trp_ints *value);
void trp_config_norm_eps(trp_config *config, const char *key, double *value);
void trp_config_activation(trp_config *config, const char *key, trp_activation *value);
/* Refuses the key unless it is absent, null, or this JSON text, which may be NULL. */
void trp_config_require(trp_config *config, const char *key, const char *json);

/* From here on, reads the object under this key in place of config.json. */
void trp_config_enter(trp_config *config, const char *key);

/* Several keys, in the order in which a family calls for them. */

/* num_key_value_heads and head_dim, in a family with grouped-query attention. */
void trp_config_gqa(trp_config *config, trp_model_spec *spec);
/* vocab_size, hidden_size, num_hidden_layers, num_attention_heads, max_position_embeddings, tied
 * embeddings and the special ids. Sizes that are still 0 get their usual values. */
void trp_config_common(trp_config *config, trp_model_spec *spec);
/* Makes every layer a copy of this one. An attention_scale of 0 becomes 1 / sqrt(head_dim). */
void trp_config_layers(trp_config *config, trp_model_spec *spec, trp_layer_spec layer);
/* Gives a window to the layers that layer_types names; without that key, to those whose
 * sliding_window is not 0. It is an error if there are such layers and window is 0. */
void trp_config_layer_types(trp_config *config, trp_model_spec *spec, int64_t window);
/* The same, where by default the layers from first on slide, or none if window is 0. */
void trp_config_sliding_window(trp_config *config, trp_model_spec *spec, int64_t window,
                               int64_t first);
/* The same, where by default layer i slides unless i % period is full. */
void trp_config_window_pattern(trp_config *config, trp_model_spec *spec, int64_t window,
                               int64_t period, int64_t full);
/* Gives all layers the key sliding_window, or else this window, in a family without layer_types. */
void trp_config_uniform_window(trp_config *config, trp_model_spec *spec, int64_t window);
/* Learned positions that begin at pad_token_id + 1, as in RoBERTa and ESM-1. */
void trp_config_positions_after_pad(trp_config *config, trp_model_spec *spec);

/* The number of experts, under either of its names, and num_experts_per_tok. Call this once the
 * sparse layers are marked. An expert_intermediate_size of 0 becomes intermediate_size. */
void trp_config_experts(trp_config *config, trp_model_spec *spec);

/* Says that the family implements this Python class, so that an auto_map with it is no surprise. */
void trp_config_auto_map(const trp_config *config, trp_model_spec *spec, const char *class_name);

/* How a family's RoPE differs from Llama's; zeros if it does not. */
typedef struct {
    const char *theta_key;   /* in place of rope_theta */
    double theta_default;    /* in place of 10000 */
    const char *partial_key; /* in place of partial_rotary_factor */
    double partial_default;  /* 0 if the family always rotates whole heads */
    bool unscaled;           /* the family ignores rope_scaling and rope_parameters */
    bool dynamic; /* accept dynamic NTK scaling, up to the length where it starts to act */
    double original_default; /* of original_max_position_embeddings; it overrides rope_parameters */
    bool longrope_aliases;   /* the types su and yarn mean longrope, as in Phi-3 */
} trp_rope_options;

void trp_config_rope(trp_config *config, trp_model_spec *spec, trp_rope_options options);
/* In a family whose rope_parameters has an object for each layer type. Call this once the layers
 * have their windows: those that slide get spec->local_rope. Here unscaled ignores only
 * rope_scaling. */
void trp_config_rope_by_layer_type(trp_config *config, trp_model_spec *spec, trp_rope_options full,
                                   trp_rope_options sliding);
