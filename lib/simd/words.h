/* Where the words of the common pre-tokenizer patterns start among 64 bytes, found with few
 * branches on the text. Bit i of each mask stands for byte i of a block. ASCII and the common
 * typographic marks are judged here; any other place is called hard, and is left to
 * tokenizer/scanner.c. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    TRP_GPT2_WORDS,
    TRP_STARCODER_WORDS, /* GPT-2's, after each digit has been split off */
    TRP_LLAMA3_WORDS,
    TRP_QWEN_WORDS, /* Llama 3's, with numbers of one digit */
} trp_word_pattern;

/* A byte is judged by this many on each side, so blocks overlap. */
enum { TRP_WORD_BLOCK = 64, TRP_WORD_CONTEXT = 4 };

typedef struct {
    uint64_t letter, digit, space; /* at most one of these */
    uint64_t blank, line_end, apostrophe, not_ascii;
    uint64_t typographic; /* the first byte of U+2010 to U+2027: dashes, quotes and the ellipsis */
} trp_byte_classes;

typedef struct {
    uint64_t starts; /* right only before the first hard byte */
    uint64_t hard;
} trp_word_starts;

static inline bool trp_is_like_llama3(trp_word_pattern pattern)
{
    return pattern == TRP_LLAMA3_WORDS || pattern == TRP_QWEN_WORDS;
}

/* The size of 's|'t|'re|'ve|'m|'ll|'d, given the two bytes after an apostrophe; or 0. */
static inline size_t trp_contraction_size(char first, char second, trp_word_pattern pattern)
{
    int fold = trp_is_like_llama3(pattern) ? 0x20 : 0, a = first | fold, b = second | fold;
    if (a == 's' || a == 't' || a == 'm' || a == 'd')
        return 2;
    return ((a == 'r' || a == 'v') && b == 'e') || (a == 'l' && b == 'l') ? 3 : 0;
}

static inline uint64_t trp_run_starts(uint64_t mask)
{
    return mask & ~(mask << 1);
}

/* A run starts a word unless a blank leads it, and the last of a run of spaces does too. */
static inline trp_word_starts trp_gpt2_starts(trp_byte_classes c, uint64_t signs, uint64_t unknown,
                                              bool single_digits)
{
    uint64_t runs = trp_run_starts(c.letter) | trp_run_starts(c.digit) | signs;
    uint64_t alone = single_digits ? c.digit : 0, later_space = c.space & c.space << 1;
    uint64_t spaces = c.space & ~(later_space & (c.space | alone) >> 1);
    return (trp_word_starts){.starts = (runs & ~(c.blank << 1)) | spaces | alone,
                             .hard = unknown | (later_space & unknown >> 1)};
}

/* Any lone space or sign leads letters, and line ends join the signs before them. */
static inline trp_word_starts trp_llama3_starts(trp_byte_classes c, uint64_t signs,
                                                uint64_t unknown, bool single_digits)
{
    uint64_t in_line = c.space & ~c.line_end, leaders = in_line | (signs & ~(c.blank << 1));
    uint64_t led = leaders << 1 | (leaders & c.typographic) << 3;
    uint64_t starts = leaders | (trp_run_starts(c.letter) & ~led) |
                      (single_digits ? c.digit : trp_run_starts(c.digit)) |
                      (c.line_end & (c.letter | c.digit) << 1);
    uint64_t fourth = single_digits ? 0 : c.digit & c.digit << 1 & c.digit << 2 & c.digit << 3;
    return (trp_word_starts){.starts = starts,
                             .hard = unknown | (in_line & (c.space | unknown) >> 1) | fourth};
}

/* The answer holds for all but TRP_WORD_CONTEXT bytes at each end of the block, and for the first
 * ones too if a word begins the block. */
static inline __attribute__((always_inline)) trp_word_starts
trp_find_word_starts(const char *block, trp_byte_classes c, trp_word_pattern pattern)
{
    uint64_t signs = trp_run_starts(~(c.letter | c.digit | c.space));
    uint64_t unknown = c.not_ascii & ~(c.typographic * 7);
    trp_word_starts w = trp_is_like_llama3(pattern)
                            ? trp_llama3_starts(c, signs, unknown, pattern == TRP_QWEN_WORDS)
                            : trp_gpt2_starts(c, signs, unknown, pattern == TRP_STARCODER_WORDS);
    for (uint64_t left = w.starts & c.apostrophe & UINT64_MAX >> TRP_WORD_CONTEXT; left;
         left &= left - 1) {
        int at = __builtin_ctzll(left);
        size_t size = trp_contraction_size(block[at + 1], block[at + 2], pattern);
        if (size)
            w.starts = (w.starts & ~(2ull << at)) | 1ull << size << at;
    }
    return w;
}
