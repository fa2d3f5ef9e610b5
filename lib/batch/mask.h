/* Masked language modelling: which tokens are chosen, and what becomes of them. */
#pragma once

#include "base/random.h"
#include "batch/options.h"
#include "batch/piece.h"

/* Checks that the vocabulary tells all that masking needs. */
TRP_CHECKED int trp_mask_check(const trp_pack_options *options, const trp_vocab *vocab,
                               trp_error *err);

/* The tokens of one piece, as the batch holds them. */
typedef struct {
    int32_t *ids;
    int32_t *labels; /* at first, each token's label if it is chosen; -100 is never chosen */
    const trp_piece *piece;
} trp_mask_row;

/* --rng counter. */
void trp_mask_counter(const trp_pack_options *options, const trp_mask_row *row);

/* How many numbers --rng torch draws for a batch. */
int64_t trp_mask_draws(const trp_pack_options *options, size_t rows, int64_t longest);

/* The one generator of --rng torch. A zeroed struct is seeded on first use. */
typedef struct {
    trp_twister now, at_step; /* at_step lets a batch of this step be built again */
    bool seeded;
} trp_torch_rng;

/* --rng torch, for all rows of a batch. Batches come in order, but for repeats within a step. */
void trp_mask_torch(const trp_pack_options *options, trp_torch_rng *rng, const trp_batch_plan *plan,
                    const trp_mask_row *rows, trp_arena *arena);
