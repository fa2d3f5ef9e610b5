/* Finds a model's weights in a checkpoint, under transformers' names for Llama. */
#pragma once

#include "backend/backend.h"
#include "model/spec.h"
#include "record/record.h"

typedef struct {
    trp_linear gate_proj, up_proj, down_proj; /* an ungated MLP has no gate_proj */
} trp_mlp_weights;

/* A module that the family lacks is absent: its weight's data is NULL. */
typedef struct {
    trp_norm attention_norm, q_norm, k_norm, attention_output_norm, mlp_norm, mlp_output_norm;
    trp_linear q_proj, k_proj, v_proj, o_proj;
    trp_mlp_weights mlp;
    trp_linear router;        /* this and the experts are those of a sparse layer */
    trp_mlp_weights *experts; /* [num_experts], in the arena */
} trp_layer_weights;

typedef struct {
    /* Present with layer 0. */
    trp_weight embed_tokens, embed_positions, embed_token_types;
    trp_norm embed_norm;

    trp_layer_weights *layers; /* [num_layers]; zeros outside the range that was asked for */
    const float *inv_freq;     /* [rope.pairs]: the checkpoint's if it has them, else the spec's */

    /* Present with the last layer, and applied in this order. */
    trp_norm final_norm;
    trp_linear head_dense;
    trp_norm head_norm;
    trp_linear lm_head;
} trp_model_weights;

/* Finds the weights of layers first_layer to end_layer - 1, and checks their shapes and types. Each
 * is a whole view into the checkpoint's memory, with fused weights taken apart and a padded
 * vocabulary cut to vocab_size. No tensor is read but inv_freq. layers lives in the arena. */
TRP_CHECKED int trp_model_weights_find(trp_model_weights *weights, const trp_model_spec *spec,
                                       const trp_record *checkpoint, int64_t first_layer,
                                       int64_t end_layer, trp_arena *arena, trp_error *err);
