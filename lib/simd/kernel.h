/* The hot loops. scalar.c defines what each computes; vector.c is compiled once for each
 * instruction set and must agree with it: exactly on integers, to rounding on floats. */
#pragma once

#include "base/dtype.h"
#include "base/error.h"

/* Sums of d and of d * d, where d is a value less the shift. A shift near the values keeps their
 * variance accurate however large their mean is. Each member has one entry a row, or a column. */
typedef struct {
    const double *shift;
    double *sum, *squares;
} trp_moments;

/* What a softmax needs from a row of logits. */
typedef struct {
    float max;      /* at least -FLT_MAX; NaNs aside */
    double sum;     /* of exp(logit - max); NaN if a logit is NaN or +infinity */
    int64_t argmax; /* the first place of max, or 0 if no logit is above -FLT_MAX */
} trp_softmax;

typedef enum {
    TRP_IDENTITY,
    TRP_RELU,
    TRP_RELU2,      /* its square */
    TRP_SILU,       /* x sigmoid(x) */
    TRP_QUICK_GELU, /* x sigmoid(1.702 x) */
    TRP_GELU_TANH,
    TRP_GELU,
} trp_activation;

/* scan_ints may read this many bytes before its text, and needs this much room to do anything. */
enum { TRP_SCAN_BEFORE = 8, TRP_SCAN_ROOM = 64 };

typedef struct {
    const char *name;

    /* Reads the common items of a JSON array: an optional space, an optional minus, one to seven
     * digits with no leading zero, and a comma. The byte before *text is not a digit or a minus.
     * Stores at most room values, moves *text past them and returns their count. It stops at any
     * other item, and may stop sooner when fewer than 64 bytes or TRP_SCAN_ROOM values are left. */
    size_t (*scan_ints)(const char **text, const char *end, int32_t *out, size_t room);

    /* For UTF-8 text that begins with a word of GPT-2's pattern (digits 0), or of Llama 3's with
     * numbers of at most 1 or 3 digits: stores where its first words end, and returns their count.
     * It stops at any word that words.h finds hard, or when fewer than TRP_WORD_BLOCK bytes or
     * places in ends are left. room is at most 1024. The plain form finds none. */
    size_t (*word_ends)(const char *text, size_t size, int digits, uint16_t *ends, size_t room);

    /* Stores table[byte] for the first bytes of the text, and returns their count. It stops at a
     * byte over 127 or an entry of 0xff, and may stop up to 64 bytes sooner. out has room for size
     * values, and may be overwritten past the count. */
    size_t (*lookup_bytes)(const uint8_t table[128], const char *text, size_t size, int32_t *out);

    /* Lists in chosen each i < n with trp_token_draw(key, first + i) < threshold <= 2^31. chosen
     * has room for n; returns the count. */
    size_t (*choose)(uint64_t key, uint32_t first, size_t n, uint32_t threshold, uint32_t *chosen);

    /* For data [rows, cols] in F64, F32, F16 or BF16: sets by_row and adds to by_col. */
    void (*moments)(const void *data, trp_dtype dtype, size_t rows, size_t cols, trp_moments by_row,
                    trp_moments by_col);

    /* Of n > 0 logits in F32, F16 or BF16. */
    trp_softmax (*softmax)(const void *logits, trp_dtype dtype, size_t n);

    /* From F32, F16 or BF16. */
    void (*to_f32)(float *to, const void *from, trp_dtype dtype, size_t n);
    /* Rounds to nearest, ties to even; NaN stays NaN. */
    void (*to_bf16)(uint16_t *to, const float *from, size_t n);

    /* to = activation(x), times up unless that is NULL. to may be x. */
    void (*activate)(float *to, const float *x, const float *up, trp_activation activation,
                     size_t n);

    /* A step of an online softmax: raises *max to the largest x, replaces each x with
     * exp(x - *max), and returns their sum. */
    float (*softmax_step)(float *x, size_t n, float *max);
} trp_kernels;

/* The table in use: plain C until trp_kernel_select. */
extern const trp_kernels *trp_kernel;

/* Takes the best level that this CPU runs, at most the one named by cap unless that is NULL. */
TRP_CHECKED int trp_kernel_select(const char *cap, trp_error *err);

/* The levels that this CPU runs, plain C first; NULL past the last. */
const trp_kernels *trp_kernel_level(size_t i);

/* A bijection on 32 bits, for a scalar or a vector x; the constants are Chris Wellons's lowbias32.
 */
#define TRP_MIX32(x)                                                                               \
    ((x) ^= (x) >> 16, (x) *= 0x7feb352du, (x) ^= (x) >> 15, (x) *= 0x846ca68bu, (x) ^= (x) >> 16)

/* The 31-bit random number of the token at a position of the document that has this key. */
static inline uint32_t trp_token_draw(uint64_t key, uint32_t position)
{
    uint32_t x = position ^ (uint32_t)key;
    TRP_MIX32(x);
    x += (uint32_t)(key >> 32);
    TRP_MIX32(x);
    return x >> 1;
}
