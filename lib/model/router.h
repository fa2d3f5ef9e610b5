/* Top-k routing: from the router's logits of a token to its experts and their weights. */
#pragma once

#include "model/spec.h"

/* One of the experts that a token goes to. */
typedef struct {
    int32_t expert; /* -1 for none */
    float weight;
} trp_route;

/* Turns logits [num_experts] into probabilities, in place, and fills routes [experts_per_token]
 * with the most probable experts; or with those of replay, unless that is NULL. */
void trp_router_choose(trp_route *routes, float *logits, const trp_model_spec *spec,
                       const trp_route *replay);
