/* What scoring keeps of one position's logits. Slices of the vocabulary merge, so the logits never
 * have to be in one place. */
#pragma once

#include <float.h>

#include "simd/kernel.h"

typedef struct {
    int64_t cell, target; /* the position that predicts, and the token that it should */
    trp_softmax softmax;
    float target_logit; /* 0 until the slice with the target is added */
    /* Against a reference model, if compared: */
    float loss_diff, kl; /* this loss minus its; KL(reference || model) */
    bool compared, top1_agrees;
    bool weighted; /* the target has an entry in loss_weights, which is weight */
    float weight;
} trp_score;

static inline trp_score trp_score_start(int64_t cell, int64_t target)
{
    return (trp_score){cell, target, {-FLT_MAX, 0, 0}, 0, 0, 0, false, false, false, 0};
}

/* Adds the logits of the ids from first to first + n - 1, with n > 0, in F32, F16 or BF16. For the
 * lowest id to win a tie, slices come in rising order. */
void trp_score_add(trp_score *score, const void *logits, trp_dtype dtype, int64_t first, size_t n);
/* Adds what another score of the same position has of higher ids. */
void trp_score_merge(trp_score *score, const trp_score *higher);

double trp_score_loss(const trp_score *score);

/* Adds n logits of two models, and overwrites them. The softmax of `differences` then has the
 * reference's max, and as its sum that of exp(reference - max) * (reference - model), so that
 * trp_score_merge joins its slices too. */
void trp_score_add_differences(trp_score *differences, float *logits, float *reference, size_t n);
/* Sets the comparison, once all three have the whole vocabulary. */
void trp_score_compare(trp_score *score, const trp_score *reference, const trp_score *differences);
