/* Linear layers on the CPU, in tiles. A task converts the weights of its tile as it goes, which
 * costs about 2% of its product, so that the weights need no memory but the mapped file. */
#include "backend/cpu/operands.h"
#include "base/pool.h"

/* The largest tiles, for our kernel and for oneDNN. */
enum { MAX_COLS = 768, KERNEL_ROWS = 1056, KERNEL_DEPTH = 768 };
enum { ONEDNN_ROWS = 1024, ONEDNN_DEPTH = TRP_MAX_OPERAND_ROW };
/* oneDNN's rows are padded to a multiple of this, which keeps the shapes to compile few. */
enum { ONEDNN_ROW_STEP = 32 };

typedef struct {
    trp_device *device;
    trp_view out, in;
    const trp_fused_linear *linear;
    bool add, onednn;
    bool direct; /* nothing follows the bias, so our kernel sums in the output itself */
    int64_t tile_rows, tile_cols, tile_depth, col_tiles;
} product;

/* A part of the output. A gated layer has a bias, which may be NULL, and sums for each half. */
typedef struct {
    int64_t row, rows, col, cols;
    const float *bias[2];
    float *sums[2];
    int64_t stride; /* of the sums */
} tile;

/* The size, a multiple of step, that cuts total into this many parts. */
static int64_t part_size(int64_t total, int64_t parts, int64_t step)
{
    return trp_round_up(trp_divide_up(total, parts), step);
}

/* Equal tiles, as large as the cache allows, yet enough to keep all threads busy to the end. Only
 * their depth shows in the result of our kernel, and that follows from the layer alone. Returns the
 * number of tiles. */
static size_t choose_tiles(product *p)
{
    int64_t width = p->out.cols, threads = trp_pool_threads();
    int64_t max_depth = p->onednn ? ONEDNN_DEPTH : KERNEL_DEPTH;
    p->tile_depth = part_size(p->in.cols, trp_divide_up(p->in.cols, max_depth), 32);
    int64_t panels =
        p->device->cache_floats / ((1 + p->linear->gated) * p->tile_depth * TRP_MAX_PANEL);
    int64_t max_cols = TRP_MIN(TRP_MAX(panels, 1) * TRP_MAX_PANEL, MAX_COLS);
    int64_t across = trp_divide_up(width, p->onednn ? MAX_COLS : max_cols);
    /* Each tile converts its weights, so tiles are twice as tall if that leaves enough of them. */
    int64_t max_rows = across >= 4 * threads ? 2 * KERNEL_ROWS : KERNEL_ROWS;
    int64_t down = trp_divide_up(p->out.rows, p->onednn ? ONEDNN_ROWS : max_rows);
    for (;;) {
        p->tile_rows = part_size(p->out.rows, down, p->onednn ? ONEDNN_ROW_STEP : TRP_STRIP_ROWS);
        p->tile_cols = part_size(width, across, TRP_MAX_PANEL);
        p->col_tiles = trp_divide_up(width, p->tile_cols);
        int64_t count = trp_divide_up(p->out.rows, p->tile_rows) * p->col_tiles;
        if (count % threads == 0 || count >= 8 * threads || p->tile_rows + p->tile_cols <= 192)
            return (size_t)count;
        ++*(p->tile_rows > p->tile_cols ? &down : &across);
    }
}

static trp_weight_block weights_of(const product *p, const tile *t, int64_t half, int64_t k)
{
    return (trp_weight_block){p->linear, half * p->out.cols + t->col, t->cols, k,
                              TRP_MIN(p->tile_depth, p->in.cols - k)};
}

static trp_view inputs_of(const product *p, const tile *t, int64_t k)
{
    return trp_view_cols(trp_view_rows(p->in, t->row, t->rows), k,
                         TRP_MIN(p->tile_depth, p->in.cols - k));
}

/* x += more, unless more is NULL. */
static void add_to(float *restrict x, const float *restrict more, int64_t n)
{
    for (int64_t i = 0; more && i < n; i++)
        x[i] += more[i];
}

static void scale_and_cap(float *x, int64_t n, const trp_fused_linear *linear)
{
    float scale = linear->scale;
    for (int64_t i = 0; scale != 0 && i < n; i++)
        x[i] *= scale;
    if (linear->softcap != 0)
        trp_cpu_softcap(x, n, linear->softcap);
}

/* Turns complete sums, with their bias, into the output. */
static void finish(const product *p, const tile *t)
{
    for (int64_t r = 0; r < t->rows; r++) {
        float *x = t->sums[0] + r * t->stride;
        float *up = t->sums[1] ? t->sums[1] + r * t->stride : NULL;
        float *out = trp_cpu_row(p->out, t->row + r) + t->col;
        trp_kernel->activate(p->add ? x : out, x, up, p->linear->activation, (size_t)t->cols);
        scale_and_cap(p->add ? x : out, t->cols, p->linear);
        add_to(out, p->add ? x : NULL, t->cols);
    }
}

static void tile_by_onednn(const product *p, tile t, trp_cpu_scratch *scratch)
{
    trp_dtype dtype = p->device->native_bf16 ? TRP_BF16 : TRP_F32;
    size_t size = trp_dtype_size(dtype);
    bool transposed = p->linear->parts->weight.col_step == 1;
    int64_t rows = trp_round_up(t.rows, ONEDNN_ROW_STEP);
    char *a = trp_arena_alloc(&scratch->arena, (size_t)(rows * p->tile_depth), size);
    void *b = trp_arena_alloc(&scratch->arena, (size_t)(t.cols * p->tile_depth), size);
    t.stride = t.cols;
    for (int64_t half = 0; half <= p->linear->gated; half++)
        t.sums[half] = trp_arena_alloc(&scratch->arena, (size_t)(rows * t.cols), sizeof(float));
    for (int64_t k = 0; k < p->in.cols; k += p->tile_depth) {
        trp_view in = inputs_of(p, &t, k);
        trp_gemm_shape shape = {rows, t.cols, in.cols, (int32_t)dtype, transposed, (bool)k};
        if (p->device->bf16 || in.cols != in.stride || rows != t.rows) {
            trp_pack_inputs(p->device, a, in);
            memset(a + (size_t)(t.rows * in.cols) * size, 0,
                   (size_t)((rows - t.rows) * in.cols) * size);
            in.data = a;
        }
        for (int64_t half = 0; half <= p->linear->gated; half++) {
            trp_pack_weights(p->device, b, transposed ? in.cols : t.cols,
                             weights_of(p, &t, half, k));
            trp_gemm_run(&scratch->gemm, shape, in.data, b, t.sums[half]);
        }
    }
    for (int64_t half = 0; half <= p->linear->gated; half++)
        for (int64_t r = 0; r < t.rows; r++)
            add_to(t.sums[half] + r * t.stride, t.bias[half], t.cols);
    finish(p, &t);
}

/* Adds the inputs from k on to the sums of a strip, which has at most TRP_STRIP_ROWS rows.
 * Meanwhile the next strip's inputs come into the cache, and the rows that will be written. */
static void multiply_strip(const product *p, const tile *strip, int64_t k, float *const panels[2],
                           float *rounded)
{
    trp_view in = inputs_of(p, strip, k);
    trp_prefetch soon[] = {trp_cpu_prefetch(in, in.rows, TRP_STRIP_ROWS),
                           trp_cpu_prefetch(trp_view_cols(p->out, strip->col, strip->cols),
                                            strip->row + (p->direct ? in.rows : 0),
                                            p->direct || k + in.cols == p->in.cols ? in.rows : 0)};
    if (p->device->bf16) {
        trp_pack_inputs(p->device, rounded, in);
        in.data = rounded;
        in.stride = in.cols;
    }
    trp_panel_product panel = {.a = in.data,
                               .rows = (size_t)in.rows,
                               .depth = (size_t)in.cols,
                               .c_stride = (size_t)strip->stride,
                               .a_stride = (size_t)in.stride,
                               .a_step = 1,
                               .add = k > 0 || (p->direct && p->add),
                               .prefetch = soon};
    int64_t width = (int64_t)trp_kernel->panel_width;
    for (int64_t half = 0; half <= p->linear->gated; half++) {
        for (int64_t col = 0; col < strip->cols; col += width) {
            panel.c = strip->sums[half] + col;
            panel.b = panels[half] + col * in.cols;
            panel.bias = strip->bias[half] && k == 0 ? strip->bias[half] + col : NULL;
            panel.cols = (size_t)TRP_MIN(width, strip->cols - col);
            trp_kernel->multiply(&panel);
        }
    }
}

/* The weights stay in the cache while the rows pass in strips. A strip is finished while its sums
 * are there too, so only a layer deeper than a tile needs room for the sums of all rows. */
static void tile_by_kernel(const product *p, tile t, trp_arena *arena)
{
    size_t depth = (size_t)p->tile_depth, cols = (size_t)trp_round_up(t.cols, TRP_MAX_PANEL);
    bool all_rows = p->direct || p->in.cols > p->tile_depth;
    float *staging = trp_arena_alloc(arena, TRP_MAX_PANEL * depth, sizeof(float));
    float *panels[2] = {0};
    t.stride = p->direct ? p->out.stride : (int64_t)cols;
    for (int64_t half = 0; half <= p->linear->gated; half++) {
        panels[half] = trp_arena_alloc(arena, cols * depth, sizeof(float));
        t.sums[half] =
            p->direct ? trp_cpu_row(p->out, t.row) + t.col
                      : trp_arena_alloc(arena, (size_t)(all_rows ? t.rows : TRP_STRIP_ROWS) * cols,
                                        sizeof(float));
    }
    for (int64_t k = 0; k < p->in.cols; k += p->tile_depth) {
        for (int64_t half = 0; half <= p->linear->gated; half++)
            trp_pack_panels(p->device, panels[half], staging, weights_of(p, &t, half, k));
        for (tile strip = t; strip.row < t.row + t.rows; strip.row += TRP_STRIP_ROWS) {
            strip.rows = TRP_MIN(TRP_STRIP_ROWS, t.row + t.rows - strip.row);
            for (int64_t half = 0; all_rows && half <= p->linear->gated; half++)
                strip.sums[half] = t.sums[half] + (strip.row - t.row) * t.stride;
            multiply_strip(p, &strip, k, panels, staging);
            if (!p->direct && k + p->tile_depth >= p->in.cols)
                finish(p, &strip);
        }
    }
}

static void linear_tile(void *context, size_t task, int thread_id)
{
    const product *p = context;
    trp_cpu_scratch *scratch = &p->device->per_thread[thread_id];
    tile t = {.row = (int64_t)task / p->col_tiles * p->tile_rows,
              .col = (int64_t)task % p->col_tiles * p->tile_cols};
    t.rows = TRP_MIN(p->tile_rows, p->out.rows - t.row);
    t.cols = TRP_MIN(p->tile_cols, p->out.cols - t.col);
    trp_arena_reset(&scratch->arena);
    for (int64_t half = 0; half <= p->linear->gated; half++)
        t.bias[half] =
            trp_pack_biases(p->linear, half * p->out.cols + t.col, t.cols, &scratch->arena);
    if (p->onednn)
        tile_by_onednn(p, t, scratch);
    else
        tile_by_kernel(p, t, &scratch->arena);
}

void trp_cpu_linear(trp_device *device, trp_view out, trp_view in, const trp_fused_linear *linear,
                    bool add)
{
    product p = {.device = device,
                 .out = out,
                 .in = in,
                 .linear = linear,
                 .add = add,
                 .onednn = device->native_bf16 || !device->vectors};
    p.direct = linear->activation == TRP_IDENTITY && !linear->gated && linear->scale == 0 &&
               linear->softcap == 0;
    trp_pool_run(choose_tiles(&p), linear_tile, &p);
}
