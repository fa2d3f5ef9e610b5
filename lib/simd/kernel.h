/* The hot loops. scalar.c defines what each computes; vector.c is compiled once for each
 * instruction set and must agree with it: exactly on integers, to rounding on floats. */
#pragma once

#include "base/dtype.h"
#include "base/error.h"
#include "simd/words.h"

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

/* RMSNorm or LayerNorm of size values. */
typedef struct {
    const float *weight, *bias;
    size_t size;
    float epsilon;
    bool rms; /* RMSNorm; else LayerNorm */
    bool add; /* adds the result to the output */
} trp_row_norm;

/* A panel is a matrix of floats whose rows are the level's panel_width apart. That width divides
 * TRP_MAX_PANEL, and a product is fastest on a multiple of TRP_STRIP_ROWS rows. */
enum { TRP_MAX_PANEL = 64, TRP_STRIP_ROWS = 24 };

/* Rows of memory that will be needed soon. A product brings some of them into the cache as it
 * computes, and moves on past those. */
typedef struct {
    uintptr_t row, end; /* the next row; there are no more from end on */
    size_t row_bytes, stride, done;
} trp_prefetch;

/* c [rows, cols] = a [rows, depth] b + bias, or c += that if add, where b [depth, cols] is a panel.
 * b and the bias may be read up to the panel's width. */
typedef struct {
    float *c;
    const float *a, *b;
    size_t rows, cols, depth;
    size_t c_stride, a_stride, a_step; /* a[r][k] is at r * a_stride + k * a_step */
    bool add;
    const float *bias;      /* [cols], or NULL */
    trp_prefetch *prefetch; /* two of them, or NULL */
} trp_panel_product;

/* An online softmax down each column of a panel of attention scores, a tile of keys at a time. */
typedef struct {
    float max[TRP_MAX_PANEL], sum[TRP_MAX_PANEL]; /* start at -FLT_MAX and 0 */
    /* A column sees the tile's rows from first to end - 1. In all columns of the panel's width,
     * both are from 0 to the number of rows. */
    int32_t first[TRP_MAX_PANEL], end[TRP_MAX_PANEL];
    float *output; /* a panel [head_dim, cols]: the weighted values, not yet divided by sum */
    size_t head_dim, cols;
} trp_online_softmax;

/* scan_ints may read this many bytes before its text, and needs this much room to do anything. */
enum { TRP_SCAN_BEFORE = 8, TRP_SCAN_ROOM = 64 };

enum { TRP_CRC_FOLDED = 64, TRP_MASK_MOST = 1024 };

/* What becomes of a token by its draw. No threshold is above 2^31. */
typedef struct {
    uint64_t key;
    uint32_t chosen_below, masked_below;
    uint32_t random_below; /* from masked_below on */
    int32_t mask_id, no_loss;
    uint32_t ordinary_from, ordinary_count; /* a range of ids, none of which is special */
} trp_mask_rule;

typedef struct {
    const char *name;

    /* Reads the common items of a JSON array: an optional space, an optional minus, one to seven
     * digits with no leading zero, and a comma. The byte before *text is not a digit or a minus.
     * Stores at most room values, moves *text past them and returns their count. It stops at any
     * other item, and may stop sooner when fewer than 64 bytes or TRP_SCAN_ROOM values are left. */
    size_t (*scan_ints)(const char **text, const char *end, int32_t *out, size_t room);

    /* For UTF-8 text that begins with a word: stores where its first words end, and returns their
     * count. It stops at any word that words.h finds hard, or when fewer than TRP_WORD_BLOCK bytes
     * or places in ends are left. The plain form finds none. */
    size_t (*word_ends)(const char *text, size_t size, trp_word_pattern pattern, const char **ends,
                        size_t room);

    /* Stores table[byte] for the first bytes of the text, and returns their count. It stops at a
     * byte over 127 or an entry of 0xff, and may stop up to 64 bytes sooner. out has room for size
     * values, and may be overwritten past the count. */
    size_t (*lookup_bytes)(const uint8_t table[128], const char *text, size_t size, int32_t *out);

    /* Masks n <= TRP_MASK_MOST tokens. Token i has the draw trp_token_draw(key, first + i).
     * A token that is not chosen, or has the label no_loss already, gets that label. A chosen
     * one keeps its label. If its id is not among the ordinary ones, or is to become a random one,
     * it is listed in left for the caller to finish. left has room for n; returns their count. */
    size_t (*mask)(const trp_mask_rule *rule, uint32_t first, size_t n, int32_t *ids,
                   int32_t *labels, uint32_t *left);

    /* trp_convert and trp_fill, faster for the types of ids. */
    void (*convert)(void *to, trp_dtype to_type, const void *from, trp_dtype from_type, size_t n);
    void (*fill)(void *to, trp_dtype dtype, int64_t first, int64_t step, size_t n);

    /* How many of n I32 values, which may be unaligned, are from least to most >= least. */
    size_t (*count_within)(const void *data, size_t n, int32_t least, int32_t most);

    /* Folds the first bytes of data into TRP_CRC_FOLDED bytes, and returns how many it took, which
     * may be none. The CRC-32 of those after crc is that of the folded ones after UINT32_MAX. */
    size_t (*fold_crc32)(uint32_t crc, const void *data, size_t size, void *folded);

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

    /* to may be x. */
    void (*normalize)(float *to, const float *x, const trp_row_norm *norm);

    /* A step of an online softmax: raises *max to the largest x, replaces each x with
     * exp(x - *max), and returns their sum. */
    float (*softmax_step)(float *x, size_t n, float *max);

    /* Raises each max to the largest score that its column sees, and rescales sum and output to
     * match. Replaces each score of the panel [keys, cols] with exp(score - max), or with 0 if it
     * is not seen, and adds those to sum. Columns from cols to the panel's width may change too. */
    void (*softmax_columns)(trp_online_softmax *softmax, float *scores, size_t keys);

    size_t panel_width;
    /* A value of c does not depend on the numbers of rows and columns, or on its place in them. */
    void (*multiply)(const trp_panel_product *product);
    /* to [cols, rows] = from [rows, cols], transposed. */
    void (*transpose)(float *to, size_t to_stride, const float *from, size_t from_stride,
                      size_t rows, size_t cols);
} trp_kernels;

/* The table in use: plain C until trp_kernel_select. */
extern const trp_kernels *trp_kernel;
extern const trp_kernels trp_kernels_scalar;

/* Takes the best level that this CPU runs, at most the one named by cap unless that is NULL. */
TRP_CHECKED int trp_kernel_select(const char *cap, trp_error *err);

/* The levels that this CPU runs, plain C first; NULL past the last. A later level has the name of
 * the one before if it only adds to that one's instruction set. */
const trp_kernels *trp_kernel_level(size_t i);

/* That table with the kernels of ice_lake.c in it, or NULL if the CPU lacks their extensions. */
const trp_kernels *trp_kernels_ice_lake(const trp_kernels *avx512);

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
