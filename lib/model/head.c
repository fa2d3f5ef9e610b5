#include "model/head.h"

/* A tile of logits has a multiple of this many columns, which keeps its rows aligned. */
enum { TILE_STEP = 8 };
/* trp_head_logits holds so many logits in host memory, or one token's. */
enum { HOST_LOGITS = 1 << 23 };

/* One model's part in scoring. Its pointers are to the device. */
typedef struct {
    trp_pass *pass;
    const int32_t *rows;
    trp_score *scores;
    trp_view x, dense, tile; /* for a chunk */
    trp_view in;             /* of lm_head, for the current chunk */
} head;

/* The scores that fall on this rank's rows. */
typedef struct {
    size_t count;
    size_t *places; /* among those of the batch */
    int32_t *rows;
} own_scores;

static own_scores find_own(const trp_pass *p)
{
    const trp_micro_batch *b = p->batch;
    own_scores own = {.places = trp_arena_alloc(p->arena, b->scored, sizeof *own.places),
                      .rows = trp_arena_alloc(p->arena, b->scored, sizeof *own.rows)};
    for (size_t i = 0; i < b->scored; i++) {
        own.rows[own.count] = (int32_t)trp_zigzag_own_row(&p->zigzag, b->scored_tokens[i]);
        own.places[own.count] = i;
        own.count += own.rows[own.count] >= 0;
    }
    return own;
}

static trp_score *upload_scores(const trp_pass *p, const own_scores *own, const trp_score *all)
{
    trp_score *scores = trp_arena_alloc(p->arena, own->count, sizeof *scores);
    for (size_t i = 0; i < own->count; i++)
        scores[i] = all[own->places[i]];
    return trp_pass_upload(p, scores, own->count * sizeof *scores);
}

static int download_scores(trp_pass *p, const own_scores *own, trp_score *all, const void *from)
{
    trp_score *scores = trp_arena_alloc(p->arena, own->count, sizeof *scores);
    if (trp_pass_download(p, scores, from, own->count * sizeof *scores) < 0)
        return -1;
    for (size_t i = 0; i < own->count; i++)
        all[own->places[i]] = scores[i];
    return 0;
}

static head begin_head(trp_pass *p, const own_scores *own, const trp_score *all, int64_t chunk,
                       int64_t tile_cols)
{
    head h = {.pass = p};
    h.tile = trp_pass_floats(p, chunk, tile_cols);
    h.x = trp_pass_floats(p, chunk, p->x.cols);
    h.dense = trp_pass_floats(p, p->model->head_dense.count ? chunk : 0, p->x.cols);
    int32_t *rows = trp_arena_alloc(p->arena, own->count, sizeof *rows);
    for (size_t i = 0; i < own->count; i++)
        rows[i] = p->kept_at ? p->kept_at[own->rows[i]] : own->rows[i];
    h.rows = trp_pass_upload(p, rows, own->count * sizeof *rows);
    h.scores = upload_scores(p, own, all);
    return h;
}

/* Computes the input of lm_head for count scores, from first on. */
static void begin_chunk(head *h, int64_t first, int64_t count)
{
    const trp_pass *p = h->pass;
    const trp_model *m = p->model;
    trp_view x = trp_view_rows(h->x, 0, count), dense = trp_view_rows(h->dense, 0, count);
    TRP_RUN(p, gather, x, p->x, h->rows + first);
    h->in = trp_pass_normed(p, x, &m->final_norm);
    if (!m->head_dense.count)
        return;
    TRP_RUN(p, linear, dense, h->in, &m->head_dense, false);
    h->in = trp_pass_normed(p, dense, &m->head_norm);
}

/* The chunk's logits of count ids of this rank's shard. */
static trp_view compute_tile(const head *h, int64_t id, int64_t count)
{
    const trp_model *m = h->pass->model;
    trp_view logits = trp_view_cols(trp_view_rows(h->tile, 0, h->in.rows), 0, count);
    trp_fused_linear lm_head = m->lm_head;
    trp_linear *part = lm_head.parts;
    part->weight = trp_weight_slice(part->weight, id, count, part->weight.rows);
    part->bias = trp_weight_slice(part->bias, id, count, part->bias.rows);
    TRP_RUN(h->pass, linear, logits, h->in, &lm_head, false);
    return logits;
}

static trp_view add_tile(const head *h, int64_t first_score, int64_t id, int64_t count)
{
    trp_view logits = compute_tile(h, id, count);
    TRP_RUN(h->pass, add_logits, h->scores + first_score, logits, h->pass->model->vocab.first + id);
    return logits;
}

/* The budget also bounds a tile's weights [ids, hidden], which a GPU may have to widen. */
static int64_t tile_cols_for(const trp_pass *p, int64_t chunk, int64_t ids)
{
    int64_t tiles =
        trp_divide_up(ids * TRP_MAX(chunk, p->x.cols), p->model->backend->logits_floats);
    return trp_round_up(trp_divide_up(ids, tiles), TILE_STEP);
}

/* Each model has its own queue of operations, so the two must wait for each other. */
static int compare_tiles(const head *h, const head *reference, trp_score *differences,
                         trp_view logits, trp_view reference_logits)
{
    if (trp_pass_download(reference->pass, NULL, NULL, 0) < 0)
        return -1;
    TRP_RUN(h->pass, add_differences, differences, logits, reference_logits);
    return trp_pass_download(h->pass, NULL, NULL, 0);
}

int trp_head_score(trp_pass *p, trp_pass *reference, int64_t vocab_size, trp_head_sums sums)
{
    const trp_model *m = p->model;
    own_scores own = find_own(p);
    int64_t count = (int64_t)own.count, ids = TRP_MIN(m->vocab.count, vocab_size - m->vocab.first);
    if (!count || ids <= 0)
        return reference && trp_pass_download(reference, NULL, NULL, 0) < 0
                   ? -1
                   : trp_pass_download(p, NULL, NULL, 0);
    int64_t chunk = TRP_MIN(TRP_MIN(p->chunk, (reference ? reference : p)->chunk), count);
    int64_t cols = tile_cols_for(p, chunk, ids);
    head h = begin_head(p, &own, sums.model, chunk, cols), r = {0};
    trp_score *differences = NULL;
    if (reference) {
        r = begin_head(reference, &own, sums.reference, chunk, cols);
        differences = upload_scores(p, &own, sums.differences);
    }
    bool allocated = h.scores && (!reference || (r.scores && differences)); /* or the GPU is full */
    for (int64_t at = 0; allocated && at < count; at += chunk) {
        begin_chunk(&h, at, TRP_MIN(chunk, count - at));
        if (reference)
            begin_chunk(&r, at, h.in.rows);
        for (int64_t id = 0; id < ids; id += cols) {
            trp_view logits = add_tile(&h, at, id, TRP_MIN(cols, ids - id));
            if (reference && compare_tiles(&h, &r, differences + at, logits,
                                           add_tile(&r, at, id, logits.cols)) < 0)
                return -1;
        }
    }
    if (download_scores(p, &own, sums.model, h.scores) < 0)
        return -1;
    if (reference && (download_scores(reference, &own, sums.reference, r.scores) < 0 ||
                      download_scores(p, &own, sums.differences, differences) < 0))
        return -1;
    return 0;
}

/* The logits of successive scores of the batch, in host memory. */
typedef struct {
    float *at; /* [count, vocab_size] */
    size_t first, count, vocab_size;
    float *tile; /* room for a tile */
} host_logits;

/* Writes this rank's ids of the current chunk, whose scores have these places in the batch. */
static void download_chunk(const head *h, const size_t *places, int64_t ids, const host_logits *to)
{
    for (int64_t id = 0; id < ids; id += h->tile.cols) {
        trp_view tile = compute_tile(h, id, TRP_MIN(h->tile.cols, ids - id));
        if (trp_pass_download(h->pass, to->tile, tile.data,
                              (size_t)(tile.rows * tile.stride) * sizeof(float)) < 0)
            return;
        float *columns = to->at + h->pass->model->vocab.first + id;
        for (int64_t r = 0; r < tile.rows; r++)
            memcpy(columns + (places[r] - to->first) * to->vocab_size, to->tile + r * tile.stride,
                   (size_t)tile.cols * sizeof(float));
    }
}

/* Each rank has written its rows and ids into zeros, so a sum joins them. */
static int reduce_logits(const trp_pass *p, const host_logits *logits)
{
    const trp_parallel *parallel = &p->model->parallel;
    size_t floats = logits->count * logits->vocab_size;
    if (trp_all_reduce(&parallel->tp, logits->at, floats, TRP_HOST_MEMORY, p->err) < 0 ||
        (parallel->tp.rank == 0 &&
         trp_all_reduce(&parallel->cp, logits->at, floats, TRP_HOST_MEMORY, p->err) < 0))
        return -1;
    for (size_t i = 0; parallel->tp.rank == 0 && parallel->cp.rank == 0 && i < logits->count; i++)
        if (p->batch->take_logits(p->batch->context, logits->first + i,
                                  logits->at + i * logits->vocab_size, p->err) < 0)
            return -1;
    return 0;
}

int trp_head_logits(trp_pass *p, int64_t vocab_size)
{
    const trp_micro_batch *b = p->batch;
    own_scores own = find_own(p);
    int64_t ids = TRP_MIN(p->model->vocab.count, vocab_size - p->model->vocab.first);
    size_t step = TRP_MIN((size_t)trp_divide_up(HOST_LOGITS, vocab_size), b->scored);
    int64_t chunk = TRP_MIN(p->chunk, (int64_t)step);
    host_logits logits = {.at = trp_arena_alloc(p->arena, step * (size_t)vocab_size, sizeof(float)),
                          .vocab_size = (size_t)vocab_size};
    head h = {0};
    if (own.count && ids > 0) {
        h = begin_head(p, &own, b->scores, chunk, tile_cols_for(p, chunk, ids));
        logits.tile = trp_arena_alloc(p->arena, (size_t)(chunk * h.tile.cols), sizeof(float));
    }
    for (size_t at = 0, end = 0; logits.first < b->scored; logits.first += step) {
        logits.count = TRP_MIN(step, b->scored - logits.first);
        memset(logits.at, 0, logits.count * logits.vocab_size * sizeof(float));
        while (end < own.count && own.places[end] < logits.first + logits.count)
            end++;
        for (; h.scores && at < end; at += (size_t)h.in.rows) { /* NULL if the GPU is full */
            begin_chunk(&h, (int64_t)at, TRP_MIN(chunk, (int64_t)(end - at)));
            download_chunk(&h, own.places + at, ids, &logits);
        }
        if (trp_pass_download(p, NULL, NULL, 0) < 0 || reduce_logits(p, &logits) < 0)
            return -1;
    }
    return 0;
}
