/* Attention on the CPU, transposed: the scores are K Q' and the output is V' P. A vector then holds
 * one value of several queries, so the softmax needs no sums across lanes, and K and V need no
 * transposing, whatever the size of a head.
 *
 * A column is one head of one query; the heads that share a key-value head stand side by side. A
 * task takes up to TASK_COLS columns of a query block through its keys, KEY_TILE keys at a time,
 * with an online softmax; so its memory does not grow with the sequence. */
#include "backend/cpu/cpu.h"
#include "base/pool.h"

enum { KEY_TILE = 144, TASK_COLS = 3 * TRP_MAX_PANEL, WIDEST_VECTOR = 16 };

typedef struct {
    trp_device *device;
    trp_view out;
    const trp_attention *attention;
    int64_t kv_heads, parts; /* a block has this many tasks for each key-value head */
} job;

/* The query, and the head among the task's, of a column. */
typedef struct {
    int32_t query, head;
} column;

/* The columns of one panel. The last is repeated up to softmax.cols, which fills whole vectors. */
typedef struct {
    trp_online_softmax softmax;
    column first;
    int64_t cols;
    float *q; /* a panel [head_dim, cols], times the scale */
    int32_t positions[TRP_MAX_PANEL];
} query_panel;

typedef struct {
    const job *job;
    trp_cpu_scratch *scratch;
    trp_view k, v;           /* of the key-value head */
    trp_view q, out;         /* of the block, and of the heads that share that key-value head */
    int32_t heads, position; /* the position of the block's first query */
    query_panel *panels;
    int64_t panel_count;
    float *scores;  /* a panel [KEY_TILE, cols] */
    float *staging; /* [2 * KEY_TILE, head_dim] */
    trp_prefetch soon[2];
} task;

/* How many of these keys lie before a position. */
static int32_t keys_before(trp_token_range keys, int32_t position)
{
    return TRP_MIN(TRP_MAX(position - keys.position, 0), keys.count);
}

/* The keys that a query at some position from first to last sees. */
static trp_token_range keys_seen(const trp_attention *a, trp_token_range keys, int32_t first,
                                 int32_t last)
{
    int32_t skipped = keys_before(keys, first - a->window_left);
    int32_t end = keys_before(keys, last + a->window_right + 1);
    return (trp_token_range){keys.row + skipped, end - skipped, keys.position + skipped};
}

static void scale_row(float *to, const float *from, float factor, int64_t n)
{
    for (int64_t i = 0; i < n; i++)
        to[i] = from[i] * factor;
}

static column column_at(const task *t, int64_t number)
{
    return (column){(int32_t)(number / t->heads), (int32_t)(number % t->heads)};
}

static column next_column(const task *t, column c)
{
    return c.head + 1 < t->heads ? (column){c.query, c.head + 1} : (column){c.query + 1, 0};
}

static void begin_panel(const task *t, query_panel *p, int64_t first, int64_t cols)
{
    const trp_attention *a = t->job->attention;
    int64_t d = a->head_dim, width = (int64_t)trp_kernel->panel_width;
    int64_t padded = TRP_MIN(trp_round_up(cols, WIDEST_VECTOR), width);
    *p = (query_panel){.softmax = {.head_dim = (size_t)d, .cols = (size_t)padded},
                       .cols = cols,
                       .first = column_at(t, first)};
    p->softmax.output = trp_arena_zeroed(&t->scratch->arena, (size_t)(d * width), sizeof(float));
    p->q = trp_arena_alloc(&t->scratch->arena, (size_t)(d * width), sizeof(float));
    column at = p->first;
    for (int64_t c = 0; c < padded; c++) {
        p->softmax.max[c] = -FLT_MAX;
        p->positions[c] = t->position + at.query;
        scale_row(t->staging + c * d, trp_cpu_row(t->q, at.query) + at.head * d, a->scale, d);
        at = c + 1 < cols ? next_column(t, at) : at;
    }
    trp_kernel->transpose(p->q, (size_t)width, t->staging, (size_t)d, (size_t)padded, (size_t)d);
}

static void finish_panel(const task *t, const query_panel *p)
{
    const trp_online_softmax *s = &p->softmax;
    int64_t d = (int64_t)s->head_dim;
    trp_kernel->transpose(t->staging, s->head_dim, s->output, trp_kernel->panel_width, s->head_dim,
                          s->cols);
    column at = p->first;
    for (int64_t c = 0; c < p->cols; c++, at = next_column(t, at))
        scale_row(trp_cpu_row(t->out, at.query) + at.head * d, t->staging + c * d, 1 / s->sum[c],
                  d);
}

static void multiply(task *t, trp_panel_product product)
{
    product.prefetch = t->soon;
    if (t->job->device->vectors)
        trp_kernel->multiply(&product);
    else
        trp_gemm_panel(&t->scratch->gemm, &product);
}

/* k and v have the rows of the tile, and one stride. */
static void add_to_panel(task *t, query_panel *p, trp_token_range tile, trp_view k, trp_view v)
{
    const trp_attention *a = t->job->attention;
    trp_online_softmax *s = &p->softmax;
    trp_token_range keys = keys_seen(a, tile, p->positions[0], p->positions[s->cols - 1]);
    size_t n = (size_t)keys.count, width = trp_kernel->panel_width, stride = (size_t)k.stride;
    if (!n)
        return;
    for (size_t c = 0; c < s->cols; c++) {
        s->first[c] = keys_before(keys, p->positions[c] - a->window_left);
        s->end[c] = keys_before(keys, p->positions[c] + a->window_right + 1);
    }
    multiply(t, (trp_panel_product){t->scores, trp_cpu_row(k, keys.row - tile.row), p->q, n,
                                    s->cols, s->head_dim, width, .a_stride = stride, .a_step = 1});
    if (a->softcap != 0)
        trp_cpu_softcap(t->scores, (int64_t)(n * width), a->softcap);
    trp_kernel->softmax_columns(s, t->scores, n);
    multiply(t, (trp_panel_product){s->output, trp_cpu_row(v, keys.row - tile.row), t->scores,
                                    s->head_dim, s->cols, n, width, .a_stride = 1, .a_step = stride,
                                    .add = true});
}

/* A tile of k or v. Rows that lie far apart evict each other from the cache, so
 * they are copied to dense if several panels will read them. */
static trp_view tile_of(const task *t, trp_view all, trp_token_range tile, float *dense)
{
    int64_t d = all.cols;
    trp_view head = trp_view_rows(all, tile.row, tile.count);
    if (t->panel_count == 1)
        return head;
    trp_cpu_prefetch_now(trp_cpu_prefetch(head, 0, head.rows));
    for (int64_t r = 0; r < head.rows; r++)
        memcpy(dense + r * d, trp_cpu_row(head, r), (size_t)d * sizeof *dense);
    return (trp_view){dense, TRP_F32, head.rows, d, d};
}

/* While a tile is added, the next comes into the cache; during the last, the rows of the output. */
static void add_key_range(task *t, trp_token_range range, column first, column last)
{
    const trp_attention *a = t->job->attention;
    trp_token_range keys = keys_seen(a, range, t->position + first.query, t->position + last.query);
    for (int32_t at = 0; at < keys.count; at += KEY_TILE) {
        trp_token_range tile = {keys.row + at, TRP_MIN(KEY_TILE, keys.count - at),
                                keys.position + at};
        trp_view k = tile_of(t, t->k, tile, t->staging);
        trp_view v = tile_of(t, t->v, tile, t->staging + KEY_TILE * a->head_dim);
        int32_t next = TRP_MIN(KEY_TILE, keys.count - at - tile.count);
        t->soon[0] = trp_cpu_prefetch(t->k, tile.row + tile.count, next);
        t->soon[1] = next ? trp_cpu_prefetch(t->v, tile.row + tile.count, next)
                          : trp_cpu_prefetch(t->out, first.query, last.query + 1 - first.query);
        for (int64_t i = 0; i < t->panel_count; i++)
            add_to_panel(t, &t->panels[i], tile, k, v);
    }
}

static task task_of(const job *j, trp_token_range queries, int64_t kv_head, int thread_id)
{
    const trp_attention *a = j->attention;
    int64_t d = a->head_dim, row = queries.row - a->first_query;
    int64_t end = (kv_head + 1) * a->queries_per_kv - a->head_offset;
    int64_t first = TRP_MAX(end - a->queries_per_kv, 0),
            heads = TRP_MIN(end, a->q.cols / d) - first;
    return (task){
        .job = j,
        .scratch = &j->device->per_thread[thread_id],
        .k = trp_view_cols(a->k, kv_head * d, d),
        .v = trp_view_cols(a->v, kv_head * d, d),
        .q = trp_view_cols(trp_view_rows(a->q, row, queries.count), first * d, heads * d),
        .out = trp_view_cols(trp_view_rows(j->out, row, queries.count), first * d, heads * d),
        .heads = (int32_t)heads,
        .position = queries.position};
}

static void attend_columns(void *context, size_t index, int thread_id)
{
    const job *j = context;
    const trp_attention *a = j->attention;
    /* The last queries see the most keys, so they go first, and short tasks end the job. */
    int64_t number = a->block_count * j->kv_heads * j->parts - 1 - (int64_t)index;
    const trp_query_block *block = &a->blocks[number / j->parts / j->kv_heads];
    task t = task_of(j, block->queries, number / j->parts % j->kv_heads, thread_id);
    int64_t start = number % j->parts * TASK_COLS, width = (int64_t)trp_kernel->panel_width;
    int64_t cols = TRP_MIN(TASK_COLS, t.q.rows * t.heads - start);
    if (cols <= 0)
        return;
    column first = column_at(&t, start), last = column_at(&t, start + cols - 1);
    trp_cpu_prefetch_now(trp_cpu_prefetch(t.q, first.query, last.query + 1 - first.query));

    trp_arena *arena = &t.scratch->arena;
    trp_arena_reset(arena);
    t.panel_count = trp_divide_up(cols, width);
    t.panels = trp_arena_alloc(arena, (size_t)t.panel_count, sizeof *t.panels);
    t.staging = trp_arena_alloc(arena, (size_t)a->head_dim * 2 * KEY_TILE, sizeof(float));
    t.scores = trp_arena_alloc(arena, (size_t)width * KEY_TILE, sizeof(float));
    if (a->softcap != 0) /* the cap also reads the columns that no product writes */
        memset(t.scores, 0, (size_t)width * KEY_TILE * sizeof(float));
    for (int64_t i = 0; i < t.panel_count; i++)
        begin_panel(&t, &t.panels[i], start + i * width, TRP_MIN(width, cols - i * width));
    for (int32_t range = block->first_range; range < block->end_range; range++)
        add_key_range(&t, a->key_ranges[range], first, last);
    for (int64_t i = 0; i < t.panel_count; i++)
        finish_panel(&t, &t.panels[i]);
}

void trp_cpu_attend(trp_device *device, trp_view out, const trp_attention *a)
{
    int64_t heads = a->q.cols / a->head_dim, longest = 0;
    for (int64_t b = 0; b < a->block_count; b++)
        longest = TRP_MAX(longest, a->blocks[b].queries.count);
    job j = {device, out, a, trp_divide_up(a->head_offset + heads, a->queries_per_kv),
             trp_divide_up(longest * TRP_MIN(heads, a->queries_per_kv), TASK_COLS)};
    trp_pool_run((size_t)(a->block_count * j.kv_heads * j.parts), attend_columns, &j);
}
