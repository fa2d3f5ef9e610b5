/* Lets the AVX-512 kernels be tested on a CPU that has only AVX2. The compiler splits the vector
 * types by itself; each intrinsic in simd.h becomes its 256-bit namesake on both halves. */
#pragma once

#include <immintrin.h>

/* clang-format off */
#define HALF(type, v, i) (((union { __typeof__(v) whole; type half[2]; }){.whole = (v)}).half[i])
#define JOIN(wide, type, low, high) (((union { type half[2]; wide whole; }){.half = {low, high}}).whole)
#define BOTH(wide, type, op, a, b) JOIN(wide, type, op(HALF(type, a, 0), HALF(type, b, 0)), op(HALF(type, a, 1), HALF(type, b, 1)))
#define WIDEN(wide, type, narrow, op, a) JOIN(wide, type, op(HALF(narrow, a, 0)), op(HALF(narrow, a, 1)))
#define SIGNS(type, op, a, n) ((unsigned)op(HALF(type, a, 0)) | (unsigned long long)(unsigned)op(HALF(type, a, 1)) << (n))
#define TWICE(half) JOIN(__m512i, __m256i, half, half)

#define _mm512_movepi8_mask(a)     SIGNS(__m256i, _mm256_movemask_epi8, a, 32)
#define _mm512_movepi32_mask(a)    SIGNS(__m256, _mm256_movemask_ps, a, 8)
#define _mm512_cmpeq_epi8_mask(a, b) _mm512_movepi8_mask(BOTH(__m512i, __m256i, _mm256_cmpeq_epi8, a, b))
#define _mm512_cmpgt_epi8_mask(a, b) _mm512_movepi8_mask(BOTH(__m512i, __m256i, _mm256_cmpgt_epi8, a, b))
#define _mm512_max_ps(a, b)        BOTH(__m512, __m256, _mm256_max_ps, a, b)
#define _mm512_maddubs_epi16(a, b) BOTH(__m512i, __m256i, _mm256_maddubs_epi16, a, b)
#define _mm512_shuffle_epi8(a, b)  BOTH(__m512i, __m256i, _mm256_shuffle_epi8, a, b)
#define _mm512_broadcast_i32x4(a)  TWICE(_mm256_broadcastsi128_si256(a))
#define _mm512_madd_epi16(a, b)    BOTH(__m512i, __m256i, _mm256_madd_epi16, a, b)
#define _mm512_mul_epu32(a, b)     BOTH(__m512i, __m256i, _mm256_mul_epu32, a, b)
#define _mm512_cvtph_ps(a)         WIDEN(__m512, __m256, __m128i, _mm256_cvtph_ps, a)
#define _mm512_cvtepu16_epi32(a)   WIDEN(__m512i, __m256i, __m128i, _mm256_cvtepu16_epi32, a)
#define _mm512_cvtps_pd(a)         WIDEN(__m512d, __m256d, __m128, _mm256_cvtps_pd, a)
#define _mm512_cvtepi64_epi32(a)   __builtin_convertvector(a, __v8si)
#define _mm512_set1_epi16(x)       TWICE(_mm256_set1_epi16(x))
#define _mm512_set1_epi32(x)       TWICE(_mm256_set1_epi32(x))
#define _mm512_set1_epi64(x)       TWICE(_mm256_set1_epi64x(x))
/* clang-format on */
