/* The compiler's vector types at the width of one instruction set, and the few operations that they
 * cannot spell well. The Makefile defines which set: TRP_ISA_avx2, TRP_ISA_avx512 or TRP_ISA_neon.
 */
#pragma once

#include <stdint.h>
#include <string.h>

#include "base/dtype.h"

#if defined TRP_ISA_avx512
#define ISA_NAME "avx512"
#define ISA_TABLE trp_kernels_avx512
#define WIDTH 64
#elif defined TRP_ISA_avx2
#define ISA_NAME "avx2"
#define ISA_TABLE trp_kernels_avx2
#define WIDTH 32
#elif defined TRP_ISA_neon
#define ISA_NAME "neon"
#define ISA_TABLE trp_kernels_neon
#define WIDTH 16
#endif

#ifdef TRP_ISA_neon
#include <arm_neon.h>
#else
#include <immintrin.h>
#endif

#define INLINE static inline __attribute__((always_inline))

enum { FLOATS = WIDTH / 4, DOUBLES = WIDTH / 8 };

typedef int8_t vi8 __attribute__((vector_size(WIDTH)));
typedef uint8_t vu8 __attribute__((vector_size(WIDTH)));
typedef uint16_t vu16 __attribute__((vector_size(WIDTH)));
typedef int32_t vi32 __attribute__((vector_size(WIDTH)));
typedef uint32_t vu32 __attribute__((vector_size(WIDTH)));
typedef uint64_t vu64 __attribute__((vector_size(WIDTH)));
typedef float vf32 __attribute__((vector_size(WIDTH)));
typedef double vf64 __attribute__((vector_size(WIDTH)));

#define LOAD(type, from)                                                                           \
    __extension__({                                                                                \
        type loaded_;                                                                              \
        memcpy(&loaded_, from, sizeof loaded_);                                                    \
        loaded_;                                                                                   \
    })
#define STORE(to, value)                                                                           \
    do {                                                                                           \
        __typeof__(value) stored_ = (value);                                                       \
        memcpy(to, &stored_, sizeof stored_);                                                      \
    } while (0)

/*
 * trailing_zeros(bits): 64 for 0.
 * byte_bits(mask), lane_bits(mask): bit i tells whether byte i, or 32-bit lane i, is all ones.
 * lookup_16(table, v): table[byte] for each byte of v, all below 16.
 * max_f32(a, b): the larger; b if either is NaN.
 * floats_f16(p), floats_bf16(p): FLOATS values.
 * doubles_f32(p), doubles_f16(p), doubles_bf16(p): DOUBLES values.
 * eight_digits(v): in each 64-bit lane, the number whose decimal digits are its bytes.
 * store_low_halves(to, v): the low 32 bits of each 64-bit lane.
 */
/* clang-format off */
#ifdef TRP_ISA_neon
#define trailing_zeros(bits) ((bits) ? (size_t)__builtin_ctzll(bits) : 64)
#else
#define trailing_zeros(bits) ((size_t)_tzcnt_u64(bits))
#endif

#if defined TRP_ISA_avx512

#define byte_bits(mask) ((uint64_t)_mm512_movepi8_mask((__m512i)(mask)))
#define lane_bits(mask) ((uint64_t)_mm512_movepi32_mask((__m512i)(mask)))
#define lookup_16(table, v) ((vu8)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(LOAD(__m128i, table)), (__m512i)(v)))
#define max_f32(a, b)   ((vf32)_mm512_max_ps((__m512)(a), (__m512)(b)))
#define floats_f16(p)   ((vf32)_mm512_cvtph_ps(LOAD(__m256i, p)))
#define floats_bf16(p)  ((vf32)((vu32)_mm512_cvtepu16_epi32(LOAD(__m256i, p)) << 16))
#define doubles_f32(p)  ((vf64)_mm512_cvtps_pd(LOAD(__m256, p)))
#define doubles_f16(p)  ((vf64)_mm512_cvtps_pd(_mm256_cvtph_ps(LOAD(__m128i, p))))
#define doubles_bf16(p) ((vf64)_mm512_cvtps_pd((__m256)_mm256_slli_epi32(_mm256_cvtepu16_epi32(LOAD(__m128i, p)), 16)))
#define store_low_halves(to, v) STORE(to, _mm512_cvtepi64_epi32((__m512i)(v)))

INLINE vu64 eight_digits(vu8 digits)
{
    __m512i twos = _mm512_maddubs_epi16((__m512i)digits, _mm512_set1_epi16(0x010a));
    __m512i fours = _mm512_madd_epi16(twos, _mm512_set1_epi32(0x00010064));
    return (vu64)_mm512_mul_epu32(fours, _mm512_set1_epi64(10000)) + ((vu64)fours >> 32);
}

#elif defined TRP_ISA_avx2

#define byte_bits(mask) ((uint64_t)(uint32_t)_mm256_movemask_epi8((__m256i)(mask)))
#define lane_bits(mask) ((uint64_t)_mm256_movemask_ps((__m256)(mask)))
#define lookup_16(table, v) ((vu8)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(LOAD(__m128i, table)), (__m256i)(v)))
#define max_f32(a, b)   ((vf32)_mm256_max_ps(a, b))
#define floats_f16(p)   ((vf32)_mm256_cvtph_ps(LOAD(__m128i, p)))
#define floats_bf16(p)  ((vf32)((vu32)_mm256_cvtepu16_epi32(LOAD(__m128i, p)) << 16))
#define doubles_f32(p)  ((vf64)_mm256_cvtps_pd(LOAD(__m128, p)))
#define doubles_f16(p)  ((vf64)_mm256_cvtps_pd(_mm_cvtph_ps(_mm_loadu_si64(p))))
#define doubles_bf16(p) ((vf64)_mm256_cvtps_pd((__m128)_mm_unpacklo_epi16(_mm_setzero_si128(), _mm_loadu_si64(p))))
#define store_low_halves(to, v) STORE(to, _mm256_castsi256_si128(_mm256_permutevar8x32_epi32((__m256i)(v), _mm256_setr_epi32(0, 2, 4, 6, 0, 0, 0, 0))))

INLINE vu64 eight_digits(vu8 digits)
{
    __m256i twos = _mm256_maddubs_epi16((__m256i)digits, _mm256_set1_epi16(0x010a));
    __m256i fours = _mm256_madd_epi16(twos, _mm256_set1_epi32(0x00010064));
    return (vu64)_mm256_mul_epu32(fours, _mm256_set1_epi64x(10000)) + ((vu64)fours >> 32);
}

#elif defined TRP_ISA_neon

#define lane_bits(mask) ((uint64_t)vaddvq_u32((vu32)(mask) & (vu32){1, 2, 4, 8}))
#define lookup_16(table, v) ((vu8)vqtbl1q_u8(vld1q_u8(table), v))
#define floats_f16(p)   ((vf32)vcvt_f32_f16(vreinterpret_f16_u16(LOAD(uint16x4_t, p))))
#define floats_bf16(p)  ((vf32)vshll_n_u16(LOAD(uint16x4_t, p), 16))
#define doubles_f32(p)  ((vf64)vcvt_f64_f32(LOAD(float32x2_t, p)))
#define doubles_f16(p)  ((vf64)vcvt_f64_f32(vget_low_f32(vcvt_f32_f16(vcreate_f16(LOAD(uint32_t, p))))))
#define doubles_bf16(p) ((vf64)vcvt_f64_f32(vget_low_f32((vf32)vshll_n_u16(vcreate_u16(LOAD(uint32_t, p)), 16))))
#define store_low_halves(to, v) STORE(to, vmovn_u64(v))

INLINE uint64_t byte_bits(vi8 mask)
{
    vu64 bits = (vu64)mask & 0x8040201008040201;
    return vaddv_u8(vget_low_u8((vu8)bits)) | (uint64_t)vaddv_u8(vget_high_u8((vu8)bits)) << 8;
}

INLINE vf32 max_f32(vf32 a, vf32 b)
{
    return vbslq_f32(vcgtq_f32(a, b), a, b);
}

INLINE vu64 eight_digits(vu8 digits)
{
    vu16 twos = (vu16)digits * (10 * 256 + 1) >> 8;
    vu64 fours = (vu64)((vu32)twos * (100 * 65536 + 1) >> 16);
    return vmlal_n_u32(fours >> 32, vmovn_u64(fours), 10000);
}

#endif
/* clang-format on */

/* Bit i tells whether byte i has this value, or lies from low to high. AVX-512 compares straight
 * into bits, which GCC does not see in byte_bits. */
INLINE uint64_t bytes_equal(vu8 v, uint8_t value)
{
#ifdef TRP_ISA_avx512
    return _mm512_cmpeq_epi8_mask((__m512i)v, (__m512i)((vu8){0} + value));
#else
    return byte_bits(v == value);
#endif
}

INLINE uint64_t bytes_within(vu8 v, uint8_t low, uint8_t high)
{
    vi8 shifted = (vi8)(v + (uint8_t)(128 - low)), stop = (vi8){0} + (int8_t)(high - low - 127);
#ifdef TRP_ISA_avx512
    return _mm512_cmpgt_epi8_mask((__m512i)stop, (__m512i)shifted);
#else
    return byte_bits(shifted < stop);
#endif
}

INLINE size_t size_of(trp_dtype dtype)
{
    return dtype == TRP_F64 ? 8 : dtype == TRP_F32 ? 4 : 2;
}

/* Elements i and on. With a constant dtype these compile to the one load. */
INLINE vf32 floats_at(const void *data, trp_dtype dtype, size_t i)
{
    const char *p = (const char *)data + i * size_of(dtype);
    return dtype == TRP_F32 ? LOAD(vf32, p) : dtype == TRP_F16 ? floats_f16(p) : floats_bf16(p);
}

INLINE vf64 doubles_at(const void *data, trp_dtype dtype, size_t i)
{
    const char *p = (const char *)data + i * size_of(dtype);
    if (dtype == TRP_F64)
        return LOAD(vf64, p);
    return dtype == TRP_F32 ? doubles_f32(p) : dtype == TRP_F16 ? doubles_f16(p) : doubles_bf16(p);
}

/* The place may lie past the data, where C allows no pointer. */
INLINE void prefetch(const void *data, size_t offset)
{
    __builtin_prefetch((const void *)((uintptr_t)data + offset));
}

INLINE vf32 splat(float x)
{
    return x - (vf32){0};
}

INLINE float sum_lanes(vf32 v)
{
    float sum = 0;
    for (int i = 0; i < FLOATS; i++)
        sum += v[i];
    return sum;
}

/* NaNs aside. */
INLINE float max_lanes(vf32 v)
{
    float max = v[0];
    for (int i = 1; i < FLOATS; i++)
        max = v[i] > max ? v[i] : max;
    return max;
}

/* exp(x) for -87 <= x <= 0, within 3e-7 of it (1e-5 near -87); NaN stays NaN.
 * With t = x / ln 2 and n = round(t), it is 2^n times a polynomial for 2^(t - n). */
INLINE vf32 exp_in_range(vf32 x)
{
    /* Adding 1.5 * 2^23 rounds t and leaves n in the low bits; 127 is the bias of an exponent. */
    const float log2e = 1.44269504f, rounder = 0x1.8p23f + 127;
    vf32 shifted = x * log2e + rounder;
    vf32 f = x * log2e - (shifted - rounder);
    vf32 p = f * 1.32647011e-3f + 9.67150511e-3f;
    p = p * f + 5.55073374e-2f;
    p = p * f + 2.40222422e-1f;
    p = p * f + 6.93146978e-1f;
    return (p * f + 1.0f) * (vf32)((vu32)shifted << 23);
}

/* The same for any x <= 0, with a floor of exp(-87). */
INLINE vf32 exp_f32(vf32 x)
{
    return exp_in_range(max_f32(splat(-87.0f), x));
}
