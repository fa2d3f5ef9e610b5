/* The mixture of experts of a sparse layer, with an all-gather token dispatcher as in Megatron.
 *
 * Tensor-parallel ranks, which have the same rows, each route a share of them. Then the ranks of
 * etp_ep work in rounds. Each puts some rows into its slot of a buffer, and they all-gather the
 * rows and their routes. Each runs its own experts, and an all-reduce adds up the results. */
#pragma once

#include "model/pass.h"
#include "model/router.h"

/* What the sparse layers keep during a pass. */
typedef struct {
    trp_pass *pass;
    trp_shard rows;       /* of pass->x: those that this rank routes */
    int64_t slot, rounds; /* a rank sends slot rows a round; no rounds if no rank has a pass */

    /* In host memory. */
    trp_route *routes;       /* [rounds, ranks, slot, experts_per_token], of the latest layer */
    const trp_route *replay; /* NULL, or routes whose experts override the router's choice */
    const int32_t
        *multiplicity;    /* of each row of pass->x, 0 for padding; NULL without router_sums */
    float *probabilities; /* [slot, num_experts] */
    /* The rows of a round that go to this rank's expert e, and their weights, are those from
     * starts[e] to starts[e + 1] - 1. */
    int64_t *starts;
    int32_t *sorted_rows;
    float *sorted_weights;

    /* On the device. */
    int32_t *device_rows;
    float *device_weights;
    trp_view logits;                 /* the router's, of a slot */
    trp_view inputs, outputs;        /* [ranks * slot, hidden_size] */
    trp_view selected, intermediate; /* of the rows of one expert */
} trp_moe;

/* A collective of etp_ep, if this pipeline stage has a sparse layer. */
trp_moe trp_moe_begin(trp_pass *pass);

/* Adds experts(norm(x)) to this rank's share of the rows of pass->x, and zeroes the other rows. An
 * all-reduce over tp then completes the layer. */
void trp_moe_forward(trp_moe *moe, const trp_layer *layer);
