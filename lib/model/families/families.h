/* A family sets the defaults of its configuration class in transformers, then reads config.json
 * over them. families.c has the table from model_type to family. */
#pragma once

#include "model/config.h"
#include "model/layout.h"

/* spec starts as zeros, with its token ids TRP_UNSET. Errors stay in config. */
typedef void trp_family(trp_model_spec *spec, trp_config *config);

trp_family trp_family_bert, trp_family_esm, trp_family_gemma2, trp_family_gemma3,
    trp_family_gemma3_text, trp_family_gpt2, trp_family_gpt_neox, trp_family_granite,
    trp_family_internlm2, trp_family_llama, trp_family_mistral, trp_family_mixtral,
    trp_family_modernbert, trp_family_nv_esm, trp_family_olmo2, trp_family_olmo3, trp_family_olmoe,
    trp_family_phi3, trp_family_qwen2, trp_family_qwen3, trp_family_qwen3_moe, trp_family_roberta,
    trp_family_smollm3, trp_family_xlm_roberta;

/* What Llama shares with its descendants, RoPE aside: RMSNorm, grouped queries, a gated MLP. */
void trp_read_llama_like(trp_model_spec *spec, trp_config *config, trp_norm_placement placement);
/* All of LlamaConfig, with its defaults. */
void trp_read_llama(trp_model_spec *spec, trp_config *config);
/* use_sliding_window, sliding_window and max_window_layers, as Qwen has them. */
void trp_read_qwen_windows(trp_model_spec *spec, trp_config *config);

/* Members of a trp_weight_layout that several families share. */
#define TRP_LLAMA_MODULES                                                                          \
    .prefix = "model.", .embed_tokens = "embed_tokens", .q_proj = "layers.#.self_attn.q_proj",     \
    .k_proj = "layers.#.self_attn.k_proj", .v_proj = "layers.#.self_attn.v_proj",                  \
    .o_proj = "layers.#.self_attn.o_proj", .gate_proj = "layers.#.mlp.gate_proj",                  \
    .up_proj = "layers.#.mlp.up_proj", .down_proj = "layers.#.mlp.down_proj",                      \
    .final_norm = "norm", .lm_head = "lm_head"
#define TRP_LLAMA_NORMS                                                                            \
    .attention_norm = "layers.#.input_layernorm", .mlp_norm = "layers.#.post_attention_layernorm"
#define TRP_QK_NORMS .q_norm = "layers.#.self_attn.q_norm", .k_norm = "layers.#.self_attn.k_norm"
#define TRP_EXPERT_MODULES                                                                         \
    .router = "layers.#.mlp.gate", .expert_gate_proj = "layers.#.mlp.experts.@.gate_proj",         \
    .expert_up_proj = "layers.#.mlp.experts.@.up_proj",                                            \
    .expert_down_proj = "layers.#.mlp.experts.@.down_proj",                                        \
    .fused_experts_gate_up = "layers.#.mlp.experts.gate_up_proj",                                  \
    .fused_experts_down = "layers.#.mlp.experts.down_proj"
/* Of Transformer Engine's TransformerLayer, but for fc1, which is up_proj or gate_up_proj. */
#define TRP_TRANSFORMER_ENGINE_MODULES(layer)                                                      \
    .attention_norm = layer "self_attention.layernorm_qkv.layer_norm_",                            \
    .qkv_proj = layer "self_attention.layernorm_qkv", .qkv_interleaved = true,                     \
    .o_proj = layer "self_attention.proj", .mlp_norm = layer "layernorm_mlp.layer_norm_",          \
    .down_proj = layer "layernorm_mlp.fc2_"
#define TRP_BERT_MODULES                                                                           \
    .embed_tokens = "embeddings.word_embeddings",                                                  \
    .embed_positions = "embeddings.position_embeddings",                                           \
    .q_proj = "encoder.layer.#.attention.self.query",                                              \
    .k_proj = "encoder.layer.#.attention.self.key",                                                \
    .v_proj = "encoder.layer.#.attention.self.value",                                              \
    .o_proj = "encoder.layer.#.attention.output.dense",                                            \
    .up_proj = "encoder.layer.#.intermediate.dense", .down_proj = "encoder.layer.#.output.dense"
