/* The common ways to split text into words, written by hand: several times as fast as PCRE2, and
 * with the tokenizers library's version of Unicode. */
#pragma once

#include "base/span.h"

enum { TRP_WORD_BATCH = 512 };

/* Up to TRP_WORD_BATCH words, none of them empty. Where words leave no gaps, ends is starts + 1. */
typedef struct {
    const char *const *starts, *const *ends;
    size_t count;
} trp_words;

static inline trp_span trp_word_at(trp_words words, size_t i)
{
    return trp_span_between(words.starts[i], words.ends[i]);
}

/* The memory behind a trp_words. */
typedef struct {
    const char *starts[TRP_WORD_BATCH + 1], *ends[TRP_WORD_BATCH];
} trp_word_bounds;

/* Finds the next batch of words from *p on, and moves *p past them. */
typedef trp_words trp_scanner(const char **p, const char *end, trp_word_bounds *bounds);

/* ByteLevel, the same after Digits with individual_digits, BertPreTokenizer and Whitespace. */
trp_scanner trp_scan_gpt2, trp_scan_starcoder, trp_scan_bert, trp_scan_whitespace;

/* The scanner whose words are the matches of this regular expression, or NULL. Those matches leave
 * no gaps. */
trp_scanner *trp_scanner_for(trp_span regex);
