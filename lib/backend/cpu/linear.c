/* Linear layers on the CPU, in tiles. A task converts the weights of its tile as it goes,
 * which costs under 1% of its product, so that the weights need no memory but the mapped file.
 */
#include "backend/cpu/cpu.h"
#include "base/pool.h"

/* A tile's rows are padded to a multiple of ROW_STEP, which keeps the shapes to compile few. */
enum { TILE_ROWS = 1024, TILE_COLS = 768, TILE_DEPTH = 1536, ROW_STEP = 32, COL_STEP = 48 };

typedef struct {
    trp_device *device;
    trp_view out, in;
    const trp_fused_linear *linear;
    bool add;
    int64_t tile_rows, tile_cols, col_tiles;
} product;

/* A part of the output. */
typedef struct {
    int64_t row, rows, col, cols;
} tile;

/* Equal tiles, as large as the cache allows, yet enough to keep all threads busy to the end.
 * Returns the number of tiles. */
static size_t choose_tiles(product *p)
{
    int64_t width = p->out.cols, threads = trp_pool_threads();
    int64_t down = trp_divide_up(p->out.rows, TILE_ROWS), across = trp_divide_up(width, TILE_COLS);
    for (;;) {
        p->tile_rows = trp_round_up(trp_divide_up(p->out.rows, down), ROW_STEP);
        p->tile_cols = trp_round_up(trp_divide_up(width, across), COL_STEP);
        p->col_tiles = trp_divide_up(width, p->tile_cols);
        int64_t count = trp_divide_up(p->out.rows, p->tile_rows) * p->col_tiles;
        if (count % threads == 0 || count >= 8 * threads || p->tile_rows + p->tile_cols <= 192)
            return (size_t)count;
        ++*(p->tile_rows > p->tile_cols ? &down : &across);
    }
}

static tile tile_of(const product *p, size_t task)
{
    int64_t row = (int64_t)task / p->col_tiles * p->tile_rows;
    int64_t col = (int64_t)task % p->col_tiles * p->tile_cols;
    return (tile){row, TRP_MIN(p->tile_rows, p->out.rows - row), col,
                  TRP_MIN(p->tile_cols, p->out.cols - col)};
}

/* Writes n values to operand[at] and on, rounded as the device's precision asks. */
static void convert(const trp_device *device, void *operand, int64_t at, const void *from,
                    trp_dtype dtype, int64_t n)
{
    float floats[TILE_DEPTH];
    uint16_t rounded[TILE_DEPTH];
    if (device->bf16 && dtype != TRP_BF16) {
        trp_kernel->to_f32(floats, from, dtype, (size_t)n);
        trp_kernel->to_bf16(rounded, floats, (size_t)n);
        from = rounded;
        dtype = TRP_BF16;
    }
    if (device->native_bf16)
        memcpy((uint16_t *)operand + at, from, (size_t)n * sizeof(uint16_t));
    else
        trp_kernel->to_f32((float *)operand + at, from, dtype, (size_t)n);
}

/* The tile's rows of the input, depth columns from column k on: in place if they have the form that
 * the product needs, else copied to operand. */
static const void *pack_inputs(const product *p, char *operand, tile t, int64_t k, int64_t depth)
{
    int64_t rows = trp_round_up(t.rows, ROW_STEP);
    if (!p->device->bf16 && depth == p->in.stride && rows == t.rows)
        return trp_cpu_row(p->in, t.row);
    size_t size = trp_dtype_size(p->device->native_bf16 ? TRP_BF16 : TRP_F32);
    for (int64_t r = 0; r < t.rows; r++)
        convert(p->device, operand, r * depth, trp_cpu_row(p->in, t.row + r) + k, TRP_F32, depth);
    memset(operand + (size_t)(t.rows * depth) * size, 0, (size_t)((rows - t.rows) * depth) * size);
    return operand;
}

/* The part that computes this output of a fused layer. Makes *output an output of that part. */
static const trp_linear *part_of(const trp_fused_linear *linear, int64_t *output)
{
    const trp_linear *part = linear->parts;
    for (; *output >= part->weight.rows; part++)
        *output -= part->weight.rows;
    return part;
}

/* Copies the weights of count outputs from output first on, and of depth inputs from input k on, to
 * operand: [count, depth], or [depth, count] if the checkpoint has them transposed. */
static void pack_weights(const product *p, void *operand, int64_t first, int64_t count, int64_t k,
                         int64_t depth)
{
    for (int64_t i = 0, n; i < count; i += n) {
        int64_t row = first + i;
        const trp_weight *w = &part_of(p->linear, &row)->weight;
        size_t step = (size_t)w->col_step * trp_dtype_size(w->dtype);
        const char *from = trp_weight_row(w, row) + (size_t)k * step;
        n = w->col_step == 1 ? 1 : TRP_MIN(count - i, w->rows - row);
        if (w->col_step == 1)
            convert(p->device, operand, i * depth, from, w->dtype, depth);
        for (int64_t c = 0; w->col_step != 1 && c < depth; c++)
            convert(p->device, operand, c * count + i, from + (size_t)c * step, w->dtype, n);
    }
}

/* The biases of count outputs from output first on; NULL if none of those outputs has one. */
static const float *biases(const product *p, int64_t first, int64_t count, trp_arena *arena)
{
    float *all = NULL;
    for (int64_t i = 0, n; i < count; i += n) {
        int64_t row = first + i;
        const trp_linear *part = part_of(p->linear, &row);
        n = TRP_MIN(count - i, part->weight.rows - row);
        if (!part->bias.data)
            continue;
        all = all ? all : trp_arena_zeroed(arena, (size_t)count, sizeof *all);
        memcpy(all + i, trp_cpu_vector(&part->bias, row, n, arena), (size_t)n * sizeof *all);
    }
    return all;
}

/* Sets sums[0] to the tile's product without the bias; and if the layer is gated, sums[1] to that
 * of the right half. Both are [t.rows, t.cols], in the scratch's arena. */
static void multiply(const product *p, tile t, trp_cpu_scratch *scratch, float *sums[2])
{
    trp_dtype dtype = p->device->native_bf16 ? TRP_BF16 : TRP_F32;
    size_t size = trp_dtype_size(dtype);
    int64_t inputs = p->in.cols, rows = trp_round_up(t.rows, ROW_STEP);
    int64_t step = trp_round_up(trp_divide_up(inputs, trp_divide_up(inputs, TILE_DEPTH)), 32);
    char *a = trp_arena_alloc(&scratch->arena, (size_t)(rows * step), size);
    void *b = trp_arena_alloc(&scratch->arena, (size_t)(t.cols * step), size);
    for (int half = 0; half <= p->linear->gated; half++)
        sums[half] = trp_arena_alloc(&scratch->arena, (size_t)(rows * t.cols), sizeof(float));
    for (int64_t k = 0; k < inputs; k += step) {
        trp_gemm_shape shape = {.m = rows,
                                .n = t.cols,
                                .k = TRP_MIN(step, inputs - k),
                                .dtype = (int32_t)dtype,
                                .transposed = (bool)(p->linear->parts->weight.col_step == 1),
                                .add = (bool)k};
        const void *in = pack_inputs(p, a, t, k, shape.k);
        for (int half = 0; half <= p->linear->gated; half++) {
            pack_weights(p, b, half * p->out.cols + t.col, t.cols, k, shape.k);
            trp_gemm_run(&scratch->gemm, shape, in, b, sums[half]);
        }
    }
}

/* x += more, unless more is NULL. Returns x. */
static float *add_to(float *restrict x, const float *restrict more, int64_t n)
{
    for (int64_t i = 0; more && i < n; i++)
        x[i] += more[i];
    return x;
}

static void scale_and_cap(float *x, int64_t n, const trp_fused_linear *linear)
{
    float scale = linear->scale;
    for (int64_t i = 0; scale != 0 && i < n; i++)
        x[i] *= scale;
    if (linear->softcap != 0)
        trp_cpu_softcap(x, n, linear->softcap);
}

static void linear_tile(void *context, size_t task, int thread_id)
{
    const product *p = context;
    trp_cpu_scratch *scratch = &p->device->per_thread[thread_id];
    tile t = tile_of(p, task);
    float *sums[2] = {0};
    trp_arena_reset(&scratch->arena);
    multiply(p, t, scratch, sums);
    const float *bias = biases(p, t.col, t.cols, &scratch->arena);
    const float *up_bias = sums[1] ? biases(p, p->out.cols + t.col, t.cols, &scratch->arena) : NULL;
    for (int64_t r = 0; r < t.rows; r++) {
        float *x = add_to(sums[0] + r * t.cols, bias, t.cols);
        float *up = sums[1] ? add_to(sums[1] + r * t.cols, up_bias, t.cols) : NULL;
        float *out = trp_cpu_row(p->out, t.row + r) + t.col;
        trp_kernel->activate(p->add ? x : out, x, up, p->linear->activation, (size_t)t.cols);
        scale_and_cap(p->add ? x : out, t.cols, p->linear);
        add_to(out, p->add ? x : NULL, t.cols);
    }
}

void trp_cpu_linear(trp_device *device, trp_view out, trp_view in, const trp_fused_linear *linear,
                    bool add)
{
    product p = {.device = device, .out = out, .in = in, .linear = linear, .add = add};
    trp_pool_run(choose_tiles(&p), linear_tile, &p);
}
