/* Where words start among 64 bytes, found with no branch on the text. A block begins with a word,
 * and bit i of each mask stands for its byte i. Only plain ASCII is judged here: at anything harder
 * the answer stops short, and scan.c goes on by characters. */
#pragma once

#include <stdint.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { TRP_BLOCK = 64 };

typedef uint8_t trp_lanes __attribute__((vector_size(16)));

typedef struct {
    uint64_t letter, digit, space, other; /* one of these */
    uint64_t blank, line_end, apostrophe, not_ascii;
} trp_block_classes;

/* The top bit of each lane. */
static inline uint64_t trp_lane_bits(trp_lanes lanes)
{
#ifdef __SSE2__
    return (uint32_t)_mm_movemask_epi8((__m128i)lanes);
#else
    const uint64_t tops = 0x8080808080808080, gather = 0x0002040810204081;
    uint64_t halves[2];
    memcpy(halves, &lanes, sizeof halves);
    return (halves[0] & tops) * gather >> 56 | (halves[1] & tops) * gather >> 56 << 8;
#endif
}

__attribute__((always_inline)) static inline trp_block_classes trp_block_classify(const char *p)
{
    trp_block_classes c = {0};
    for (int at = 0; at < TRP_BLOCK; at += (int)sizeof(trp_lanes)) {
        trp_lanes v;
        memcpy(&v, p + at, sizeof v);
        c.letter |= trp_lane_bits((trp_lanes)((v | 0x20) - 'a' < 26)) << at;
        c.digit |= trp_lane_bits((trp_lanes)(v - '0' < 10)) << at;
        c.space |= trp_lane_bits((trp_lanes)((v - '\t' < 5) | (v == ' '))) << at;
        c.blank |= trp_lane_bits((trp_lanes)(v == ' ')) << at;
        c.line_end |= trp_lane_bits((trp_lanes)((v == '\n') | (v == '\r'))) << at;
        c.apostrophe |= trp_lane_bits((trp_lanes)(v == '\'')) << at;
        c.not_ascii |= trp_lane_bits(v) << at;
    }
    c.other = ~(c.letter | c.digit | c.space);
    return c;
}

static inline uint64_t trp_run_starts(uint64_t mask)
{
    return mask & ~(mask << 1);
}

/* The starts after the block's own and before the first hard byte. */
static inline uint64_t trp_sure_starts(uint64_t starts, uint64_t hard)
{
    return starts & ~1ull & (hard - 1) & ~hard;
}

/* GPT-2: a run starts a word unless a blank leads it, and the last of a run of spaces does too. */
static inline uint64_t trp_block_gpt2(const char *p)
{
    trp_block_classes c = trp_block_classify(p);
    uint64_t runs = trp_run_starts(c.letter) | trp_run_starts(c.digit) | trp_run_starts(c.other);
    uint64_t starts = (runs & ~(c.blank << 1)) | (c.space & ~(c.space << 1 & c.space >> 1));
    uint64_t next_unknown = c.not_ascii >> 1 | 1ull << 63;
    return trp_sure_starts(starts, c.not_ascii | next_unknown | (starts & c.apostrophe) << 1);
}

/* Llama 3, with numbers of 3 digits, and Qwen, of 1: any lone space or sign leads letters. */
static inline uint64_t trp_block_llama3(const char *p, int digits)
{
    trp_block_classes c = trp_block_classify(p);
    uint64_t leaders = c.space | (trp_run_starts(c.other) & ~(c.blank << 1));
    uint64_t starts = leaders | (trp_run_starts(c.letter) & ~(leaders << 1)) |
                      (digits == 1 ? c.digit : trp_run_starts(c.digit));
    uint64_t fourth_digit = digits == 1 ? 0 : c.digit & c.digit << 1 & c.digit << 2 & c.digit << 3;
    return trp_sure_starts(starts, c.not_ascii | c.line_end | (c.space & c.space << 1) |
                                       fourth_digit | (starts & c.apostrophe) << 1);
}
