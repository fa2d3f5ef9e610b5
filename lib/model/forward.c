#include <math.h>
#include <stdlib.h>

#include "model/model.h"

#define RUN(pass, operation, ...)                                                                  \
    (pass)->model->compute->operation((pass)->model->device, __VA_ARGS__)

static float *floats(const trp_pass *p, int64_t rows, int64_t cols)
{
    return RUN(p, alloc, (size_t)(rows * cols) * sizeof(float));
}

static void *on_device(const trp_pass *p, const void *host, size_t bytes)
{
    void *copy = RUN(p, alloc, bytes);
    RUN(p, upload, copy, host, bytes);
    return copy;
}

static float *make_turns(const trp_pass *p)
{
    const trp_rotary *rotary = &p->model->config.rotary;
    float *turns = floats(p, p->tokens, 2 * rotary->pairs);
    const int32_t *positions =
        on_device(p, p->batch.positions, (size_t)p->tokens * sizeof *positions);
    const float *frequencies =
        on_device(p, rotary->frequencies, (size_t)rotary->pairs * sizeof *frequencies);
    RUN(p, angles, turns, positions, frequencies, rotary->scale, rotary->pairs, p->tokens);
    return turns;
}

/* ESM zeroes the embeddings of masks, and scales the others as dropout would, relative to the share
 * of masks that it was trained with. */
static float *make_dropout_scales(const trp_pass *p)
{
    const trp_micro_batch *b = &p->batch;
    int64_t mask_id = p->model->config.mask_id;
    float *host = trp_alloc((size_t)p->tokens, sizeof *host);
    for (int64_t s = 0; s < b->sequences; s++) {
        int64_t masks = 0, length = b->bounds[s + 1] - b->bounds[s];
        for (int64_t t = b->bounds[s]; t < b->bounds[s + 1]; t++)
            masks += b->ids[t] == mask_id;
        for (int64_t t = b->bounds[s]; t < b->bounds[s + 1]; t++)
            host[t] =
                b->ids[t] == mask_id ? 0 : (1 - 0.15f * 0.8f) / (1 - (float)masks / (float)length);
    }
    float *scales = on_device(p, host, (size_t)p->tokens * sizeof *host);
    free(host);
    return scales;
}

static void normalize(const trp_pass *p, float *x, const trp_norm *norm, int64_t width, int64_t n)
{
    if (norm->weight.data)
        RUN(p, norm, x, x, norm, width, false, n);
}

static void embed(const trp_pass *p)
{
    const trp_model *m = p->model;
    const trp_weight *tables[] = {&m->tokens, &m->types, &m->positions};
    const int32_t *rows[] = {p->batch.ids, p->batch.types, p->batch.positions};
    const float *scales = m->config.token_dropout ? make_dropout_scales(p) : NULL;
    for (size_t i = 0; i < TRP_COUNT(tables); i++)
        if (tables[i]->data)
            RUN(p, embed, p->x, tables[i],
                on_device(p, rows[i], (size_t)p->tokens * sizeof(int32_t)), i ? NULL : scales,
                i > 0, p->tokens);
    normalize(p, p->x, &m->embedding_norm, m->config.hidden, p->tokens);
}

trp_pass trp_pass_begin(const trp_model *model, trp_micro_batch batch)
{
    const trp_config *c = &model->config;
    trp_pass p = {model, batch, batch.bounds[batch.sequences]};
    int64_t widest = TRP_MAX(c->hidden, c->heads * c->head_dim);
    int64_t most = TRP_MIN(
        batch.chunk, model->compute->chunk_floats / (c->hidden + 2 * widest + c->intermediate) + 1);
    int64_t chunks = trp_divide_up(p.tokens, most);
    int64_t chunk = p.batch.chunk = trp_divide_up(p.tokens, chunks);
    model->compute->reset(model->device);
    p.x = floats(&p, p.tokens, c->hidden);
    p.k = floats(&p, p.tokens, c->kv_heads * c->head_dim);
    p.v = floats(&p, p.tokens, c->kv_heads * c->head_dim);
    p.normed = floats(&p, chunk, c->hidden);
    p.q = floats(&p, chunk, widest);
    p.mixed = floats(&p, chunk, widest);
    p.wide = floats(&p, chunk, c->intermediate);
    p.turns = c->rotary.pairs ? make_turns(&p) : NULL;
    if (model->first_layer == 0)
        embed(&p);
    return p;
}

/* What a branch of a layer reads, for n rows of x. */
static const float *branch_input(const trp_pass *p, const float *x, const trp_norm *norm, int64_t n)
{
    if (p->model->config.family->norm_place != TRP_NORM_INPUT)
        return x;
    RUN(p, norm, p->normed, x, norm, p->model->config.hidden, false, n);
    return p->normed;
}

/* Adds the last product of a branch to x. Uses q as scratch. */
static void branch_output(const trp_pass *p, float *x, const float *in, const trp_linear *last,
                          const trp_norm *norm, int64_t n)
{
    trp_norm_place place = p->model->config.family->norm_place;
    bool direct = place != TRP_NORM_OUTPUT;
    RUN(p, linear, direct ? x : p->q, in, last, TRP_IDENTITY, NULL, direct, n);
    if (place != TRP_NORM_INPUT)
        RUN(p, norm, x, direct ? x : p->q, norm, p->model->config.hidden, !direct, n);
}

/* The queries or keys of the n tokens from first on. */
static void project(const trp_pass *p, float *out, const float *in, const trp_linear *linear,
                    const trp_norm *norm, int64_t first, int64_t n)
{
    const trp_config *c = &p->model->config;
    RUN(p, linear, out, in, linear, TRP_IDENTITY, NULL, false, n);
    normalize(p, out, norm, linear->weight.rows, n);
    if (p->turns)
        RUN(p, rotate, out, p->turns + first * 2 * c->rotary.pairs,
            linear->weight.rows / c->head_dim, c->head_dim, c->rotary.pairs, n);
}

static void attend(const trp_pass *p, int64_t layer, int64_t first, int64_t n)
{
    const trp_config *c = &p->model->config;
    float scale = c->scale ? 1 / sqrtf((float)c->head_dim) : 1;
    trp_attention attention = {
        .q = p->q,
        .k = p->k,
        .v = p->v,
        .bounds = p->batch.bounds,
        .sequences = p->batch.sequences,
        .first = first,
        .count = n,
        .heads = c->heads,
        .kv_heads = c->kv_heads,
        .head_dim = c->head_dim,
        .window = c->windows[layer],
        .scale = c->scale_by_layer ? scale / (float)(layer + 1) : scale,
        .causal = !c->family->masked,
    };
    RUN(p, attend, p->mixed, &attention);
}

void trp_pass_layer(const trp_pass *p, int64_t layer)
{
    const trp_config *c = &p->model->config;
    const trp_layer *l = &p->model->layers[layer];
    const trp_linear *up = l->mlp_up.weight.data ? &l->mlp_up : NULL;
    int64_t kv = c->kv_heads * c->head_dim;
    for (int64_t first = 0, n; first < p->tokens; first += n) {
        n = TRP_MIN(p->batch.chunk, p->tokens - first);
        const float *in = branch_input(p, p->x + first * c->hidden, &l->attention_norm, n);
        project(p, p->k + first * kv, in, &l->k, &l->k_norm, first, n);
        RUN(p, linear, p->v + first * kv, in, &l->v, TRP_IDENTITY, NULL, false, n);
    }
    for (int64_t first = 0, n; first < p->tokens; first += n) {
        n = TRP_MIN(p->batch.chunk, p->tokens - first);
        float *x = p->x + first * c->hidden;
        project(p, p->q, branch_input(p, x, &l->attention_norm, n), &l->q, &l->q_norm, first, n);
        attend(p, layer, first, n);
        /* With a parallel residual, the MLP reads x as it was before attention. */
        const float *in = c->parallel ? branch_input(p, x, &l->mlp_norm, n) : NULL;
        branch_output(p, x, p->mixed, &l->attention_out, &l->attention_norm, n);
        if (!in)
            in = branch_input(p, x, &l->mlp_norm, n);
        RUN(p, linear, p->wide, in, &l->mlp_in, c->activation, up, false, n);
        branch_output(p, x, p->wide, &l->mlp_out, &l->mlp_norm, n);
    }
}

int trp_pass_score(const trp_pass *p, int64_t first, int64_t end, trp_error *err)
{
    const trp_model *m = p->model;
    size_t count = p->batch.scored;
    const int32_t *rows = on_device(p, p->batch.scored_tokens, count * sizeof *rows);
    for (int64_t at = 0, n; at < (int64_t)count; at += n) {
        float *x = p->normed;
        n = TRP_MIN(p->batch.chunk, (int64_t)count - at);
        RUN(p, gather, x, p->x, rows + at, m->config.hidden, n);
        normalize(p, x, &m->final_norm, m->config.hidden, n);
        if (m->head_dense.weight.data) {
            RUN(p, linear, p->q, x, &m->head_dense, m->config.activation, NULL, false, n);
            normalize(p, x = p->q, &m->head_norm, m->config.hidden, n);
        }
        if (RUN(p, score, p->batch.scores + at, x, &m->head, first, end, n, err) < 0)
            return -1;
    }
    return 0;
}
