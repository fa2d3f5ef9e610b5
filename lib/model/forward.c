/* One pipeline stage of a forward pass. */
#include "base/notice.h"
#include "comm/scores.h"
#include "model/embedding.h"
#include "model/head.h"
#include "model/layer.h"

int trp_model_forward(const trp_model *m, const trp_micro_batch *batch, int64_t vocab_size,
                      trp_token_progress progress, trp_arena *arena, trp_error *err)
{
    const trp_parallel *parallel = &m->parallel;
    const trp_group *pp = &parallel->pp;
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
    if (pp->rank < pp->size - 1) {
        trp_pass_send(&pass, pp, pp->rank + 1, pass.x);
        return trp_pass_download(&pass, NULL, NULL, 0);
    }
    if (trp_head_score(&pass, vocab_size) < 0 ||
        trp_scores_reduce(&parallel->tp, batch->scores, batch->scored, err) < 0)
        return -1;
    return parallel->tp.rank ? 0
                             : trp_scores_reduce(&parallel->cp, batch->scores, batch->scored, err);
}
