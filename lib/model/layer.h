/* A transformer layer: attention, the MLP, and the norms and residual connections around them. */
#pragma once

#include "model/attention.h"
#include "model/moe.h"

/* What all layers of a pass use in turn. */
typedef struct {
    trp_self_attention attention;
    trp_moe moe;
    trp_view intermediate; /* of a chunk of the MLP */
    trp_view branch;       /* the output of attention or the MLP, where a norm follows it */
} trp_layer_buffers;

trp_layer_buffers trp_layer_buffers_new(trp_pass *pass);

/* Takes pass->x through model->layers[index]. */
void trp_layer_forward(trp_pass *pass, trp_layer_buffers *buffers, int64_t index);
