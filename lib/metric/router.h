/* The sums behind aux_loss, the load-balancing loss of the Switch Transformer (Fedus et al., 2021).
 * They are over all tokens and sparse layers, so the sums of any parts add up to those of the
 * whole. */
#pragma once

#include "base/memory.h"

/* A zeroed struct is that of a model without experts. */
typedef struct {
    size_t experts;
    double
        *at; /* [2, experts]: how often each expert was chosen, then the sum of its probabilities */
} trp_router_sums;

/* The first sums that are added get a copy in the arena. False if the numbers of experts differ. */
TRP_CHECKED bool trp_router_sums_add(trp_router_sums *sums, trp_router_sums more, trp_arena *arena);

/* experts * the sum over experts of (share of tokens that chose it * its mean probability). */
double trp_aux_loss(trp_router_sums sums);
