#include "model/trial.h"

#include <math.h>

#include "base/random.h"

enum { TOKENS = 40, IDS = 512 };

/* Gives the hidden states, and after them each token's loss or 0. */
static int run(const trp_model *m, float *results, trp_error *err)
{
    const trp_config *c = &m->config;
    int32_t n = (int32_t)TRP_MIN(TOKENS, c->context), ids[TOKENS], places[TOKENS],
            types[TOKENS] = {0};
    int64_t vocabulary = TRP_MIN(c->vocab_size, IDS), cells = n * c->hidden;
    trp_score scores[TOKENS];
    for (int32_t t = 0; t < n; t++) {
        ids[t] = (int32_t)(trp_splitmix(0, (uint64_t)t) % (uint64_t)vocabulary);
        places[t] = t;
        scores[t] = trp_score_start(t, ids[t]);
    }
    trp_pass pass = trp_pass_begin(m, (trp_micro_batch){ids, places, types, (int32_t[]){0, n}, 1, n,
                                                        scores, places, (size_t)n});
    if (m->first_layer > 0) {
        for (int64_t i = 0; i < cells; i++)
            results[i] = (float)(trp_splitmix(1, (uint64_t)i) % 201) / 100 - 1;
        m->compute->upload(m->device, pass.x, results, (size_t)cells * sizeof *results);
    }
    trp_pass_layer(&pass, m->first_layer);
    if (m->compute->download(m->device, results, pass.x, (size_t)cells * sizeof *results, err) < 0)
        return -1;
    if (m->end_layer < c->layers)
        return 0;
    int rc = trp_pass_score(&pass, 0, vocabulary, err);
    for (int32_t t = 0; t < n; t++)
        results[TOKENS * c->hidden + t] = (float)trp_score_loss(&scores[t]);
    return rc;
}

static bool agree(const float *got, const float *want, size_t n, double tolerance)
{
    double difference = 0, size = 0;
    for (size_t i = 0; i < n; i++) {
        difference += pow(got[i] - want[i], 2);
        size += pow(want[i], 2);
    }
    return difference <= tolerance * tolerance * size;
}

int trp_model_trial(const trp_model *model, const trp_model *reference, bool bf16, trp_error *err)
{
    size_t cells = (size_t)(TOKENS * model->config.hidden);
    trp_arena arena = {0};
    float *got = trp_arena_zeroed(&arena, cells + TOKENS, sizeof *got);
    float *want = trp_arena_zeroed(&arena, cells + TOKENS, sizeof *want);
    double tolerance = bf16 ? 3e-2 : 1e-4;
    int rc = run(model, got, err) < 0 ? -1 : run(reference, want, err);
    if (rc == 0 && !(agree(got, want, cells, tolerance) &&
                     agree(got + cells, want + cells, TOKENS, tolerance)))
        rc = trp_fail(err, "its result for a trial input differs from the CPU's");
    trp_arena_free(&arena);
    return rc;
}
