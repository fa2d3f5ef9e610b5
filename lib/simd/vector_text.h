/* The part of vector.c that reads text. */
#pragma once

#include "base/util.h"
#include "simd/items.h"
#include "simd/kernel.h"
#include "simd/simd.h"

INLINE vi8 is_digit(vu8 c)
{
    return (vi8)(c + (128 - '0')) < -128 + 10;
}

/* Of 64 bytes that begin with an item, the commas that end good items before any other kind. */
INLINE uint64_t item_ends(const char *p)
{
    trp_item_classes c = {0};
    for (int at = 0; at < 64; at += WIDTH) {
        vu8 v = LOAD(vu8, p + at);
        c.digit |= byte_bits(is_digit(v)) << at;
        c.zero |= byte_bits(v == '0') << at;
        c.comma |= byte_bits(v == ',') << at;
        c.space |= byte_bits(v == ' ') << at;
        c.minus |= byte_bits(v == '-') << at;
    }
    uint64_t faults = trp_item_faults(c);
    return c.comma & (faults - 1) & ~faults;
}

/* Each lane is the eight bytes before a comma. */
INLINE vu64 item_values(vu8 c)
{
    vu64 other = ~(vu64)is_digit(c);
    other |= other >> 8;
    other |= other >> 16;
    other |= other >> 32; /* now all bytes before the number */
    vu64 sign = (vu64)(c == '-') & ~(other >> 8);
    vu64 positive = (vu64)(sign == 0);
    return positive - (eight_digits((vu8)((vu64)(c & 15) & ~other)) ^ positive);
}

/* Two passes, so that the second does not wait for the first one's stores. */
static size_t scan_ints(const char **text, const char *end, int32_t *out, size_t room)
{
    enum { BATCH = 256 };
    uint64_t words[BATCH + TRP_SCAN_ROOM];
    const char *p = *text;
    size_t count = 0, n;
    do {
        uint64_t ends;
        for (n = 0; n < BATCH && end - p >= 64 && count + n + TRP_SCAN_ROOM <= room &&
                    (ends = item_ends(p));) {
            size_t found = (size_t)__builtin_popcountll(ends);
            const char *before = p - 8;
            prefetch(p, 4096);
            p += 64 - __builtin_clzll(ends);
            /* In fixed groups, to spare the branch predictor; the surplus is never counted. */
            for (size_t i = 0; i < found; i += 12)
                for (size_t k = 0; k < 12; k++, ends &= ends - 1)
                    words[n + i + k] = LOAD(uint64_t, before + trailing_zeros(ends));
            n += found;
        }
        memset(words + n, 0, WIDTH);
        for (size_t i = 0; i < n; i += DOUBLES)
            store_low_halves(out + count + i, item_values(LOAD(vu8, words + i)));
        count += n;
    } while (n >= BATCH);
    *text = p;
    return count;
}

INLINE trp_byte_classes classify(const char *p)
{
    trp_byte_classes c = {0};
    uint64_t e2 = 0, x80 = 0, x90_to_a7 = 0;
    for (int at = 0; at < TRP_WORD_BLOCK; at += WIDTH) {
        vu8 v = LOAD(vu8, p + at);
        c.letter |= bytes_within(v | 0x20, 'a', 'z') << at;
        c.digit |= bytes_within(v, '0', '9') << at;
        c.space |= bytes_within(v, '\t', '\r') << at;
        c.blank |= bytes_equal(v, ' ') << at;
        c.line_end |= (bytes_equal(v, '\n') | bytes_equal(v, '\r')) << at;
        c.apostrophe |= bytes_equal(v, '\'') << at;
        c.not_ascii |= bytes_within(v, 0x80, 0xff) << at;
        e2 |= bytes_equal(v, 0xe2) << at;
        x80 |= bytes_equal(v, 0x80) << at;
        x90_to_a7 |= bytes_within(v, 0x90, 0xa7) << at;
    }
    c.space |= c.blank;
    c.typographic = e2 & x80 >> 1 & x90_to_a7 >> 2;
    return c;
}

/* The stride is fixed, so that no block waits for the result of the one before it. */
INLINE size_t word_ends_as(const char *text, size_t size, trp_word_pattern pattern,
                           const char **ends, size_t room)
{
    const uint64_t before_margin = UINT64_MAX >> TRP_WORD_CONTEXT;
    uint64_t judged = before_margin;
    size_t count = 0;
    for (size_t at = 0; size - at >= TRP_WORD_BLOCK && room - count >= TRP_WORD_BLOCK;
         at += TRP_WORD_BLOCK - 2 * TRP_WORD_CONTEXT) {
        const char *block = text + at, **to = ends + count;
        trp_word_starts w = trp_find_word_starts(block, classify(block), pattern);
        uint64_t hard = w.hard & judged, starts = w.starts & judged & ~1ull & (hard - 1) & ~hard;
        count += (size_t)__builtin_popcountll(starts);
        /* In fixed groups, as in scan_ints. */
        for (; starts; to += 16)
            for (size_t k = 0; k < 16; k++, starts &= starts - 1) {
                to[k] = block + trailing_zeros(starts);
                __asm__(""); /* or GCC gathers these stores in a vector, which is slower */
            }
        if (hard)
            break;
        judged = before_margin & UINT64_MAX << TRP_WORD_CONTEXT;
    }
    return count;
}

static size_t word_ends(const char *text, size_t size, trp_word_pattern pattern, const char **ends,
                        size_t room)
{
    return pattern == TRP_GPT2_WORDS ? word_ends_as(text, size, TRP_GPT2_WORDS, ends, room)
           : pattern == TRP_STARCODER_WORDS
               ? word_ends_as(text, size, TRP_STARCODER_WORDS, ends, room)
           : pattern == TRP_LLAMA3_WORDS ? word_ends_as(text, size, TRP_LLAMA3_WORDS, ends, room)
                                         : word_ends_as(text, size, TRP_QWEN_WORDS, ends, room);
}

static size_t lookup_bytes(const uint8_t table[128], const char *text, size_t size, int32_t *out)
{
    size_t done = 0;
    while (done < size && size >= WIDTH) {
        size_t at = TRP_MIN(done, size - WIDTH); /* the last vector overlaps the one before it */
        vu8 bytes = LOAD(vu8, text + at), found = ~(vu8){0};
        for (uint8_t row = 0; row < 8; row++)
            found &= lookup_16(table + 16 * row, bytes & 15) |
                     (vu8)((bytes & 0xf0) != (uint8_t)(16 * row));
        uint8_t values[WIDTH];
        STORE(values, found);
        for (size_t i = 0; i < WIDTH; i++)
            out[at + i] = values[i];
        uint64_t missing = byte_bits(found == 0xff);
        if (missing)
            return at + trailing_zeros(missing);
        done = at + WIDTH;
    }
    return done;
}
