#include "metric/router.h"

bool trp_router_sums_add(trp_router_sums *sums, trp_router_sums more, trp_arena *arena)
{
    if (!more.experts)
        return true;
    if (!sums->experts)
        *sums = (trp_router_sums){more.experts,
                                  trp_arena_zeroed(arena, 2 * more.experts, sizeof(double))};
    if (sums->experts != more.experts)
        return false;
    for (size_t i = 0; i < 2 * more.experts; i++)
        sums->at[i] += more.at[i];
    return true;
}

double trp_aux_loss(trp_router_sums sums)
{
    const double *chosen = sums.at, *probabilities = sums.at + sums.experts;
    double tokens = 0, products = 0;
    for (size_t e = 0; e < sums.experts; e++) {
        tokens += probabilities[e]; /* a token's probabilities add up to 1 */
        products += chosen[e] * probabilities[e];
    }
    return (double)sums.experts * products / (tokens * tokens);
}
