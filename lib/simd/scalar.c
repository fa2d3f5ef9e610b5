/* The kernels in plain C: what a CPU without vectors runs, and the oracle of the tests. */
#include <float.h>
#include <math.h>

#include "base/util.h"
#include "simd/kernel.h"
#include "simd/loops.h"

enum { STAGE = 512 };

static size_t scan_ints(const char **text, const char *end, int32_t *out, size_t room)
{
    size_t count = 0;
    for (const char *p = *text; count < room && end - p >= 10; *text = ++p) {
        p += *p == ' ';
        bool negative = *p == '-';
        const char *first = p += negative;
        int32_t value = 0;
        for (; p - first < 7 && *p >= '0' && *p <= '9'; p++)
            value = value * 10 + (*p - '0');
        if (*p != ',' || p == first || (*first == '0' && p - first > 1))
            break;
        out[count++] = negative ? -value : value;
    }
    return count;
}

/* Without vectors, the caller's own way through the characters is the faster. */
static size_t word_ends(const char *text, size_t size, trp_word_pattern pattern, const char **ends,
                        size_t room)
{
    (void)text, (void)size, (void)pattern, (void)ends, (void)room;
    return 0;
}

static size_t lookup_bytes(const uint8_t table[128], const char *text, size_t size, int32_t *out)
{
    size_t n = 0;
    for (uint8_t byte; n < size && (byte = (uint8_t)text[n]) < 128 && table[byte] != 0xff; n++)
        out[n] = table[byte];
    return n;
}

static size_t mask(const trp_mask_rule *rule, uint32_t first, size_t n, int32_t *restrict ids,
                   int32_t *restrict labels, uint32_t *restrict left)
{
    const trp_mask_rule r = *rule;
    uint32_t draws[TRP_MASK_MOST];
    for (size_t i = 0; i < n; i++) {
        int32_t label = labels[i];
        draws[i] = trp_token_draw(r.key, first + (uint32_t)i);
        labels[i] = draws[i] < r.chosen_below ? label : r.no_loss;
    }
    size_t chosen = 0, unfinished = 0;
    for (size_t i = 0; i < n; i++) {
        left[chosen] = (uint32_t)i;
        chosen += labels[i] != r.no_loss;
    }
    for (size_t c = 0; c < chosen; c++) {
        uint32_t i = left[c], draw = draws[i];
        if ((uint32_t)ids[i] - r.ordinary_from >= r.ordinary_count ||
            draw - r.masked_below < r.random_below - r.masked_below)
            left[unfinished++] = i;
        else
            ids[i] = draw < r.masked_below ? r.mask_id : ids[i];
    }
    return unfinished;
}

static void moments(const void *data, trp_dtype dtype, size_t rows, size_t cols, trp_moments by_row,
                    trp_moments by_col)
{
    double x[STAGE];
    for (size_t r = 0; r < rows; r++) {
        double sum = 0, squares = 0;
        for (size_t at = 0; at < cols; at += STAGE) {
            size_t n = TRP_MIN(STAGE, cols - at);
            const char *from = (const char *)data + (r * cols + at) * trp_dtype_size(dtype);
            trp_convert(x, TRP_F64, from, dtype, n);
            for (size_t i = 0; i < n; i++) {
                double in_row = x[i] - by_row.shift[r], in_col = x[i] - by_col.shift[at + i];
                sum += in_row;
                squares += in_row * in_row;
                by_col.sum[at + i] += in_col;
                by_col.squares[at + i] += in_col * in_col;
            }
        }
        by_row.sum[r] = sum;
        by_row.squares[r] = squares;
    }
}

static trp_softmax softmax(const void *logits, trp_dtype dtype, size_t n)
{
    trp_softmax row = {.max = -FLT_MAX};
    float x[STAGE];
    for (size_t at = 0; at < n; at += STAGE) {
        size_t m = TRP_MIN(STAGE, n - at);
        trp_convert(x, TRP_F32, (const char *)logits + at * trp_dtype_size(dtype), dtype, m);
        for (size_t i = 0; i < m; i++) {
            if (x[i] > row.max) {
                row.sum *= exp((double)row.max - x[i]);
                row.max = x[i];
                row.argmax = (int64_t)(at + i);
            }
            row.sum += expf(x[i] - row.max);
        }
    }
    return row;
}

static void to_f32(float *to, const void *from, trp_dtype dtype, size_t n)
{
    trp_convert(to, TRP_F32, from, dtype, n);
}

static void to_bf16(uint16_t *to, const float *from, size_t n)
{
    for (size_t i = 0; i < n; i++) {
        uint32_t bits;
        memcpy(&bits, &from[i], sizeof bits);
        to[i] = isnan(from[i]) ? 0xffff : (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    }
}

static double activated(double x, trp_activation activation)
{
    switch (activation) {
    case TRP_RELU:
        return x < 0 ? 0 : x;
    case TRP_RELU2:
        return x < 0 ? 0 : x * x;
    case TRP_SILU:
        return x / (1 + exp(-x));
    case TRP_QUICK_GELU:
        return x / (1 + exp(-1.702 * x));
    case TRP_GELU_TANH:
        return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case TRP_GELU:
        return x / 2 * erfc(-x / M_SQRT2);
    default:
        return x;
    }
}

static void activate(float *to, const float *x, const float *up, trp_activation activation,
                     size_t n)
{
    for (size_t i = 0; i < n; i++)
        to[i] = (float)activated(x[i], activation) * (up ? up[i] : 1);
}

/* The mean of (x - center), or of its square. Separate sums let the compiler use vectors. */
static inline float mean_of(const float *x, int64_t n, float center, bool squared)
{
    enum { SUMS = 16 };
    float sums[SUMS] = {0};
    int64_t i = 0;
    for (; i + SUMS <= n; i += SUMS)
#pragma GCC unroll 1
        for (int k = 0; k < SUMS; k++)
            sums[k] += (x[i + k] - center) * (squared ? x[i + k] - center : 1);
    double sum = 0;
    for (; i < n; i++)
        sum += (x[i] - center) * (squared ? x[i] - center : 1);
    for (int k = 0; k < SUMS; k++)
        sum += sums[k];
    return (float)(sum / (double)n);
}

static void normalize(float *to, const float *x, const trp_row_norm *norm)
{
    int64_t n = (int64_t)norm->size;
    bool add = norm->add;
    float mean = norm->rms ? 0 : mean_of(x, n, 0, false);
    float scale = 1 / sqrtf(mean_of(x, n, mean, true) + norm->epsilon);
    for (int64_t i = 0; i < n; i++)
        to[i] = (x[i] - mean) * scale * norm->weight[i] + norm->bias[i] + (add ? to[i] : 0);
}

static float softmax_step(float *x, size_t n, float *max)
{
    double sum = 0;
    for (size_t i = 0; i < n; i++)
        *max = x[i] > *max ? x[i] : *max;
    for (size_t i = 0; i < n; i++)
        sum += x[i] = expf(x[i] - *max);
    return (float)sum;
}

static void softmax_columns(trp_online_softmax *s, float *scores, size_t keys)
{
    for (size_t c = 0; c < s->cols; c++) {
        float *column = scores + c, max = s->max[c], sum = 0;
        for (int64_t k = s->first[c]; k < s->end[c]; k++)
            max = column[k * TRP_MAX_PANEL] > max ? column[k * TRP_MAX_PANEL] : max;
        for (int64_t k = 0; k < (int64_t)keys; k++) {
            float *score = column + k * TRP_MAX_PANEL;
            sum += *score = k >= s->first[c] && k < s->end[c] ? expf(*score - max) : 0;
        }
        float rescale = expf(s->max[c] - max);
        for (size_t i = 0; rescale != 1 && i < s->head_dim; i++)
            s->output[i * TRP_MAX_PANEL + c] *= rescale;
        s->sum[c] = s->sum[c] * rescale + sum;
        s->max[c] = max;
    }
}

static void multiply(const trp_panel_product *p)
{
    for (size_t r = 0; r < p->rows; r++) {
        float sums[TRP_MAX_PANEL] = {0}, *to = p->c + r * p->c_stride;

        for (size_t k = 0; k < p->depth; k++)
            for (size_t c = 0; c < p->cols; c++)
                sums[c] += p->a[r * p->a_stride + k * p->a_step] * p->b[k * TRP_MAX_PANEL + c];
        for (size_t c = 0; c < p->cols; c++)
            to[c] = sums[c] + (p->bias ? p->bias[c] : 0) + (p->add ? to[c] : 0);
    }
}

static void transpose(float *to, size_t to_stride, const float *from, size_t from_stride,
                      size_t rows, size_t cols)
{
    for (size_t r = 0; r < rows; r++)
        for (size_t c = 0; c < cols; c++)
            to[c * to_stride + r] = from[r * from_stride + c];
}

const trp_kernels trp_kernels_scalar = {
    "scalar",     scan_ints,    word_ends,       lookup_bytes,  mask,     convert,  fill,
    count_within, fold_crc32,   moments,         softmax,       to_f32,   to_bf16,  activate,
    normalize,    softmax_step, softmax_columns, TRP_MAX_PANEL, multiply, transpose};
