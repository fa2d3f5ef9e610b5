/* The architecture of a model: all that its config.json says about the forward pass. */
#pragma once

#include "record/meta.h"
#include "simd/kernel.h"

/* Where the norms of a layer stand; f is attention or the MLP. */
typedef enum {
    TRP_PRE_NORM,      /* x + f(norm(x)) */
    TRP_POST_NORM,     /* norm(x + f(x)), as in BERT */
    TRP_OUTPUT_NORM,   /* x + norm(f(x)), as in OLMo 2 */
    TRP_SANDWICH_NORM, /* x + output_norm(f(norm(x))), as in Gemma 2 */
} trp_norm_placement;

/* Which of a model's rotary position embeddings a layer has. */
typedef enum { TRP_GLOBAL_ROPE, TRP_LOCAL_ROPE, TRP_NO_ROPE } trp_rope_choice;

typedef struct {
    int64_t sliding_window;  /* a query sees the keys that are nearer than this; 0 for all */
    float attention_scale;   /* multiplies q . k before the softmax */
    float attention_softcap; /* as in trp_attention */
    trp_rope_choice rope;
    trp_norm_placement norm_placement;
    bool skips_attention_norm;
    bool parallel_residual;    /* the MLP reads the layer's input, not attention's output */
    trp_activation activation; /* of gate_proj, or of up_proj in an ungated MLP */
    bool sparse;               /* experts stand in for the MLP; only under TRP_PRE_NORM */
} trp_layer_spec;

/* Rotary position embeddings. Dimensions i and i + pairs of each head rotate together. */
typedef struct {
    int64_t pairs;          /* 0 if positions are not rotary */
    const float *inv_freq;  /* [pairs]; use that of trp_model_weights, which a file can override */
    float attention_factor; /* multiplies the cosines and sines */
    /* LongRoPE: a sequence with a position of long_position or more has these in place of inv_freq.
     */
    const float *long_inv_freq; /* or NULL */
    int64_t long_position;
} trp_rope_spec;

typedef struct trp_weight_layout trp_weight_layout; /* see model/layout.h */

typedef struct {
    const char *model_type;
    const trp_weight_layout *layout;
    const trp_weight_layout *other_layout; /* or NULL; used if the checkpoint has its names */
    const char *other_layout_conflict;     /* or NULL: a setting that rules other_layout out */
    bool masked_lm;                        /* attention is bidirectional; else causal */
    bool depends_on_length; /* though causal, a token's logits depend on how many follow it */
    bool unknown_auto_map;  /* config.json names Python code that the family does not stand for */

    int64_t vocab_size;
    int64_t padded_vocab_size; /* rows that the stored embedding and head may have instead */
    int64_t hidden_size, intermediate_size, num_heads, num_kv_heads, head_dim;
    int64_t num_layers;
    trp_layer_spec *layers; /* [num_layers] */

    /* Of the sparse layers; num_experts is 0 if there are none. */
    int64_t num_experts, experts_per_token, expert_intermediate_size;
    bool norm_topk_prob; /* the weights of a token's experts are scaled to add up to 1 */

    bool rms_norm; /* RMSNorm; else LayerNorm */
    double norm_eps;
    bool zero_centered_norm; /* a norm multiplies by 1 + weight */
    bool qk_norm_per_head;   /* q_norm and k_norm span one head; else all heads */
    bool norm_bias, qkv_bias, o_bias, mlp_bias, head_dense_bias;

    /* Factors of the token embeddings, of what attention and the MLP add to the residual stream,
     * and of the logits; and the soft cap of the logits. Each is 0 if the family has none. */
    float embedding_scale, residual_scale, logit_scale, logit_softcap;

    int64_t max_position_embeddings;
    int64_t context_length; /* the longest sequence by default */
    int64_t max_seqlen;     /* the longest at all; RoPE scaling can put it past context_length */
    int64_t max_position;   /* the largest position id that can be embedded */
    trp_rope_spec rope, local_rope; /* a family may have the second for its sliding layers */
    bool positions_after_pad; /* absolute positions start at pad_token_id + 1, as in RoBERTa */

    int64_t type_vocab_size;     /* 0 if there are no token types */
    bool token_types_are_tokens; /* transformers looks token_type_ids up in embed_tokens (GPT-2) */
    bool token_dropout;          /* ESM's: masks embed as zeros, and other tokens are scaled */
    bool embed_norm;             /* a norm follows the embeddings */
    bool tie_word_embeddings;
    trp_activation head_activation; /* of head_dense */

    int64_t bos_token_id, eos_token_id, pad_token_id, mask_token_id; /* or TRP_UNSET */
} trp_model_spec;

/* Fills spec from the object in config.json, by the function in model/families for its model_type.
 * A setting that changes the result and is not implemented is refused by name. What spec points to
 * lives in the arena. */
TRP_CHECKED int trp_model_spec_read(trp_model_spec *spec, const trp_meta *json, trp_arena *arena,
                                    trp_error *err);
