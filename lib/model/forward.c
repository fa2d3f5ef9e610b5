/* One pipeline stage of a forward pass. */
#include "base/notice.h"
#include "comm/scores.h"
#include "model/embedding.h"
#include "model/head.h"
#include "model/layer.h"

/* Runs this stage's layers, and on any stage but the last sends the hidden states on. */
static trp_pass run_layers(const trp_model *m, const trp_micro_batch *batch,
                           trp_token_progress progress, trp_arena *arena, trp_error *err)
{
    const trp_group *pp = &m->parallel.pp;
    trp_pass pass = trp_pass_begin(m, batch, arena, err);
    trp_layer_buffers buffers = trp_layer_buffers_new(&pass);
    if (pp->rank == 0)
        trp_embed(&pass);
    else
        trp_pass_recv(&pass, pp, pp->rank - 1, pass.x);
    for (int64_t i = 0, layers = m->layer_range.count; pass.rc == 0 && i < layers; i++) {
        trp_progress(progress.before + (progress.after - progress.before) * i / layers,
                     progress.total, "tokens");
        trp_layer_forward(&pass, &buffers, i);
    }
    if (pp->rank < pp->size - 1)
        trp_pass_send(&pass, pp, pp->rank + 1, pass.x);
    return pass;
}

static int reduce(const trp_parallel *parallel, trp_score *scores, size_t count, trp_error *err)
{
    if (trp_scores_reduce(&parallel->tp, scores, count, err) < 0)
        return -1;
    return parallel->tp.rank ? 0 : trp_scores_reduce(&parallel->cp, scores, count, err);
}

int trp_model_forward(const trp_model *m, const trp_model *reference, const trp_micro_batch *batch,
                      int64_t vocab_size, trp_token_progress progress, trp_arena *arena,
                      trp_error *err)
{
    const trp_parallel *parallel = &m->parallel;
    size_t count = batch->scored;
    trp_head_sums sums = {.model = batch->scores};
    trp_pass other;
    trp_micro_batch uncounted = *batch; /* router_sums are not for the reference */
    uncounted.router_sums = NULL;
    if (reference) {
        int64_t half = (progress.before + progress.after) / 2;
        other = run_layers(reference, &uncounted,
                           (trp_token_progress){progress.before, half, progress.total}, arena, err);
        if (trp_pass_download(&other, NULL, NULL, 0) < 0)
            return -1;
        progress.before = half;
        sums.reference = trp_arena_copy(arena, batch->scores, count * sizeof(trp_score));
        sums.differences = trp_arena_copy(arena, batch->scores, count * sizeof(trp_score));
    }
    trp_pass pass = run_layers(m, batch, progress, arena, err);
    if (parallel->pp.rank < parallel->pp.size - 1)
        return trp_pass_download(&pass, NULL, NULL, 0);
    if (trp_head_score(&pass, reference ? &other : NULL, vocab_size, sums) < 0 ||
        reduce(parallel, sums.model, count, err) < 0)
        return -1;
    if (reference && (reduce(parallel, sums.reference, count, err) < 0 ||
                      reduce(parallel, sums.differences, count, err) < 0))
        return -1;
    for (size_t i = 0; reference && i < count; i++)
        trp_score_compare(&sums.model[i], &sums.reference[i], &sums.differences[i]);
    return batch->take_logits ? trp_head_logits(&pass, vocab_size) : 0;
}
