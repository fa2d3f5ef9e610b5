/* The tensors of torchtitan's Llama and Qwen3, under the names and in the order of transformers.
 * Meta's own Llama files have the names and the order of torchtitan's. */
#pragma once

#include "record/record.h"

typedef struct {
    const char *model_type;
    int64_t num_heads, num_kv_heads, head_dim;
} trp_torchtitan_model;

/* Whether this is torchtitan's name for the first layer's o_proj weight. */
static inline bool trp_torchtitan_is_first_o_proj(const char *name)
{
    return trp_same(name, "layers.0.attention.wo.weight");
}

/* Replaces the tensors of weights, whose names have no prefix or wrapper. Those that change order
 * are copied to the arena. Refuses other families, and any parameter that it does not know. */
TRP_CHECKED int trp_torchtitan_convert(trp_record *weights, trp_torchtitan_model model,
                                       trp_arena *arena, trp_error *err);
