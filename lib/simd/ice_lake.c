/* Kernels for the AVX-512 of Intel's Ice Lake and AMD's Zen 4 on: VBMI, VBMI2 and VPCLMULQDQ. */
#include "simd/kernel.h"

#ifdef __x86_64__
#include <immintrin.h>

#include "simd/items.h"

#define ICE_LAKE                                                                                   \
    __attribute__((target("avx512f,avx512bw,avx512vbmi,avx512vbmi2,vpclmulqdq,bmi,bmi2,popcnt")))

enum { PREFETCH_DISTANCE = 4096 };

/* The number that each lane's four digits spell. */
ICE_LAKE static inline __m512i four_digits(__m512i digits)
{
    __m512i twos = _mm512_maddubs_epi16(digits, _mm512_set1_epi16(0x010a));
    return _mm512_madd_epi16(twos, _mm512_set1_epi32(0x00010064));
}

/* The magnitudes of 16 items. digits has the value of each digit of a block, and 0 for other bytes.
 * Item i lies between the bytes at commas[i] and commas[i + 1], and which holds i in each byte of
 * the item's lane. */
ICE_LAKE static inline __m512i item_values(__m512i digits, __m512i commas, __m512i which)
{
    __m512i before = _mm512_permutexvar_epi8(which, commas);
    __m512i after = _mm512_permutexvar_epi8(_mm512_add_epi8(which, _mm512_set1_epi8(1)), commas);
    /* The places of the last eight digits. A shorter number is padded with the comma before it. */
    __m512i low = _mm512_max_epi8(_mm512_sub_epi8(after, _mm512_set1_epi32(0x01020304)), before);
    __m512i high = _mm512_max_epi8(_mm512_sub_epi8(after, _mm512_set1_epi32(0x05060708)), before);
    low = four_digits(_mm512_permutexvar_epi8(low, digits));
    high = four_digits(_mm512_permutexvar_epi8(high, digits));
    return _mm512_add_epi32(low, _mm512_madd_epi16(high, _mm512_set1_epi32(10000)));
}

/* A block is the byte before an item and 63 more, so it has at most 31 items. */
ICE_LAKE static size_t scan_ints(const char **text, const char *end, int32_t *out, size_t room)
{
    const __m512i lanes = _mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
    const __m512i first_items = _mm512_mullo_epi32(lanes, _mm512_set1_epi32(0x01010101));
    const __m512i last_items = _mm512_add_epi8(first_items, _mm512_set1_epi8(16));
    const __m512i places =
        _mm512_add_epi8(_mm512_slli_epi32(first_items, 2), _mm512_set1_epi32(0x03020100));
    const char *p = *text;
    size_t count = 0;
    while (end - p >= 64 && room - count >= TRP_SCAN_ROOM) {
        __builtin_prefetch((const void *)((uintptr_t)p + PREFETCH_DISTANCE));
        __m512i block = _mm512_loadu_si512(p - 1);
        __m512i digits = _mm512_sub_epi8(block, _mm512_set1_epi8('0'));
        uint64_t digit = _mm512_cmplt_epu8_mask(digits, _mm512_set1_epi8(10));
        uint64_t comma = _mm512_cmpeq_epi8_mask(block, _mm512_set1_epi8(','));
        trp_item_classes c = {.digit = digit >> 1,
                              .zero = _mm512_testn_epi8_mask(digits, digits) >> 1,
                              .comma = comma >> 1};
        /* Most writers put no spaces, and most ids have no sign. */
        uint64_t faults = trp_item_faults(c) << 1;
        if (faults) {
            c.space = _mm512_cmpeq_epi8_mask(block, _mm512_set1_epi8(' ')) >> 1;
            c.minus = _mm512_cmpeq_epi8_mask(block, _mm512_set1_epi8('-')) >> 1;
            faults = trp_item_faults(c) << 1;
        }
        digits = _mm512_maskz_mov_epi8(digit, digits);
        __m512i commas = _mm512_maskz_compress_epi8(comma | 1, places);
        __m512i values[2] = {item_values(digits, commas, first_items),
                             item_values(digits, commas, last_items)};
        if (c.minus) {
            /* The sum carries a bit from each minus, through its digits, to its comma. */
            uint64_t negative = _pext_u64(c.digit + (c.minus << 1), c.comma);
            for (int half = 0; half < 2; half++, negative >>= 16)
                values[half] = _mm512_mask_sub_epi32(values[half], (__mmask16)negative,
                                                     _mm512_setzero_si512(), values[half]);
        }
        _mm512_storeu_si512(out + count, values[0]);
        _mm512_storeu_si512(out + count + 16, values[1]);
        /* A branch, so that the next block waits only for this one's commas, not for its check. */
        if (faults) {
            uint64_t good = c.comma & ((faults >> 1) - 1) & ~(faults >> 1);
            count += (size_t)__builtin_popcountll(good);
            p += good ? 64 - __builtin_clzll(good) : 0;
            break;
        }
        count += (size_t)__builtin_popcountll(c.comma);
        p += 63 - __builtin_clzll(comma);
    }
    *text = p;
    return count;
}

/* Folding, as in Gopal et al., "Fast CRC Computation for Generic Polynomials Using PCLMULQDQ". A
 * 128-bit lane times x^d is congruent to the sum of its halves' products with x^(d + 32) and
 * x^(d - 32) modulo the CRC's polynomial. The factors hold those two, bit-reflected. */
ICE_LAKE static inline __m512i fold(__m512i sum, __m512i factors, __m512i next)
{
    enum { XOR_OF_ALL = 0x96 };
    return _mm512_ternarylogic_epi64(_mm512_clmulepi64_epi128(sum, factors, 0x00),
                                     _mm512_clmulepi64_epi128(sum, factors, 0x11), next,
                                     XOR_OF_ALL);
}

ICE_LAKE static size_t fold_crc32(uint32_t crc, const void *data, size_t size, void *folded)
{
    enum { SUMS = 4, STEP = SUMS * TRP_CRC_FOLDED };
    const __m512i by_256_bytes = _mm512_broadcast_i32x4(_mm_set_epi64x(0x1322d1430, 0x11542778a));
    const __m512i by_64_bytes = _mm512_broadcast_i32x4(_mm_set_epi64x(0x1c6e41596, 0x154442bd4));
    const char *bytes = data;
    if (size < STEP)
        return 0;
    __m512i sums[SUMS];
    for (size_t i = 0; i < SUMS; i++)
        sums[i] = _mm512_loadu_si512(bytes + 64 * i);
    sums[0] = _mm512_xor_si512(sums[0], _mm512_maskz_set1_epi32(1, (int)~crc));
    size_t at = STEP;
    for (; size - at >= STEP; at += STEP)
        for (size_t i = 0; i < SUMS; i++)
            sums[i] = fold(sums[i], by_256_bytes, _mm512_loadu_si512(bytes + at + 64 * i));
    for (size_t i = 1; i < SUMS; i++)
        sums[0] = fold(sums[0], by_64_bytes, sums[i]);
    _mm512_storeu_si512(folded, sums[0]);
    return at;
}

const trp_kernels *trp_kernels_ice_lake(const trp_kernels *avx512)
{
    static trp_kernels table;
    if (!__builtin_cpu_supports("avx512vbmi") || !__builtin_cpu_supports("avx512vbmi2") ||
        !__builtin_cpu_supports("vpclmulqdq"))
        return NULL;
    if (!table.name) {
        table = *avx512;
        table.scan_ints = scan_ints;
        table.fold_crc32 = fold_crc32;
    }
    return &table;
}
#endif
