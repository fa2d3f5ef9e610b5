#include "simd/score.h"

#include <math.h>

void trp_score_add(trp_score *score, const void *logits, trp_dtype dtype, int64_t first, size_t n)
{
    trp_score slice = {.softmax = trp_kernel->softmax(logits, dtype, n)};
    slice.softmax.argmax += first;
    if (score->target >= first && score->target - first < (int64_t)n)
        slice.target_logit = (float)trp_real_at(logits, dtype, (size_t)(score->target - first));
    trp_score_merge(score, &slice);
}

void trp_score_merge(trp_score *score, const trp_score *higher)
{
    bool wins = higher->softmax.max > score->softmax.max;
    trp_softmax top = wins ? higher->softmax : score->softmax;
    trp_softmax other = wins ? score->softmax : higher->softmax;
    if (other.sum != 0)
        top.sum += other.sum * exp((double)other.max - top.max);
    score->softmax = top;
    score->target_logit += higher->target_logit;
}

double trp_score_loss(const trp_score *score)
{
    return (double)score->softmax.max - score->target_logit + log(score->softmax.sum);
}

void trp_score_add_differences(trp_score *differences, float *logits, float *reference, size_t n)
{
    enum { LANES = 8 }; /* separate sums, which the compiler can keep in vectors */
    trp_score slice = trp_score_start(0, 0);
    double sums[LANES] = {0};
    for (size_t i = 0; i < n; i++)
        logits[i] = reference[i] - logits[i];
    trp_kernel->softmax_step(reference, n, &slice.softmax.max);
    size_t i = 0;
    for (; i + LANES <= n; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            sums[lane] += reference[i + lane] * logits[i + lane];
    for (; i < n; i++)
        sums[0] += reference[i] * logits[i];
    for (size_t lane = 0; lane < LANES; lane++)
        slice.softmax.sum += sums[lane];
    trp_score_merge(differences, &slice);
}

/* With r and m the two models' logits, KL is E[r - m] - logsumexp(r) + logsumexp(m). */
void trp_score_compare(trp_score *score, const trp_score *reference, const trp_score *differences)
{
    const trp_softmax *m = &score->softmax, *r = &reference->softmax;
    double kl =
        differences->softmax.sum / r->sum + ((double)m->max - r->max) + log(m->sum / r->sum);
    score->kl = kl < 0 ? 0 : (float)kl;
    score->loss_diff = (float)(trp_score_loss(score) - trp_score_loss(reference));
    score->top1_agrees = m->argmax == r->argmax;
    score->compared = true;
}
