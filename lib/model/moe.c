#include "model/moe.h"

static bool stage_has_experts(const trp_model *m)
{
    for (int64_t i = 0; i < m->layer_range.count; i++)
        if (m->layers[i].router.count)
            return true;
    return false;
}

/* The ranks agree on the rounds. All slots together have about the rows of a chunk, so that memory
 * does not grow with the ranks. A rank without a micro-batch has a chunk of 0. */
static void plan_rounds(trp_moe *moe)
{
    trp_pass *p = moe->pass;
    const trp_group *group = &p->model->parallel.etp_ep;
    struct {
        int64_t rows, chunk;
    } *all = trp_arena_zeroed(p->arena, (size_t)group->size, sizeof *all);
    all[group->rank].rows = moe->rows.count;
    all[group->rank].chunk = p->chunk;
    if (p->rc == 0)
        p->rc = trp_all_gather(group, all, sizeof *all, TRP_HOST_MEMORY, p->err);
    int64_t rows = 1, chunk = 0;
    for (int r = 0; r < group->size; r++) {
        rows = TRP_MAX(rows, all[r].rows);
        chunk = TRP_MAX(chunk, all[r].chunk);
    }
    if (!chunk)
        return;
    moe->rounds = trp_divide_up(rows, trp_divide_up(chunk, group->size));
    moe->slot = trp_divide_up(rows, moe->rounds);
}

static void allocate(trp_moe *moe)
{
    trp_pass *p = moe->pass;
    const trp_model *m = p->model;
    const trp_model_spec *spec = &m->spec;
    int64_t rows = moe->slot * m->parallel.etp_ep.size;
    size_t routes = (size_t)(rows * spec->experts_per_token);
    moe->routes = trp_arena_alloc(p->arena, (size_t)moe->rounds * routes, sizeof *moe->routes);
    moe->probabilities =
        trp_arena_alloc(p->arena, (size_t)(moe->slot * spec->num_experts), sizeof(float));
    moe->starts = trp_arena_alloc(p->arena, (size_t)m->experts.count + 2, sizeof *moe->starts);
    moe->sorted_rows = trp_arena_alloc(p->arena, routes, sizeof *moe->sorted_rows);
    moe->sorted_weights = trp_arena_alloc(p->arena, routes, sizeof *moe->sorted_weights);
    moe->device_rows = TRP_RUN(p, alloc, routes * sizeof *moe->device_rows);
    moe->device_weights = TRP_RUN(p, alloc, routes * sizeof *moe->device_weights);
    moe->logits = trp_pass_floats(p, moe->slot, spec->num_experts);
    moe->inputs = trp_pass_floats(p, rows, spec->hidden_size);
    moe->outputs = trp_pass_floats(p, rows, spec->hidden_size);
    moe->selected = trp_pass_floats(p, rows, spec->hidden_size);
    moe->intermediate = trp_pass_floats(p, rows, m->expert_intermediate.count);
}

static const int32_t *multiplicity_of_rows(const trp_pass *p)
{
    int32_t *of_tokens = trp_arena_alloc(p->arena, (size_t)p->zigzag.tokens, sizeof *of_tokens);
    for (int64_t t = 0; t < p->zigzag.tokens; t++)
        of_tokens[t] = p->batch->multiplicity ? p->batch->multiplicity[t] : 1;
    return trp_zigzag_take(&p->zigzag, of_tokens, p->arena);
}

trp_moe trp_moe_begin(trp_pass *p)
{
    trp_moe moe = {.pass = p, .rows = trp_shard_of(p->x.rows, 1, &p->model->parallel.tp)};
    if (stage_has_experts(p->model))
        plan_rounds(&moe);
    if (moe.rounds)
        allocate(&moe);
    if (p->batch && p->batch->router_sums)
        moe.multiplicity = multiplicity_of_rows(p);
    return moe;
}

/* The first count rows of this rank's slot. */
static trp_view own_slot(const trp_moe *moe, trp_view buffer, int64_t count)
{
    return trp_view_rows(buffer, moe->pass->model->parallel.etp_ep.rank * moe->slot, count);
}

static void add_router_sums(const trp_moe *moe, trp_shard rows, const trp_route *routes)
{
    const trp_model_spec *spec = &moe->pass->model->spec;
    int64_t experts = spec->num_experts, k = spec->experts_per_token;
    double *chosen = moe->pass->batch->router_sums, *probabilities = chosen + experts;
    for (int64_t i = 0; i < rows.count; i++) {
        double times = moe->multiplicity[rows.first + i];
        for (int64_t j = 0; j < k; j++)
            chosen[routes[i * k + j].expert] += times;
        for (int64_t e = 0; times > 0 && e < experts; e++)
            probabilities[e] += times * moe->probabilities[i * experts + e];
    }
}

/* Puts the normalized rows into this rank's slot of inputs, and their routes at routes[at] and on.
 * It always waits for the device, which frees the lists that the previous round uploaded. */
static void route_rows(trp_moe *moe, const trp_layer *layer, trp_shard rows, int64_t at)
{
    trp_pass *p = moe->pass;
    const trp_model_spec *spec = &p->model->spec;
    int64_t experts = spec->num_experts, k = spec->experts_per_token;
    if (rows.count) {
        trp_view in = own_slot(moe, moe->inputs, rows.count);
        TRP_RUN(p, norm, in, trp_view_rows(p->x, rows.first, rows.count), &layer->mlp_norm, false);
        TRP_RUN(p, linear, trp_view_rows(moe->logits, 0, rows.count), in, &layer->router, false);
    }
    if (trp_pass_download(p, moe->probabilities, moe->logits.data,
                          (size_t)(rows.count * experts) * sizeof(float)) < 0)
        return;
    for (int64_t i = 0; i < rows.count; i++)
        trp_router_choose(moe->routes + at + i * k, moe->probabilities + i * experts, spec,
                          moe->replay ? moe->replay + at + i * k : NULL);
    for (int64_t i = rows.count * k; i < moe->slot * k; i++)
        moe->routes[at + i] = (trp_route){.expert = -1};
    if (moe->multiplicity)
        add_router_sums(moe, rows, moe->routes + at);
}

/* A counting sort, by expert, of the round's routes to this rank's experts. */
static void sort_routes(const trp_moe *moe, const trp_route *routes)
{
    const trp_pass *p = moe->pass;
    trp_shard own = p->model->experts;
    int64_t k = p->model->spec.experts_per_token, count = moe->inputs.rows * k;
    int64_t *next = moe->starts + 1; /* next[e] moves from the start of e to that of e + 1 */
    memset(moe->starts, 0, (size_t)(own.count + 2) * sizeof *moe->starts);
    for (int64_t i = 0; i < count; i++) {
        int64_t e = routes[i].expert - own.first;
        if (e >= 0 && e < own.count)
            next[e + 1]++;
    }
    for (int64_t e = 0; e < own.count; e++)
        next[e + 1] += next[e];
    for (int64_t i = 0; i < count; i++) {
        int64_t e = routes[i].expert - own.first;
        if (e >= 0 && e < own.count) {
            moe->sorted_rows[next[e]] = (int32_t)(i / k);
            moe->sorted_weights[next[e]++] = routes[i].weight;
        }
    }
    size_t sorted = (size_t)moe->starts[own.count];
    TRP_RUN(p, upload, moe->device_rows, moe->sorted_rows, sorted * sizeof *moe->sorted_rows);
    TRP_RUN(p, upload, moe->device_weights, moe->sorted_weights,
            sorted * sizeof *moe->sorted_weights);
}

/* Sets outputs to the weighted sums of what this rank's experts make of inputs. */
static void run_experts(const trp_moe *moe, const trp_layer *layer)
{
    const trp_pass *p = moe->pass;
    TRP_RUN(p, zero, moe->outputs);
    for (int64_t e = 0; e < p->model->experts.count; e++) {
        int64_t first = moe->starts[e], count = moe->starts[e + 1] - first;
        trp_view x = trp_view_rows(moe->selected, 0, count);
        trp_view intermediate = trp_view_rows(moe->intermediate, 0, count);
        if (!count || !intermediate.cols)
            continue;
        TRP_RUN(p, gather, x, moe->inputs, moe->device_rows + first);
        TRP_RUN(p, linear, intermediate, x, &layer->experts[e].gate_up_proj, false);
        TRP_RUN(p, linear, x, intermediate, &layer->experts[e].down_proj, false);
        TRP_RUN(p, scatter_add, moe->outputs, x, moe->device_rows + first,
                moe->device_weights + first);
    }
}

static void run_round(trp_moe *moe, const trp_layer *layer, int64_t round)
{
    trp_pass *p = moe->pass;
    const trp_group *group = &p->model->parallel.etp_ep;
    int64_t done = TRP_MIN(round * moe->slot, moe->rows.count);
    trp_shard rows = {moe->rows.first + done, TRP_MIN(moe->slot, moe->rows.count - done)};
    int64_t slot_routes = moe->slot * p->model->spec.experts_per_token;
    trp_route *routes = moe->routes + round * group->size * slot_routes;
    route_rows(moe, layer, rows, (round * group->size + group->rank) * slot_routes);
    trp_pass_all_gather(p, group, moe->inputs);
    if (p->rc == 0)
        p->rc = trp_all_gather(group, routes, (size_t)slot_routes * sizeof *routes, TRP_HOST_MEMORY,
                               p->err);
    if (p->rc < 0)
        return;
    sort_routes(moe, routes);
    run_experts(moe, layer);
    trp_pass_all_reduce(p, group, moe->outputs);
    if (rows.count)
        TRP_RUN(p, scatter_add, trp_view_rows(p->x, rows.first, rows.count),
                own_slot(moe, moe->outputs, rows.count), NULL, NULL);
}

void trp_moe_forward(trp_moe *moe, const trp_layer *layer)
{
    trp_pass *p = moe->pass;
    moe->rows = trp_shard_of(p->x.rows, 1, &p->model->parallel.tp); /* rows may have been dropped */
    for (int64_t round = 0; p->rc == 0 && round < moe->rounds; round++)
        run_round(moe, layer, round);
    int64_t end = moe->rows.first + moe->rows.count;
    if (moe->rows.first > 0)
        TRP_RUN(p, zero, trp_view_rows(p->x, 0, moe->rows.first));
    if (end < p->x.rows)
        TRP_RUN(p, zero, trp_view_rows(p->x, end, p->x.rows - end));
}

int trp_model_serve_experts(const trp_model *m, trp_arena *arena, trp_error *err)
{
    trp_pass pass = {.model = m, .arena = arena, .err = err}; /* of no rows */
    m->backend->reset(m->device);
    trp_moe moe = trp_moe_begin(&pass);
    for (int64_t i = 0; i < m->layer_range.count; i++)
        if (m->layers[i].router.count)
            trp_moe_forward(&moe, &m->layers[i]);
    return trp_pass_download(&pass, NULL, NULL, 0) < 0 ? -1 : moe.rounds > 0;
}
