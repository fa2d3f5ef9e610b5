/* Kernels whose plain form the compiler vectorizes well. scalar.c and vector.c both compile them.
 */
#pragma once

#include "base/util.h"
#include "simd/kernel.h"

#define CONVERT_IF(to_dtype, to_t, from_dtype, from_t)                                             \
    if (to_type == (to_dtype) && from_type == (from_dtype)) {                                      \
        for (size_t i = 0; i < n; i++) {                                                           \
            from_t x;                                                                              \
            memcpy(&x, (const char *)from + i * sizeof x, sizeof x);                               \
            to_t y = (to_t)x;                                                                      \
            memcpy((char *)to + i * sizeof y, &y, sizeof y);                                       \
        }                                                                                          \
        return;                                                                                    \
    }

static void convert(void *restrict to, trp_dtype to_type, const void *restrict from,
                    trp_dtype from_type, size_t n)
{
    CONVERT_IF(TRP_I64, int64_t, TRP_I32, int32_t)
    CONVERT_IF(TRP_I64, int64_t, TRP_U16, uint16_t)
    CONVERT_IF(TRP_I32, int32_t, TRP_U16, uint16_t)
    CONVERT_IF(TRP_U16, uint16_t, TRP_I32, int32_t)
    trp_convert(to, to_type, from, from_type, n);
}

static void fill(void *to, trp_dtype dtype, int64_t first, int64_t step, size_t n)
{
    if (dtype == TRP_I64) {
        uint64_t next = (uint64_t)first;
        for (size_t i = 0; i < n; i++, next += (uint64_t)step)
            memcpy((char *)to + i * sizeof next, &next, sizeof next);
    } else if (dtype == TRP_I32) {
        uint32_t next = (uint32_t)first;
        for (size_t i = 0; i < n; i++, next += (uint32_t)step)
            memcpy((char *)to + i * sizeof next, &next, sizeof next);
    } else {
        trp_fill(to, dtype, first, step, n);
    }
}

static size_t count_within(const void *data, size_t n, int32_t least, int32_t most)
{
    enum { BLOCK = 1 << 30 }; /* so that a count has 32 bits, as the values do */
    /* Shifted to begin at INT32_MIN, the range takes one signed comparison. */
    uint32_t shift = (uint32_t)INT32_MIN - (uint32_t)least;
    int32_t top = (int32_t)((uint32_t)most + shift);
    size_t total = 0;
    for (size_t at = 0; at < n; at += BLOCK) {
        uint32_t outside = 0, value;
        for (size_t i = at, end = TRP_MIN(at + BLOCK, n); i < end; i++) {
            memcpy(&value, (const char *)data + i * sizeof value, sizeof value);
            outside += (int32_t)(value + shift) > top;
        }
        total += outside;
    }
    return n - total;
}

/* Without wide carry-less products, libdeflate's own folding is as fast. */
static size_t fold_crc32(uint32_t crc, const void *data, size_t size, void *folded)
{
    (void)crc, (void)data, (void)size, (void)folded;
    return 0;
}
