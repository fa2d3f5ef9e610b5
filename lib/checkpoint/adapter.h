/* A LoRA adapter as peft saves it: adapter_config.json, and adapter_model.safetensors or .bin. */
#pragma once

#include "checkpoint/checkpoint.h"

/* One entry of rank_pattern or alpha_pattern. */
typedef struct {
    void *regex;
    double value;
} trp_adapter_pattern;

typedef struct {
    const char *base;          /* the path or hub name of its base model, or NULL */
    const char *base_revision; /* or NULL */
    trp_checkpoint checkpoint;

    /* Private. */
    double rank, alpha;
    bool rslora;
    trp_buf rank_patterns, alpha_patterns; /* of trp_adapter_pattern, in the file's order */
    trp_strings modules_to_save;
    trp_arena arena;
} trp_adapter;

bool trp_is_adapter(const char *folder);

/* Refuses by name any setting under which the adapter is more than W + scale * B A and saved
 * tensors. Close the adapter even if this fails. */
TRP_CHECKED int trp_adapter_open(trp_adapter *adapter, const char *folder, trp_error *err);
void trp_adapter_close(trp_adapter *adapter);

/* module is a name in the base model, such as model.layers.0.self_attn.q_proj. */
double trp_adapter_rank(const trp_adapter *adapter, const char *module);
double trp_adapter_scale(const trp_adapter *adapter, const char *module);

/* Whether the tensor of the base model with this name is within one of modules_to_save. */
bool trp_adapter_saves(const trp_adapter *adapter, const char *name);
