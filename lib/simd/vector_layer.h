/* The part of vector.c that works between the matrix products of a model. */
#pragma once

#include <math.h>

#include "simd/kernel.h"
#include "simd/simd.h"
#include "simd/vector_product.h"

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
    vf32 e = exp_in_range(max_f32(splat(-40), -magnitude(x)));
    return if_negative(x, e, splat(1)) / (1 + e);
}

/* The normal distribution function, by formula 7.1.26 of Abramowitz and Stegun: within 1e-7. */
INLINE vf32 normal_below(vf32 x)
{
    vf32 t = 1 / (1 + magnitude(x) * (float)(0.3275911 * M_SQRT1_2));
    vf32 p = (((t * 1.061405429f - 1.453152027f) * t + 1.421413741f) * t - 0.284496736f) * t;
    vf32 tail = (p + 0.254829592f) * t * 0.5f * exp_in_range(max_f32(splat(-40), x * x * -0.5f));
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
    if (i == n)
        return;
    vf32 factor = up ? load_tail(up + i, n - i, 0) : splat(1);
    store_tail(to + i, activated(load_tail(x + i, n - i, 0), activation) * factor, n - i);
}

/* The mean of (x - center), or of its square. */
INLINE float mean_of(const float *x, size_t n, float center, bool squared)
{
    vf32 sum = {0};
    float tail = 0;
    size_t i = 0;
    for (; i + FLOATS <= n; i += FLOATS) {
        vf32 d = LOAD(vf32, x + i) - center;
        sum += squared ? d * d : d;
    }
    for (; i < n; i++)
        tail += (x[i] - center) * (squared ? x[i] - center : 1);
    return (sum_lanes(sum) + tail) / (float)n;
}

static void normalize(float *to, const float *x, const trp_row_norm *norm)
{
    trp_row_norm is = *norm;
    float mean = is.rms ? 0 : mean_of(x, is.size, 0, false);
    float scale = 1 / sqrtf(mean_of(x, is.size, mean, true) + is.epsilon);
    size_t i = 0;
    for (; i + FLOATS <= is.size; i += FLOATS) {
        /* The row after the next, if the rows are dense. */
        prefetch(x + i, 2 * is.size * sizeof *x);
        prefetch(to + i, 2 * is.size * sizeof *x);
        vf32 y = (LOAD(vf32, x + i) - mean) * scale * LOAD(vf32, is.weight + i) +
                 LOAD(vf32, is.bias + i);
        STORE(to + i, is.add ? LOAD(vf32, to + i) + y : y);
    }
    for (; i < is.size; i++)
        to[i] = (x[i] - mean) * scale * is.weight[i] + is.bias[i] + (is.add ? to[i] : 0);
}

static float softmax_step(float *x, size_t n, float *max)
{
    size_t whole = n - n % FLOATS;
    vf32 tail = load_tail(x + whole, n - whole, -INFINITY), top = max_f32(tail, splat(*max));
    for (size_t i = 0; i < whole; i += FLOATS)
        top = max_f32(LOAD(vf32, x + i), top);
    top = splat(*max = max_lanes(top));
    vf32 sum = exp_in_range(max_f32(splat(-60), tail - top));
    store_tail(x + whole, sum, n - whole);
    for (size_t i = 0; i < whole; i += FLOATS) {
        vf32 weight = exp_in_range(max_f32(splat(-60), LOAD(vf32, x + i) - top));
        STORE(x + i, weight);
        sum += weight;
    }
    return n ? sum_lanes(sum) : 0;
}

/* exp(x) for x <= 0, but 0 below exp(-60). */
INLINE vf32 exp_or_zero(vf32 x)
{
    return (vf32)((vi32)exp_in_range(x) & ~(x < -60));
}

/* Sets the scores of the rows before first, and from end on, to minus infinity. */
INLINE void hide_scores(float *scores, int32_t keys, vi32 first, vi32 end)
{
    for (int32_t k = 0; lane_bits(k < first); k++) {
        float *row = scores + (size_t)k * PANEL;
        STORE(row, if_negative((vf32)(k - first), splat(-INFINITY), LOAD(vf32, row)));
    }
    for (int32_t k = keys - 1; lane_bits(k >= end); k--) {
        float *row = scores + (size_t)k * PANEL;
        STORE(row, if_negative((vf32)(k - end), LOAD(vf32, row), splat(-INFINITY)));
    }
}

static void softmax_columns(trp_online_softmax *s, float *scores, size_t keys)
{
    for (size_t c = 0; c < s->cols; c += FLOATS) {
        float *x = scores + c, *output = s->output + c;
        hide_scores(x, (int32_t)keys, LOAD(vi32, s->first + c), LOAD(vi32, s->end + c));
        vf32 old_max = LOAD(vf32, s->max + c), tops[4] = {old_max, old_max, old_max, old_max};
        size_t k = 0;
        for (; k + 4 <= keys; k += 4)
            UNROLLED_FOR (i, 4)
                tops[i] = max_f32(LOAD(vf32, x + (k + i) * PANEL), tops[i]);
        for (; k < keys; k++)
            tops[0] = max_f32(LOAD(vf32, x + k * PANEL), tops[0]);
        vf32 max = max_f32(max_f32(tops[0], tops[1]), max_f32(tops[2], tops[3])), sum = {0};
        for (k = 0; k < keys; k++) {
            vf32 weight = exp_or_zero(LOAD(vf32, x + k * PANEL) - max);
            STORE(x + k * PANEL, weight);
            sum += weight;
        }
        vf32 rescale = exp_or_zero(old_max - max);
        for (size_t i = 0, rows = s->head_dim; i < rows; i++)
            STORE(output + i * PANEL, LOAD(vf32, output + i * PANEL) * rescale);
        STORE(s->sum + c, LOAD(vf32, s->sum + c) * rescale + sum);
        STORE(s->max + c, max);
    }
}
