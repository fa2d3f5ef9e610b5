#include "model/router.h"

#include <float.h>

/* By falling probability. The lower expert wins a tie, and NaN still gives k different experts. */
static void top_k(trp_route *routes, int64_t k, const float *probabilities, int64_t experts)
{
    for (int32_t e = 0; e < experts; e++) {
        int64_t at = TRP_MIN(e, k);
        for (; at > 0 && probabilities[e] > routes[at - 1].weight; at--)
            if (at < k)
                routes[at] = routes[at - 1];
        if (at < k)
            routes[at] = (trp_route){e, probabilities[e]};
    }
}

void trp_router_choose(trp_route *routes, float *logits, const trp_model_spec *spec,
                       const trp_route *replay)
{
    int64_t k = spec->experts_per_token;
    float max = -FLT_MAX, chosen = 0;
    float sum = trp_kernel->softmax_step(logits, (size_t)spec->num_experts, &max);
    for (int64_t e = 0; e < spec->num_experts; e++)
        logits[e] /= sum;
    top_k(routes, k, logits, spec->num_experts);
    for (int64_t i = 0; i < k; i++) {
        if (replay)
            routes[i] = (trp_route){replay[i].expert, logits[replay[i].expert]};
        chosen += routes[i].weight;
    }
    for (int64_t i = 0; spec->norm_topk_prob && i < k; i++)
        routes[i].weight /= chosen;
}
