#include "base/dtype.h"

#include <math.h>

#include "base/util.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "every format here is little-endian");

static const struct {
    const char *name;
    size_t size;
} types[] = {
    [TRP_BOOL] = {"BOOL", 1},       [TRP_U8] = {"U8", 1},
    [TRP_U16] = {"U16", 2},         [TRP_U32] = {"U32", 4},
    [TRP_U64] = {"U64", 8},         [TRP_I8] = {"I8", 1},
    [TRP_I16] = {"I16", 2},         [TRP_I32] = {"I32", 4},
    [TRP_I64] = {"I64", 8},         [TRP_F8_E4M3] = {"F8_E4M3", 1},
    [TRP_F8_E5M2] = {"F8_E5M2", 1}, [TRP_F16] = {"F16", 2},
    [TRP_BF16] = {"BF16", 2},       [TRP_F32] = {"F32", 4},
    [TRP_F64] = {"F64", 8},         [TRP_OPAQUE] = {"an unsupported type", 0},
};

const char *trp_dtype_name(trp_dtype dtype)
{
    return types[dtype].name;
}

trp_dtype trp_dtype_named(const char *name)
{
    trp_dtype dtype = TRP_BOOL;
    while (dtype < TRP_OPAQUE && !trp_same(types[dtype].name, name))
        dtype++;
    return dtype;
}

size_t trp_dtype_size(trp_dtype dtype)
{
    return types[dtype].size;
}

static float float_of(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The magnitude bits are laid over a double's, then scaled by the difference of the two biases.
 * A subnormal is read with exponent 1, less its implied leading one. */
static double small_float(uint32_t magnitude, int fraction_bits, int bias, bool negative)
{
    uint64_t tiny = magnitude >> fraction_bits == 0;
    uint64_t scale = (uint64_t)(1023 - bias) + tiny;
    uint64_t bits[2] = {((uint64_t)magnitude << (52 - fraction_bits)) + (scale << 52),
                        tiny * (scale << 52)};
    double parts[2];
    memcpy(parts, bits, sizeof parts);
    return (1 - 2 * negative) * (parts[0] - parts[1]);
}

static double f16_value(uint32_t h)
{
    if ((h & 0x7c00) == 0x7c00)
        return h & 0x3ff ? NAN : h >> 15 ? -INFINITY : INFINITY;
    return small_float(h & 0x7fff, 10, 15, h >> 15);
}

/* torch.float8_e4m3fn: no infinities, and one NaN of each sign. */
static double e4m3_value(uint32_t b)
{
    return (b & 0x7f) == 0x7f ? NAN : small_float(b & 0x7f, 3, 7, b >> 7);
}

/* to[i] = expression of x = from[i] */
#define EACH(to_t, from_t, expression)                                                             \
    for (size_t i = 0; i < n; i++) {                                                               \
        from_t x;                                                                                  \
        memcpy(&x, (const char *)from + i * sizeof x, sizeof x);                                   \
        to_t y = (to_t)(expression);                                                               \
        memcpy((char *)to + i * sizeof y, &y, sizeof y);                                           \
    }                                                                                              \
    break

/* Every conversion passes through one of two wide types, I64 and F64. */
static void widen(void *restrict to, const void *restrict from, trp_dtype type, size_t n)
{
    /* clang-format off */
    switch (type) {
    case TRP_BOOL:    EACH(int64_t, uint8_t, x != 0);
    case TRP_U8:      EACH(int64_t, uint8_t, x);
    case TRP_U16:     EACH(int64_t, uint16_t, x);
    case TRP_U32:     EACH(int64_t, uint32_t, x);
    case TRP_U64:     EACH(int64_t, uint64_t, TRP_MIN(x, INT64_MAX));
    case TRP_I8:      EACH(int64_t, int8_t, x);
    case TRP_I16:     EACH(int64_t, int16_t, x);
    case TRP_I32:     EACH(int64_t, int32_t, x);
    case TRP_F8_E4M3: EACH(double, uint8_t, e4m3_value(x));
    case TRP_F8_E5M2: EACH(double, uint8_t, f16_value((uint32_t)x << 8));
    case TRP_F16:     EACH(double, uint16_t, f16_value(x));
    case TRP_BF16:    EACH(double, uint16_t, float_of((uint32_t)x << 16));
    case TRP_F32:     EACH(double, float, x);
    default:          memcpy(to, from, n * trp_dtype_size(type));
    }
    /* clang-format on */
}

static void narrow(void *restrict to, trp_dtype type, const void *restrict from, size_t n)
{
    /* clang-format off */
    switch (type) {
    case TRP_BOOL:              EACH(uint8_t, int64_t, x != 0);
    case TRP_U8:  case TRP_I8:  EACH(uint8_t, int64_t, x);
    case TRP_U16: case TRP_I16: EACH(uint16_t, int64_t, x);
    case TRP_U32: case TRP_I32: EACH(uint32_t, int64_t, x);
    case TRP_F32:               EACH(float, double, x);
    default:                    memcpy(to, from, n * trp_dtype_size(type));
    }
    /* clang-format on */
}

static void cross(void *to, bool to_int, const void *from, size_t n)
{
    switch ((int)to_int) {
    case 1:
        EACH(int64_t, double, fabs(x) < 0x1p63 ? x : -0x1p63);
    default:
        EACH(double, int64_t, x);
    }
}

enum { STAGE = 256 };

void trp_convert(void *to, trp_dtype to_type, const void *from, trp_dtype from_type, size_t n)
{
    bool to_int = trp_dtype_is_int(to_type), same_kind = to_int == trp_dtype_is_int(from_type);
    size_t to_size = trp_dtype_size(to_type), from_size = trp_dtype_size(from_type);
    if (!n)
        return;
    if (to_type == from_type) {
        memcpy(to, from, n * to_size);
    } else if (same_kind && to_size == 8) {
        widen(to, from, from_type, n);
    } else {
        int64_t wide[STAGE];
        for (size_t at = 0; at < n; at += STAGE) {
            size_t m = TRP_MIN(STAGE, n - at);
            widen(wide, (const char *)from + at * from_size, from_type, m);
            if (!same_kind)
                cross(wide, to_int, wide, m);
            narrow((char *)to + at * to_size, to_type, wide, m);
        }
    }
}

void trp_fill(void *to, trp_dtype dtype, int64_t first, int64_t step, size_t n)
{
    size_t size = trp_dtype_size(dtype);
    uint64_t next = (uint64_t)first;
    if (!first && !step) {
        memset(to, 0, n * size);
    } else if (dtype == TRP_I64) {
        for (size_t i = 0; i < n; i++, next += (uint64_t)step)
            memcpy((char *)to + 8 * i, &next, 8);
    } else {
        uint64_t wide[STAGE];
        for (size_t at = 0; at < n; at += STAGE) {
            size_t m = TRP_MIN(STAGE, n - at);
            for (size_t i = 0; i < m; i++, next += (uint64_t)step)
                wide[i] = next;
            trp_convert((char *)to + at * size, dtype, wide, TRP_I64, m);
        }
    }
}

int64_t trp_int_at(const void *data, trp_dtype dtype, size_t i)
{
    int64_t value = 0;
    trp_convert(&value, TRP_I64, (const char *)data + i * trp_dtype_size(dtype), dtype, 1);
    return value;
}

double trp_real_at(const void *data, trp_dtype dtype, size_t i)
{
    double value = 0;
    trp_convert(&value, TRP_F64, (const char *)data + i * trp_dtype_size(dtype), dtype, 1);
    return value;
}
