/* backend_test [cuda [large]]: a backend's operations against plain loops in double, at odd sizes
 * that cross their tiles and blocks. large adds the sizes that are too slow for an emulated GPU. */
#include <math.h>

#include "backend/backend.h"
#include "base/memory.h"
#include "base/module.h"
#include "base/pool.h"
#include "unit.h"

static const trp_backend *backend = &trp_backend_cpu;
static trp_device *device;
static trp_arena arena;
static trp_error err;
static bool large;

#define RUN(operation, ...) backend->operation(device, __VA_ARGS__)

static void succeeds(int rc)
{
    if (rc < 0)
        fail_msg("%s", err.message);
}

static int close_device(void **state)
{
    (void)state;
    if (device)
        backend->close(device);
    device = NULL;
    trp_arena_free(&arena);
    return 0;
}

static void open_device(bool bf16)
{
    close_device(NULL);
    succeeds(backend->open(&device, &(trp_device_options){bf16, TRP_UNSET, 0, trp_pool_run}, &err));
}

/* Multiples of 1/64 from -1 to 1, which every type holds exactly. */
static float *random_floats(int64_t n)
{
    float *x = trp_arena_alloc(&arena, (size_t)n, sizeof *x);
    for (int64_t i = 0; i < n; i++)
        x[i] = (float)below(129) / 64 - 1;
    return x;
}

/* At an odd address. */
static char *stored_as(const float *x, int64_t n, trp_dtype dtype)
{
    size_t size = trp_dtype_size(dtype);
    char *data = (char *)trp_arena_alloc(&arena, (size_t)n + 1, size) + 1;
    for (int64_t i = 0; i < n; i++) {
        uint32_t bits;
        memcpy(&bits, &x[i], sizeof bits);
        uint32_t half = !isfinite(x[i]) ? 0x7c00 | (bits >> 13 & 0x3ff)
                        : x[i] == 0     ? 0
                                        : (bits >> 13 & 0x3ffff) - (112 << 10);
        bits = dtype == TRP_F32    ? bits
               : dtype == TRP_BF16 ? bits >> 16
                                   : (bits >> 16 & 0x8000) | half;
        memcpy(data + (size_t)i * size, &bits, size);
    }
    return data;
}

static void *up(const void *host, int64_t count)
{
    void *copy = RUN(alloc, (size_t)count * 4);
    RUN(upload, copy, host, (size_t)count * 4);
    return copy;
}

/* A dense copy of x, whose values the type must hold exactly. */
static trp_view dense_up(const float *x, trp_dtype dtype, int64_t rows, int64_t cols)
{
    size_t bytes = (size_t)(rows * cols) * trp_dtype_size(dtype);
    trp_view view = {RUN(alloc, bytes), dtype, rows, cols, cols};
    RUN(upload, view.data, stored_as(x, rows * cols, dtype), bytes);
    return view;
}

enum { GAP = 3, GAP_VALUE = 77 };

/* The same with a gap after each row, which view_down checks. */
static trp_view view_up(const float *x, trp_dtype dtype, int64_t rows, int64_t cols)
{
    int64_t stride = cols + GAP;
    float *spaced = trp_arena_alloc(&arena, (size_t)(rows * stride), sizeof *spaced);
    for (int64_t at = 0; at < rows * stride; at++)
        spaced[at] = at % stride < cols ? x[at / stride * cols + at % stride] : GAP_VALUE;
    return trp_view_cols(dense_up(spaced, dtype, rows, stride), 0, cols);
}

static float *view_down(trp_view view)
{
    size_t count = (size_t)(view.rows * view.stride), bytes = count * trp_dtype_size(view.dtype);
    void *stored = trp_arena_alloc(&arena, bytes, 1);
    float *host = trp_arena_alloc(&arena, count, sizeof *host), *to = host;
    succeeds(RUN(download, stored, view.data, bytes, &err));
    trp_convert(host, TRP_F32, stored, view.dtype, count);
    for (int64_t at = 0; at < (int64_t)count; at++) {
        if (at % view.stride < view.cols)
            *to++ = host[at];
        else
            assert_true(host[at] == GAP_VALUE);
    }
    return host;
}

static trp_dtype type_number(size_t i)
{
    return (trp_dtype)(TRP_F16 + i % 3);
}

static trp_weight weight_of(const float *x, int64_t rows, int64_t cols, bool transposed,
                            trp_dtype dtype)
{
    return trp_weight_dense(stored_as(x, rows * cols, dtype), dtype, rows, cols, transposed);
}

static trp_weight placed(const float *x, int64_t rows, int64_t cols, trp_dtype dtype)
{
    trp_weight w = weight_of(x, rows, cols, false, dtype);
    RUN(place, &w);
    return w;
}

typedef struct {
    trp_linear on_device;
    const float *weight, *bias;
    bool transposed;
} layer;

static layer random_layer(int64_t outputs, int64_t inputs, bool transposed, bool biased,
                          trp_dtype dtype)
{
    layer l = {.weight = random_floats(outputs * inputs),
               biased ? random_floats(outputs) : NULL,
               transposed};
    l.on_device.weight = weight_of(l.weight, outputs, inputs, transposed, dtype);
    if (biased)
        l.on_device.bias = weight_of(l.bias, outputs, 1, false, dtype);
    return l;
}

static double apply(const layer *l, const float *in, int64_t output)
{
    const trp_weight *w = &l->on_device.weight;
    double sum = l->bias ? l->bias[output] : 0;
    for (int64_t i = 0; i < w->cols; i++)
        sum +=
            (double)in[i] * l->weight[l->transposed ? i * w->rows + output : output * w->cols + i];
    return sum;
}

static void check_near(double got, double want, double tolerance)
{
    if (isfinite(want) ? !(fabs(got - want) <= tolerance * (1 + fabs(want))) : isfinite(got))
        fail_msg("%.9g is not %.9g", got, want);
}

/* Output number output of the parts side by side. */
static float apply_fused(const layer *parts, const float *in, int64_t output)
{
    for (; output >= parts->on_device.weight.rows; parts++)
        output -= parts->on_device.weight.rows;
    return (float)apply(parts, in, output);
}

/* The activations are those of the plain kernel, which kernels.c holds to their formulas. */
static void linear_layers(void **state)
{
    (void)state;
    static const int64_t shapes[][3] = {
        {1, 1, 1}, {1030, 7, 5}, {3, 1601, 9}, {35, 11, 3100}, {29, 131, 801}};
    /* The last crosses the CPU's strips, panels and depth at once; an emulated GPU is slow at it.
     */
    size_t count = TRP_COUNT(shapes) - (large || backend == &trp_backend_cpu ? 0 : 1);
    for (size_t i = 0; i < 12 * count; i++) {
        int64_t n = shapes[i / 12][0], first_part = shapes[i / 12][1], inputs = shapes[i / 12][2];
        bool add = i % 3 == 0;
        trp_fused_linear fused = {.count = (int)(i / 4 % 3) + 1,
                                  .activation = (trp_activation)(i % 7)};
        fused.gated = fused.count == 2;
        fused.scale = i % 7 < 2 ? 0.75f : 0;
        fused.softcap = i % 5 == 0 ? 1.5f : 0;
        if (i % 12 % 9 < 2) /* nothing follows the bias, with add and without */
            fused = (trp_fused_linear){.count = fused.count};
        open_device(i & 1);
        layer parts[3];
        for (size_t p = 0; p < (size_t)fused.count; p++) {
            parts[p] = random_layer(p && !fused.gated ? 5 : first_part, inputs, i & 2,
                                    i % 14 > 0 && (i + p) % 4, type_number(i + p * (i % 5)));
            fused.parts[p] = parts[p].on_device;
        }
        int64_t outputs = first_part + (fused.count == 3 ? 10 : 0);
        RUN(place_linear, &fused);
        trp_dtype own = backend->activation_type(device);
        float *in = random_floats(n * inputs), *before = random_floats(n * outputs);
        trp_view result = view_up(before, i % 3 == 1 ? own : TRP_F32, n, outputs);
        RUN(linear, result, dense_up(in, i % 5 ? own : TRP_F32, n, inputs), &fused, add);
        const float *out = view_down(result);
        for (int64_t at = 0; at < n * outputs; at++) {
            const float *row = in + at / outputs * inputs;
            float x = apply_fused(parts, row, at % outputs);
            float factor = fused.gated ? apply_fused(parts, row, outputs + at % outputs) : 1;
            trp_kernel_level(0)->activate(&x, &x, &factor, fused.activation, 1);
            x *= fused.scale != 0 ? fused.scale : 1;
            x = fused.softcap != 0 ? fused.softcap * tanhf(x / fused.softcap) : x;
            check_near(out[at], x + (add ? before[at] : 0), result.dtype == TRP_BF16 ? 4e-2 : 2e-5);
        }
    }
}

static void lookups_and_rope(void **state)
{
    (void)state;
    enum { N = 9, ROWS = 4, FIRST_ID = 2, HEADS = 3, D = 23, PAIRS = 7, WIDTH = HEADS * D };
    enum { VALUES = N * WIDTH };
    static const int32_t positions[N] = {0, 1, 2, 3, 0, 1, 977, 8191, 131071};
    static const int32_t ids[N] = {4, 0, 5, 3, 1, 6, 2, 2, 8};
    for (size_t i = 0; i < 6; i++) {
        open_device(false);
        float *table = random_floats((int64_t)ROWS * WIDTH), *scales = random_floats(N);
        float *before = random_floats(VALUES), *inv_freq = random_floats(PAIRS);
        trp_view x = view_up(before, TRP_F32, N, WIDTH),
                 picked = dense_up(before, TRP_F32, N, WIDTH);
        trp_view cos_sin = view_up(before, TRP_F32, N, 2 * (int64_t)PAIRS);
        trp_weight weight = placed(table, ROWS, WIDTH, type_number(i));
        RUN(embed, x, &weight, FIRST_ID, up(ids, N), i & 1 ? up(scales, N) : NULL);
        const float *embedded = view_down(x);
        RUN(rope_table, cos_sin, up(positions, N), up(inv_freq, PAIRS), 1.5f);
        RUN(rope, x, cos_sin, D);
        RUN(gather, picked, x, i & 1 ? up(ids, N) : NULL);
        RUN(zero, trp_view_rows(picked, 1, 1));
        const float *rotated = view_down(x), *gathered = view_down(picked);
        for (int at = 0; at < VALUES; at++) {
            int row = at / WIDTH, c = at % D, source = ids[row] * WIDTH + at % WIDTH;
            double angle = (double)positions[row] * inv_freq[c % PAIRS], cosine = 1.5 * cos(angle),
                   sine = 1.5 * sin(angle), own = embedded[at];
            bool in_table = ids[row] >= FIRST_ID && ids[row] < FIRST_ID + ROWS;
            float added =
                in_table ? table[source - FIRST_ID * WIDTH] * (i & 1 ? scales[row] : 1) : 0;
            check_near(own, before[at] + added, 0);
            check_near(rotated[at],
                       c < PAIRS       ? own * cosine - embedded[at + PAIRS] * sine
                       : c < 2 * PAIRS ? own * cosine + embedded[at - PAIRS] * sine
                                       : own,
                       1e-6);
            check_near(gathered[at], row == 1 ? 0 : rotated[i & 1 ? source : at], 0);
        }
    }
}

static void scattered_rows(void **state)
{
    (void)state;
    enum { N = 4, ROWS = 7, WIDTH = 69, VALUES = ROWS * WIDTH };
    static const int32_t rows[N] = {6, 0, 3, 2};
    for (int indexed = 0; indexed < 2; indexed++) {
        open_device(false);
        float *want = random_floats(VALUES), *in = random_floats(VALUES),
              *scales = random_floats(N);
        trp_view out = view_up(want, TRP_F32, ROWS, WIDTH);
        RUN(scatter_add, out, view_up(in, TRP_F32, N, WIDTH), indexed ? up(rows, N) : NULL,
            indexed ? up(scales, N) : NULL);
        const float *got = view_down(out);
        for (int i = 0; i < N; i++)
            for (int c = 0; c < WIDTH; c++)
                want[(indexed ? rows[i] : i) * WIDTH + c] +=
                    in[i * WIDTH + c] * (indexed ? scales[i] : 1);
        for (int at = 0; at < VALUES; at++)
            check_near(got[at], want[at], 0);
    }
}

static void norms(void **state)
{
    (void)state;
    static const int64_t sizes[] = {5, 77, 1100};
    for (size_t i = 0; i < 6 * TRP_COUNT(sizes); i++) {
        int64_t size = sizes[i / 6], rows = 5, cols = 3 * size, cells = rows * cols;
        bool rms = i & 1, add = i % 3 == 1, in_place = i % 3 < 2;
        open_device(true);
        float *weight = random_floats(size), *bias = random_floats(size),
              *in = random_floats(cells);
        trp_view out =
            view_up(in, in_place ? TRP_F32 : backend->activation_type(device), rows, cols);
        trp_norm norm = {placed(weight, size, 1, type_number(i / 2)), .epsilon = 0.01f, .rms = rms};
        norm.weight_offset = (float)(i % 4 == 1);
        if (!rms)
            norm.bias = placed(bias, size, 1, type_number(i / 2));
        RUN(norm, out, in_place ? out : dense_up(in, TRP_F32, rows, cols), &norm, add);
        const float *x = view_down(out);
        for (int64_t at = 0; at < cells; at++) {
            const float *own = in + at - at % size;
            double mean = 0, variance = 0;
            for (int64_t c = 0; !rms && c < size; c++)
                mean += own[c] / (double)size;
            for (int64_t c = 0; c < size; c++)
                variance += pow(own[c] - mean, 2) / (double)size;
            check_near(x[at],
                       (in[at] - mean) / sqrt(variance + 0.01) *
                               (weight[at % size] + norm.weight_offset) +
                           (rms ? 0 : bias[at % size]) + (add ? in[at] : 0),
                       out.dtype == TRP_BF16 ? 4e-3 : 1e-5);
        }
    }
}

/* logits has those of the ids from first to end - 1. */
static void check_score(const trp_score *score, const float *logits, int64_t first, int64_t end)
{
    int64_t best = 0;
    double sum = 0;
    for (int64_t i = 0; i < end - first; i++) {
        sum += exp(logits[i]);
        best = logits[i] > logits[best] ? i : best;
    }
    if (isfinite(sum))
        assert_int_equal(score->softmax.argmax, first + best);
    check_near(trp_score_loss(score), log(sum) - logits[score->target - first], 1e-6);
}

static void tiles_of_logits(void **state)
{
    (void)state;
    enum { N = 37, IDS = 2489, STRIDE = 2492, FIRST = 3, FIRST_TILE = 1000 };
    open_device(false);
    float *logits = random_floats((int64_t)N * STRIDE); /* with many ties */
    trp_score scores[N];
    for (int64_t i = 0; i < N; i++)
        scores[i] = trp_score_start(i, FIRST + i * 69);
    trp_score *there = up(scores, sizeof scores / 4);
    trp_view all = dense_up(logits, TRP_F32, N, STRIDE);
    RUN(add_logits, there, trp_view_cols(all, 0, FIRST_TILE), FIRST);
    RUN(add_logits, there, trp_view_cols(all, FIRST_TILE, IDS - FIRST_TILE), FIRST + FIRST_TILE);
    succeeds(RUN(download, scores, there, sizeof scores, &err));
    for (int64_t i = 0; i < N; i++)
        check_score(&scores[i], logits + i * STRIDE, FIRST, FIRST + IDS);
}

typedef struct {
    int32_t longest, heads, kv_heads, head_dim, window_left, window_right;
    int32_t head_offset;
    int32_t shift; /* token t has its key in row (t + shift) % tokens, which can cut a sequence */
    float softcap;
    float
        key_offset; /* added to all keys if the backend centers them, as in Pythia's last layers */
} attention_case;

/* Four sequences, in host memory. k and v are in the order of their rows. */
typedef struct {
    attention_case is;
    int32_t tokens, cu_seqlens[5], queries_per_kv;
    float *q, *k, *v, scale;
} attention_input;

static int32_t key_row(const attention_input *in, int32_t token)
{
    return (token + in->is.shift) % in->tokens;
}

/* One value of one head of a query of this sequence. Row 0 is subtracted from all keys, which
 * leaves the softmax as it is and keeps exp from overflowing; but not under a soft cap. */
static double attended(const attention_input *in, int32_t sequence, int32_t query, int32_t column)
{
    attention_case c = in->is;
    int32_t d = c.head_dim, head = column / d,
            kv_at = (c.head_offset + head) / in->queries_per_kv * d;
    const float *q = in->q + (int64_t)(query * c.heads + head) * d;
    double sum = 0, output = 0;
    for (int32_t key = in->cu_seqlens[sequence]; key < in->cu_seqlens[sequence + 1]; key++) {
        if (query - key > c.window_left || key - query > c.window_right)
            continue;
        int32_t at = key_row(in, key) * c.kv_heads * d + kv_at;
        double score = 0;
        for (int32_t i = 0; i < d; i++)
            score += (double)q[i] * (in->k[at + i] - (c.softcap != 0 ? 0 : in->k[kv_at + i])) *
                     in->scale;
        double weight = exp(c.softcap != 0 ? c.softcap * tanh(score / c.softcap) : score);
        sum += weight;
        output += weight * in->v[at + column % d];
    }
    return output / sum;
}

/* Gives each sequence two key ranges, of which one may be empty, and cuts the queries from first to
 * end - 1 into blocks. */
static void set_ranges(trp_attention *a, const attention_input *in, int32_t first, int32_t end)
{
    trp_token_range *ranges = trp_arena_alloc(&arena, 8, sizeof *ranges);
    trp_query_block *blocks = trp_arena_alloc(&arena, (size_t)end, sizeof *blocks);
    int32_t *first_keys = trp_arena_alloc(&arena, (size_t)in->tokens, sizeof *first_keys);
    for (int32_t r = 0; r < 8; r += 2) {
        int32_t start = in->cu_seqlens[r / 2], stop = in->cu_seqlens[r / 2 + 1];
        int32_t row = key_row(in, start), unbroken = TRP_MIN(stop - start, in->tokens - row);
        ranges[r] = (trp_token_range){0, stop - start - unbroken, unbroken};
        ranges[r + 1] = (trp_token_range){row, unbroken, 0};
        for (int32_t t = start; t < stop; t++)
            first_keys[key_row(in, t)] = row;
        for (int32_t at = TRP_MAX(start, first), n; at < TRP_MIN(stop, end); at += n) {
            n = TRP_MIN((int32_t)backend->query_block, TRP_MIN(stop, end) - at);
            blocks[a->block_count++] = (trp_query_block){{at, n, at - start}, r, r + 2};
        }
    }
    a->key_ranges = up(ranges, 8 * sizeof *ranges / 4);
    a->blocks = up(blocks, a->block_count * (int64_t)sizeof *blocks / 4);
    a->first_keys = up(first_keys, in->tokens);
}

static void check_attention(attention_case c, double tolerance)
{
    int32_t tokens = c.longest + 20, first = 2, end = tokens - 3;
    int32_t width = c.heads * c.head_dim, kv_width = c.kv_heads * c.head_dim;
    attention_input in = {.is = c,
                          .tokens = tokens,
                          .cu_seqlens = {0, 4, 5, tokens - 15, tokens},
                          .queries_per_kv = (c.head_offset + c.heads) / c.kv_heads,
                          .q = random_floats((int64_t)tokens * width),
                          .k = random_floats((int64_t)tokens * kv_width),
                          .v = random_floats((int64_t)tokens * kv_width),
                          .scale = 6 / sqrtf((float)c.head_dim)};
    trp_dtype dtype = backend->activation_type(device);
    for (int32_t at = 0; dtype == TRP_BF16 && at < tokens * kv_width; at++)
        in.k[at] += c.key_offset;
    trp_attention a = {.q =
                           trp_view_rows(view_up(in.q, TRP_F32, tokens, width), first, end - first),
                       .k = view_up(in.k, TRP_F32, tokens, kv_width),
                       .v = view_up(in.v, TRP_F32, tokens, kv_width),
                       .first_query = first,
                       .head_dim = c.head_dim,
                       .queries_per_kv = in.queries_per_kv,
                       .head_offset = c.head_offset,
                       .window_left = c.window_left,
                       .window_right = c.window_right,
                       .scale = in.scale,
                       .softcap = c.softcap};
    set_ranges(&a, &in, first, end);
    if (backend->prepare_keys)
        RUN(prepare_keys, &a);
    trp_view result = view_up(in.q, dtype, end - first, width);
    RUN(attend, result, &a);
    const float *out = view_down(result);
    for (int32_t query = first, s = 0, step = width > 250 ? 61 : 11; query < end; query++) {
        s += query == in.cu_seqlens[s + 1];
        for (int32_t column = query % step % width; column < width; column += step)
            check_near(out[(query - first) * width + column], attended(&in, s, query, column),
                       tolerance);
    }
}

static void attention(void **state)
{
    (void)state;
    enum { ALL = TRP_NO_WINDOW, LARGE_CASES = 4 };
    static const attention_case cases[] = {
        {590, 1, 1, 3, ALL, 0},
        {550, 1, 1, 3, 529, 0, .shift = 300},
        {101, 4, 2, 5, ALL, ALL, .shift = 40},
        {70, 2, 2, 32, 0, 0},
        {75, 3, 2, 33, 39, 0, .head_offset = 1},
        {256, 1, 1, 128, ALL, ALL},
        {300, 1, 1, 80, 139, 20, .shift = 150},
        {35, 1, 1, 130, ALL, 0, .softcap = 2},
        {50, 1, 1, 256, ALL, ALL, .shift = 33},
        {60, 1, 1, 64, ALL, 0, .shift = 30, .key_offset = 300},
        {40, 1, 1, 64, ALL, 0, .softcap = 2},
        {70, 9, 2, 16, ALL, 0, .head_offset = 1},
        {2100, 6, 2, 64, ALL, 0, .shift = 1000},
        {1500, 8, 2, 128, ALL, 0},
        {1100, 4, 4, 128, 299, 0},
        {900, 2, 1, 256, ALL, 0},
    };
    for (size_t i = 0; i < 2 * (TRP_COUNT(cases) - (large ? 0 : LARGE_CASES)); i++) {
        open_device(i & 1);
        check_attention(cases[i / 2], i & 1 ? 5e-3 : 1e-5);
    }
}

static void given_logits(void **state)
{
    (void)state;
    static const int64_t widths[] = {2, 9, 263, 11003};
    enum { CELLS = 14, FIRST = 100 };
    for (size_t i = 0; i < 3 * TRP_COUNT(widths); i++) {
        open_device(false);
        int64_t width = widths[i / 3], n = width - 1;
        float *x = random_floats(CELLS * width);
        x[n - 1] = NAN;
        x[2 * width] = INFINITY;
        x[4 * width + n / 2] = n > 1 ? -INFINITY : 0;
        trp_score scores[CELLS / 2];
        for (int64_t s = 0; s < CELLS / 2; s++)
            scores[s] = trp_score_start(2 * s, FIRST + (s % 2 ? n - 1 : 0));
        trp_logits logits = {stored_as(x, CELLS * width, type_number(i)), type_number(i), width,
                             FIRST, n};
        succeeds(RUN(add_host_logits, scores, CELLS / 2, &logits, &err));
        for (int64_t s = 0; s < CELLS / 2; s++)
            check_score(&scores[s], x + 2 * s * width, FIRST, FIRST + n);
    }
}

static void moments(void **state)
{
    (void)state;
    static const int64_t shapes[][2] = {{1, 1}, {1301, 3}, {45, 531}, {3, 10007}, {8501, 4099}};
    for (size_t i = 0; i < 3 * (TRP_COUNT(shapes) - !large); i++) {
        open_device(false);
        const int64_t *shape = shapes[i / 3], cells = shape[0] * shape[1];
        float *x = random_floats(cells);
        x[cells / 2] = i % 5 ? x[0] : NAN;
        double *got[2], *want[2]; /* of rows and of columns: shifts, sums, squares */
        for (int axis = 0; axis < 2; axis++) {
            int64_t n = shape[axis];
            got[axis] = trp_arena_alloc(&arena, 3 * (size_t)n, sizeof(double));
            trp_convert(got[axis], TRP_F64, random_floats(3 * n), TRP_F32, 3 * (size_t)n);
            want[axis] = trp_arena_copy(&arena, got[axis], 3 * (size_t)n * sizeof(double));
            memset(want[axis] + n, 0, axis ? 0 : 2 * (size_t)n * sizeof(double));
            for (int64_t at = 0; at < cells; at++) {
                double *own = want[axis] + (axis ? at % n : at / shape[1]), d = x[at] - own[0];
                own[n] += d;
                own[2 * n] += d * d;
            }
        }
        succeeds(RUN(moments, stored_as(x, cells, type_number(i)), type_number(i), shape[0],
                     shape[1], (trp_moments){got[0], got[0] + shape[0], got[0] + 2 * shape[0]},
                     (trp_moments){got[1], got[1] + shape[1], got[1] + 2 * shape[1]}, &err));
        for (int axis = 0; axis < 2; axis++)
            for (int64_t at = 0; at < 3 * shape[axis]; at++)
                check_near(got[axis][at], want[axis][at], 0);
    }
}

int main(int argc, char **argv)
{
    const void *table = backend;
    trp_pool_set_threads(3);
    if (trp_kernel_select(NULL, &err) < 0 ||
        (argc > 1 &&
         trp_module_load(argv[1], TRP_BACKEND_VERSION, "its toolkit", &table, &err) < 0))
        return fprintf(stderr, "%s\n", err.message), 1;
    backend = table;
    large = argc > 2;
    const struct CMUnitTest operations[] = {
        cmocka_unit_test(linear_layers),   cmocka_unit_test(lookups_and_rope),
        cmocka_unit_test(scattered_rows),  cmocka_unit_test(norms),
        cmocka_unit_test(tiles_of_logits), cmocka_unit_test(attention)};
    const struct CMUnitTest reductions[] = {cmocka_unit_test(given_logits),
                                            cmocka_unit_test(moments)};
    int failed = cmocka_run_group_tests(operations, NULL, close_device);
    /* The CPU's other levels have other tiles, and the plain one multiplies with oneDNN. */
    const char *best = trp_kernel->name;
    for (size_t i = 0; argc == 1 && !trp_same(trp_kernel_level(i)->name, best); i++) {
        trp_kernel = trp_kernel_level(i);
        failed += cmocka_run_group_tests_name(trp_kernel->name, operations, NULL, close_device);
    }
    return failed + (backend->moments ? cmocka_run_group_tests(reductions, NULL, close_device) : 0);
}
