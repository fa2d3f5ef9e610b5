/* How a family's checkpoints name and fuse their tensors. */
#pragma once

#include "base/memory.h"

/* Each name is a module's, to which ".weight" or ".bias" is added; a name that ends with '_' gets
 * no dot, as in Transformer Engine's fc1_weight. '#' stands for a layer's number, '@' for an
 * expert's, and '|' separates alternatives. NULL is a module that the family lacks. */
struct trp_weight_layout {
    const char *prefix; /* of the base model, as "model."; a file may leave it out */
    const char *embed_tokens, *embed_positions, *embed_token_types, *embed_norm;
    const char *attention_norm, *q_proj, *k_proj, *v_proj, *q_norm, *k_norm, *o_proj;
    const char *mlp_norm, *gate_proj, *up_proj, *down_proj;
    const char *attention_output_norm, *mlp_output_norm; /* of TRP_SANDWICH_NORM */
    const char *final_norm, *head_dense, *head_norm, *lm_head, *lm_head_bias;
    const char *router, *expert_gate_proj, *expert_up_proj, *expert_down_proj;
    /* Whole tensor names, used if the file has them: the weights of all of a layer's experts, as
     * [experts, gate then up, hidden] and [experts, hidden, intermediate]. */
    const char *fused_experts_gate_up, *fused_experts_down;
    const char *inv_freq; /* a whole tensor name: RoPE frequencies that the file may hold */

    const char *qkv_proj;     /* in place of q_proj, k_proj and v_proj: the rows of q, k, then v */
    bool qkv_interleaved;     /* ...for each key-value head in turn: its query heads, k, then v */
    const char *gate_up_proj; /* in place of gate_proj and up_proj: the rows of gate, then up */
    bool transposed;          /* a layer's linear weights are [inputs, outputs], as in GPT-2 */
};

/* Takes the first of the alternatives in *names, and puts in the layer's number. *names becomes
 * NULL after the last. */
const char *trp_layout_next_name(const char **names, int64_t layer, trp_arena *arena);
/* kind is "weight" or "bias", or "" if module is a tensor's whole name. */
const char *trp_layout_tensor_name(const char *module, const char *kind, trp_arena *arena);
