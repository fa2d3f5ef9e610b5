/* Searches in text, 16 bytes at a time. Every CPU that we run on has such vectors, so these are
 * inlined where a call to a kernel would cost more than it saves. */
#pragma once

#include <stdint.h>
#include <string.h>

#if defined __SSE2__
#include <emmintrin.h>
#elif defined __ARM_NEON
#include <arm_neon.h>
#endif

typedef uint8_t trp_bytes16 __attribute__((vector_size(16)));
typedef int8_t trp_mask16 __attribute__((vector_size(16))); /* the result of a comparison */

static inline trp_bytes16 trp_bytes16_load(const char *p)
{
    trp_bytes16 v;
    memcpy(&v, p, sizeof v);
    return v;
}

/* 0 if the comparison holds for no byte; else an argument for trp_bytes16_first. */
static inline uint64_t trp_bytes16_hits(trp_mask16 mask)
{
#if defined __SSE2__
    return (uint32_t)_mm_movemask_epi8((__m128i)mask);
#elif defined __ARM_NEON
    return (uint64_t)vshrn_n_u16((uint16x8_t)mask, 4);
#else
    uint64_t hits = 0;
    for (int i = 0; i < 16; i++)
        hits |= (uint64_t)(mask[i] & 1) << 4 * i;
    return hits;
#endif
}

/* The index of the first byte for which the comparison holds. */
static inline size_t trp_bytes16_first(uint64_t hits)
{
#if defined __SSE2__
    return (size_t)__builtin_ctzll(hits);
#else
    return (size_t)__builtin_ctzll(hits) / 4;
#endif
}
