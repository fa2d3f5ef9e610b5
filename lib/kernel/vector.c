/* The kernels on vectors. Compiled once for each instruction set; see simd.h. */
#include <float.h>
#include <math.h>

#include "base/util.h"
#include "kernel/kernel.h"
#include "kernel/simd.h"

INLINE vi8 is_digit(vu8 c)
{
    return (vi8)(c + (128 - '0')) < -128 + 10;
}

/* Of 64 bytes that begin with an item, the commas that end good items before any other kind. */
INLINE uint64_t item_ends(const char *p)
{
    uint64_t digit = 0, zero = 0, comma = 0, space = 0, minus = 0;
    for (int at = 0; at < 64; at += WIDTH) {
        vu8 c = LOAD(vu8, p + at);
        digit |= byte_bits(is_digit(c)) << at;
        zero |= byte_bits(c == '0') << at;
        comma |= byte_bits(c == ',') << at;
        space |= byte_bits(c == ' ') << at;
        minus |= byte_bits(c == '-') << at;
    }
    /* Where a space, a minus and a first digit may stand. */
    uint64_t item = comma << 1 | 1;
    uint64_t number = (item & ~space) | space << 1;
    uint64_t first = (number & ~minus) | minus << 1;
    uint64_t two = digit & digit >> 1, four = two & two >> 2, eight = four & four >> 4;
    uint64_t bad = ~(digit | comma | space | minus) | (space & ~item) | (minus & ~number) |
                   (first & ~digit) | (first & zero & two) | eight;
    return comma & (bad - 1) & ~bad;
}

/* Each lane is the eight bytes before a comma. */
INLINE vu64 item_values(vu8 c)
{
    vu64 other = ~(vu64)is_digit(c);
    other |= other >> 8;
    other |= other >> 16;
    other |= other >> 32; /* now all bytes before the number */
    vu64 sign = (vu64)(c == '-') & ~(other >> 8);
    vu64 positive = (vu64)(sign == 0);
    return positive - (eight_digits((vu8)((vu64)(c & 15) & ~other)) ^ positive);
}

/* Two passes, so that the second does not wait for the first one's stores. */
static size_t scan_ints(const char **text, const char *end, int32_t *out, size_t room)
{
    enum { BATCH = 256 };
    uint64_t words[BATCH + TRP_SCAN_ROOM];
    const char *p = *text;
    size_t count = 0, n;
    do {
        uint64_t ends;
        for (n = 0; n < BATCH && end - p >= 64 && count + n + TRP_SCAN_ROOM <= room &&
                    (ends = item_ends(p));) {
            size_t found = (size_t)__builtin_popcountll(ends);
            const char *before = p - 8;
            p += 64 - __builtin_clzll(ends);
            /* In fixed groups, to spare the branch predictor; the surplus is never counted. */
            for (size_t i = 0; i < found; i += 12)
                for (size_t k = 0; k < 12; k++, ends &= ends - 1)
                    words[n + i + k] = LOAD(uint64_t, before + trailing_zeros(ends));
            n += found;
        }
        memset(words + n, 0, WIDTH);
        for (size_t i = 0; i < n; i += DOUBLES)
            store_low_halves(out + count + i, item_values(LOAD(vu8, words + i)));
        count += n;
    } while (n >= BATCH);
    *text = p;
    return count;
}

static size_t choose(uint64_t key, uint32_t first, size_t n, uint32_t threshold, uint32_t *chosen)
{
    vu32 position;
    for (uint32_t i = 0; i < FLOATS; i++)
        position[i] = first + i;
    size_t count = 0;
    for (size_t at = 0; at < n; at += 64) {
        uint64_t bits = 0;
        for (int i = 0; i < 64; i += FLOATS, position += FLOATS) {
            vu32 x = position ^ (uint32_t)key;
            TRP_MIX32(x);
            x += (uint32_t)(key >> 32);
            TRP_MIX32(x);
            bits |= lane_bits((vi32)(x >> 1) <= (int32_t)((int64_t)threshold - 1)) << i;
        }
        if (n - at < 64)
            bits &= (1ull << (n - at)) - 1;
        for (; bits; bits &= bits - 1)
            chosen[count++] = (uint32_t)(at + trailing_zeros(bits));
    }
    return count;
}

/* Rows r to r + height - 1 share each load and store of the column sums. */
INLINE void moments_of_rows(const void *data, trp_dtype dtype, size_t r, size_t height, size_t cols,
                            trp_moments by_row, trp_moments by_col)
{
    vf64 shift[4], sum[4], squares[4];
    for (size_t k = 0; k < height; k++) {
        sum[k] = squares[k] = (vf64){0};
        shift[k] = by_row.shift[r + k] - sum[k];
    }
    size_t c = 0;
    for (; c + DOUBLES <= cols; c += DOUBLES) {
        vf64 col_shift = LOAD(vf64, by_col.shift + c), col_sum = LOAD(vf64, by_col.sum + c);
        vf64 col_squares = LOAD(vf64, by_col.squares + c);
        /* The next rows, at the pace of these: the hardware loses short rows at page ends. */
        prefetch(data, ((r + height) * cols + c * height) * size_of(dtype));
        for (size_t k = 0; k < height; k++) {
            vf64 x = doubles_at(data, dtype, (r + k) * cols + c);
            vf64 in_row = x - shift[k], in_col = x - col_shift;
            sum[k] += in_row;
            squares[k] += in_row * in_row;
            col_sum += in_col;
            col_squares += in_col * in_col;
        }
        STORE(by_col.sum + c, col_sum);
        STORE(by_col.squares + c, col_squares);
    }
    for (size_t k = 0; k < height; k++) {
        double row_sum = 0, row_squares = 0;
        for (int i = 0; i < DOUBLES; i++) {
            row_sum += sum[k][i];
            row_squares += squares[k][i];
        }
        for (size_t i = c; i < cols; i++) {
            double x = trp_real_at(data, dtype, (r + k) * cols + i);
            double in_row = x - by_row.shift[r + k], in_col = x - by_col.shift[i];
            row_sum += in_row;
            row_squares += in_row * in_row;
            by_col.sum[i] += in_col;
            by_col.squares[i] += in_col * in_col;
        }
        by_row.sum[r + k] = row_sum;
        by_row.squares[r + k] = row_squares;
    }
}

INLINE void moments_as(const void *data, trp_dtype dtype, size_t rows, size_t cols,
                       trp_moments by_row, trp_moments by_col)
{
    size_t r = 0;
    for (; r + 4 <= rows; r += 4)
        moments_of_rows(data, dtype, r, 4, cols, by_row, by_col);
    for (; r < rows; r++)
        moments_of_rows(data, dtype, r, 1, cols, by_row, by_col);
}

static void moments(const void *data, trp_dtype dtype, size_t rows, size_t cols, trp_moments by_row,
                    trp_moments by_col)
{
    if (dtype == TRP_BF16)
        moments_as(data, TRP_BF16, rows, cols, by_row, by_col);
    else if (dtype == TRP_F16)
        moments_as(data, TRP_F16, rows, cols, by_row, by_col);
    else if (dtype == TRP_F32)
        moments_as(data, TRP_F32, rows, cols, by_row, by_col);
    else
        moments_as(data, TRP_F64, rows, cols, by_row, by_col);
}

enum { STRIDE = 4 * FLOATS, BLOCK = 1024 };

/* Adds logits [at, at + n) to the row. n is a multiple of STRIDE, and few enough to stay in the
 * first-level cache between the two passes. */
INLINE void softmax_add(trp_softmax *row, const void *x, trp_dtype dtype, size_t n, size_t at)
{
    vf32 top[4], sum[4];
    for (size_t k = 0; k < 4; k++)
        top[k] = splat(row->max), sum[k] = splat(0);
    for (size_t i = 0; i < n; i += STRIDE)
        for (size_t k = 0; k < 4; k++)
            top[k] = max_f32(floats_at(x, dtype, i + k * FLOATS), top[k]);
    vf32 tops = max_f32(max_f32(top[0], top[1]), max_f32(top[2], top[3]));
    if (lane_bits(tops > row->max)) {
        float max = max_lanes(tops);
        size_t i = 0;
        uint64_t hits;
        while (!(hits = lane_bits(floats_at(x, dtype, i) == max)))
            i += FLOATS;
        row->argmax = (int64_t)(at + i + trailing_zeros(hits));
        row->sum *= exp((double)row->max - max);
        row->max = max;
    }
    for (size_t i = 0; i < n; i += STRIDE) {
        for (size_t ahead = 0; ahead < STRIDE * size_of(dtype); ahead += 64)
            prefetch(x, (i + (size_t)2 * BLOCK) * size_of(dtype) + ahead);
        for (size_t k = 0; k < 4; k++)
            sum[k] += exp_f32(floats_at(x, dtype, i + k * FLOATS) - row->max);
    }
    row->sum += sum_lanes(sum[0] + sum[1] + sum[2] + sum[3]);
}

INLINE trp_softmax softmax_as(const void *logits, trp_dtype dtype, size_t n)
{
    trp_softmax row = {.max = -FLT_MAX};
    size_t whole = n - n % STRIDE;
    for (size_t at = 0; at < whole; at += BLOCK)
        softmax_add(&row, (const char *)logits + at * size_of(dtype), dtype,
                    TRP_MIN(BLOCK, whole - at), at);
    if (whole < n) {
        float tail[STRIDE];
        for (size_t i = 0; i < STRIDE; i++)
            tail[i] = -INFINITY;
        trp_convert(tail, TRP_F32, (const char *)logits + whole * size_of(dtype), dtype, n - whole);
        softmax_add(&row, tail, TRP_F32, STRIDE, whole);
    }
    return row;
}

static trp_softmax softmax(const void *logits, trp_dtype dtype, size_t n)
{
    if (dtype == TRP_BF16)
        return softmax_as(logits, TRP_BF16, n);
    return dtype == TRP_F16 ? softmax_as(logits, TRP_F16, n) : softmax_as(logits, TRP_F32, n);
}

/* The last n < FLOATS elements, filled up with a value. */
INLINE vf32 load_tail(const float *x, size_t n, float rest)
{
    vf32 v = splat(rest);
    for (size_t i = 0; i < n; i++)
        v[i] = x[i];
    return v;
}

INLINE void store_tail(float *to, vf32 v, size_t n)
{
    for (size_t i = 0; i < n; i++)
        to[i] = v[i];
}

static void to_f32(float *to, const void *from, trp_dtype dtype, size_t n)
{
    size_t i = 0;
    for (; dtype != TRP_F32 && i + FLOATS <= n; i += FLOATS)
        STORE(to + i,
              dtype == TRP_F16 ? floats_at(from, TRP_F16, i) : floats_at(from, TRP_BF16, i));
    if (i < n)
        trp_convert(to + i, TRP_F32, (const char *)from + i * size_of(dtype), dtype, n - i);
}

typedef uint16_t vbf16 __attribute__((vector_size(WIDTH / 2)));

INLINE vbf16 rounded(vf32 x)
{
    vu32 bits = (vu32)x, nan = (vu32)((vi32)(bits & 0x7fffffff) > 0x7f800000);
    return __builtin_convertvector(((bits + 0x7fff + (bits >> 16 & 1)) | nan) >> 16, vbf16);
}

static void to_bf16(uint16_t *to, const float *from, size_t n)
{
    size_t i = 0;
    for (; i + FLOATS <= n; i += FLOATS)
        STORE(to + i, rounded(LOAD(vf32, from + i)));
    vbf16 tail = rounded(load_tail(from + i, n - i, 0));
    for (size_t k = 0; i + k < n; k++)
        to[i + k] = tail[k];
}

INLINE vf32 magnitude(vf32 x)
{
    return (vf32)((vu32)x & 0x7fffffff);
}

/* Where x is negative, a; elsewhere b. */
INLINE vf32 if_negative(vf32 x, vf32 a, vf32 b)
{
    vi32 negative = (vi32)x >> 31;
    return (vf32)(((vi32)a & negative) | ((vi32)b & ~negative));
}

/* The floors under exp, here and below, keep results clear of subnormal numbers, which are slow. */
INLINE vf32 sigmoid(vf32 x)
{
    vf32 e = exp_f32(max_f32(splat(-40), -magnitude(x)));
    return if_negative(x, e, splat(1)) / (1 + e);
}

/* The normal distribution function, by formula 7.1.26 of Abramowitz and Stegun: within 1e-7. */
INLINE vf32 normal_below(vf32 x)
{
    vf32 t = 1 / (1 + magnitude(x) * (float)(0.3275911 * M_SQRT1_2));
    vf32 p = (((t * 1.061405429f - 1.453152027f) * t + 1.421413741f) * t - 0.284496736f) * t;
    vf32 tail = (p + 0.254829592f) * t * 0.5f * exp_f32(max_f32(splat(-40), x * x * -0.5f));
    return if_negative(x, tail, 1 - tail);
}

INLINE vf32 activated(vf32 x, trp_activation activation)
{
    switch (activation) {
    case TRP_RELU:
        return max_f32(splat(0), x);
    case TRP_RELU2:
        return max_f32(splat(0), x) * max_f32(splat(0), x);
    case TRP_SILU:
        return x * sigmoid(x);
    case TRP_QUICK_GELU:
        return x * sigmoid(x * 1.702f);
    case TRP_GELU_TANH: /* (1 + tanh z) / 2 is sigmoid(2 z) */
        return x * sigmoid(x * (x * x * 0.044715f + 1) * (float)(M_2_SQRTPI * M_SQRT2));
    case TRP_GELU:
        return x * normal_below(x);
    default:
        return x;
    }
}

static void activate(float *to, const float *x, const float *up, trp_activation activation,
                     size_t n)
{
    size_t i = 0;
    for (; i + FLOATS <= n; i += FLOATS)
        STORE(to + i,
              activated(LOAD(vf32, x + i), activation) * (up ? LOAD(vf32, up + i) : splat(1)));
    vf32 factor = up ? load_tail(up + i, n - i, 0) : splat(1);
    store_tail(to + i, activated(load_tail(x + i, n - i, 0), activation) * factor, n - i);
}

static float weigh(float *x, size_t n, float *max)
{
    size_t whole = n - n % FLOATS;
    vf32 tail = load_tail(x + whole, n - whole, -INFINITY), top = max_f32(tail, splat(*max));
    for (size_t i = 0; i < whole; i += FLOATS)
        top = max_f32(LOAD(vf32, x + i), top);
    top = splat(*max = max_lanes(top));
    vf32 sum = exp_f32(max_f32(splat(-60), tail - top));
    store_tail(x + whole, sum, n - whole);
    for (size_t i = 0; i < whole; i += FLOATS) {
        vf32 weight = exp_f32(max_f32(splat(-60), LOAD(vf32, x + i) - top));
        STORE(x + i, weight);
        sum += weight;
    }
    return n ? sum_lanes(sum) : 0;
}

const trp_kernels ISA_TABLE = {ISA_NAME, scan_ints, choose,   moments, softmax,
                               to_f32,   to_bf16,   activate, weigh};
