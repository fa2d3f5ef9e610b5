/* Each step starts on both devices from the reference's hidden states, so that rounding does not
 * add up, and the last layer is held to the same tolerance as the first. */
#include "model/self_test.h"

#include <inttypes.h>
#include <math.h>

#include "base/random.h"
#include "model/embedding.h"
#include "model/head.h"
#include "model/layer.h"

enum { MAX_TOKENS = 512, IDS = 512 }; /* the test uses the first IDS ids of the vocabulary shard */

/* One device's part of the test. */
typedef struct {
    trp_model model; /* with its shards, but without the other ranks */
    trp_micro_batch batch;
    trp_score scores[MAX_TOKENS];
    trp_pass pass;
    trp_layer_buffers buffers;
    float *x; /* the hidden states, in host memory */
} test_run;

static size_t state_bytes(const test_run *s)
{
    return (size_t)(s->pass.x.rows * s->pass.x.cols) * sizeof(float);
}

static void begin(test_run *s, const trp_model *model, trp_micro_batch batch, trp_arena *arena,
                  trp_error *err)
{
    s->model = *model;
    trp_group self = trp_group_self();
    s->model.parallel = (trp_parallel){self, self, self, self, 1};
    for (size_t t = 0; t < batch.scored; t++)
        s->scores[t] = trp_score_start((int64_t)t, batch.ids[t]);
    s->batch = batch;
    s->batch.scores = s->scores;
    s->pass = trp_pass_begin(&s->model, &s->batch, arena, err);
    /* A second piece gives the last sequence two key ranges, as context parallelism does. */
    s->pass.zigzag.piece = s->pass.zigzag.rows * 3 / 4;
    s->buffers = trp_layer_buffers_new(&s->pass);
    s->x = trp_arena_alloc(arena, state_bytes(s), 1);
}

static void set_states(const test_run *s, const float *x)
{
    TRP_RUN(&s->pass, upload, s->pass.x.data, x, state_bytes(s));
}

static int get_states(test_run *s)
{
    return trp_pass_download(&s->pass, s->x, s->pass.x.data, state_bytes(s));
}

/* The error of what a step has added to before, relative to its size: the root mean square over the
 * tokens. One ratio for all tokens would be dominated by the first token, whose states are often
 * huge. */
static double relative_error(const test_run *got, const test_run *want, const float *before)
{
    int64_t tokens = want->pass.x.rows, hidden = want->pass.x.cols;
    double total = 0;
    for (int64_t t = 0; t < tokens; t++) {
        double error = 0, size = 0;
        for (int64_t i = t * hidden; i < (t + 1) * hidden; i++) {
            error += pow(got->x[i] - want->x[i], 2);
            size += pow(want->x[i] - before[i], 2);
        }
        total += error == 0 ? 0 : error / size;
    }
    return sqrt(total / (double)tokens);
}

static double loss_error(const test_run *got, const test_run *want)
{
    double error = 0, size = 0;
    for (int64_t t = 0; t < want->pass.x.rows; t++) {
        double loss = trp_score_loss(&want->scores[t]);
        error += pow(trp_score_loss(&got->scores[t]) - loss, 2);
        size += pow(1 + loss, 2);
    }
    return sqrt(error / size);
}

/* Leaves the input of the first layer in want->x. A later pipeline stage gets random states. */
static int compare_embedding(test_run *got, test_run *want, const float *zeros, double tolerance,
                             trp_error *err)
{
    if (want->model.layer_range.first > 0) {
        for (size_t i = 0; i < state_bytes(want) / sizeof(float); i++)
            want->x[i] = (float)(trp_splitmix(1, i) % 201) / 100 - 1;
        set_states(want, want->x);
        return 0;
    }
    trp_embed(&got->pass);
    trp_embed(&want->pass);
    if (get_states(got) < 0 || get_states(want) < 0)
        return -1;
    if (!(relative_error(got, want, zeros) <= tolerance))
        return trp_fail(err, "in a self-test, its embedding differs from the CPU's");
    return 0;
}

static int compare(test_run *got, test_run *want, int64_t layers, double tolerance, trp_error *err)
{
    const trp_model *m = &want->model;
    float *before = trp_arena_zeroed(want->pass.arena, state_bytes(want), 1);
    if (compare_embedding(got, want, before, tolerance, err) < 0)
        return -1;
    for (int64_t i = 0; i < layers; i++) {
        set_states(got, memcpy(before, want->x, state_bytes(want)));
        trp_layer_forward(&want->pass, &want->buffers, i);
        got->buffers.moe.replay =
            want->buffers.moe.routes; /* rounding must not change the experts */
        trp_layer_forward(&got->pass, &got->buffers, i);
        if (get_states(got) < 0 || get_states(want) < 0)
            return -1;
        double error = relative_error(got, want, before);
        if (!(error <= tolerance))
            return trp_fail(err,
                            "in a self-test on %" PRId64 " tokens, layer %" PRId64
                            " differs from the CPU's by %.2g%%",
                            want->pass.x.rows, m->layer_range.first + i, 100 * error);
    }
    if (layers < m->layer_range.count || !m->lm_head.count)
        return 0;
    set_states(got, want->x);
    if (trp_head_score(&got->pass, NULL, m->vocab.first + IDS,
                       (trp_head_sums){.model = got->scores}) < 0 ||
        trp_head_score(&want->pass, NULL, m->vocab.first + IDS,
                       (trp_head_sums){.model = want->scores}) < 0)
        return -1;
    if (!(loss_error(got, want) <= tolerance))
        return trp_fail(err, "in a self-test, its loss differs from the CPU's");
    return 0;
}

/* Takes two packed sequences, a fifth and four fifths of the tokens, through the first layers. */
static int run(const trp_model *model, const trp_model *reference, int32_t tokens, int64_t layers,
               double tolerance, trp_error *err)
{
    int32_t cu_seqlens[] = {0, tokens / 5, tokens};
    int32_t ids[MAX_TOKENS], positions[MAX_TOKENS], scored[MAX_TOKENS], types[MAX_TOKENS] = {0};
    uint64_t choices = (uint64_t)TRP_MIN(model->vocab.count, IDS);
    for (int32_t t = 0; t < tokens; t++) {
        ids[t] = choices ? (int32_t)model->vocab.first +
                               (int32_t)(trp_splitmix(0, (uint64_t)t) % choices)
                         : 0;
        positions[t] =
            (int32_t)((t < cu_seqlens[1] ? t : t - cu_seqlens[1]) % model->spec.context_length);
        scored[t] = t;
    }
    trp_micro_batch batch = {.ids = ids,
                             .positions = positions,
                             .types = types,
                             .cu_seqlens = cu_seqlens,
                             .sequences = 2,
                             .max_chunk = tokens,
                             .scored_tokens = scored,
                             .scored = (size_t)tokens};
    trp_arena arena = {0};
    test_run got, want;
    begin(&got, model, batch, &arena, err);
    begin(&want, reference, batch, &arena, err);
    int rc = compare(&got, &want, layers, tolerance, err);
    trp_arena_free(&arena);
    return rc;
}

/* Few tokens go through every layer, as the CPU is slow. Then one layer takes enough of them for
 * attention to need several tiles of keys. */
int trp_model_self_test(const trp_model *model, const trp_model *reference, bool bf16,
                        trp_error *err)
{
    double tolerance = bf16 ? 5e-2 : 1e-3;
    if (run(model, reference, 32, model->layer_range.count, tolerance, err) < 0)
        return -1;
    return run(model, reference, MAX_TOKENS, 1, tolerance, err);
}
