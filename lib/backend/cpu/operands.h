/* Copies of a linear layer's inputs and weights, in the form that a product reads: rounded as the
 * device's precision asks, and in BF16 if the device has native_bf16, else in F32. */
#pragma once

#include "backend/cpu/cpu.h"

/* The most values in a row of an operand. */
enum { TRP_MAX_OPERAND_ROW = 1536 };

/* The weights of count outputs of a fused layer from output first on, and of depth inputs from
 * input k on. */
typedef struct {
    const trp_fused_linear *linear;
    int64_t first, count, k, depth;
} trp_weight_block;

/* Makes operand a dense copy of in. */
void trp_pack_inputs(const trp_device *device, void *operand, trp_view in);

/* Makes operand [count, depth], or [depth, count] if the checkpoint has the weights transposed.
 * Its rows are stride values apart. */
void trp_pack_weights(const trp_device *device, void *operand, int64_t stride,
                      trp_weight_block block);

/* Makes panels [depth, panel_width], one after the other, with zeros after the last output. staging
 * has room for one panel. */
void trp_pack_panels(const trp_device *device, float *panels, float *staging,
                     trp_weight_block block);

/* The biases of count outputs from output first on, and zeros for a panel's width; NULL if none of
 * those outputs has one. */
const float *trp_pack_biases(const trp_fused_linear *linear, int64_t first, int64_t count,
                             trp_arena *arena);
