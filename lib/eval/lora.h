/* Merges a LoRA adapter into the weights of its base model, in memory. */
#pragma once

#include "checkpoint/adapter.h"
#include "model/spec.h"

/* Replaces tensors of weights by the adapter's saved ones, and by W + scale * B A in float32. A
 * tied head and embedding part where peft changes only one. Fails if any tensor of the adapter has
 * no place in the model, unless it is an image encoder's. The result borrows from the adapter and
 * the arena.
 *
 * If the adapter brings a resized embedding, spec gets its vocab_size. */
TRP_CHECKED int trp_lora_merge(trp_record *weights, trp_model_spec *spec,
                               const trp_adapter *adapter, trp_arena *arena, trp_error *err);
