/* One step of a pre-tokenizer. Private to pre_tokenizer.c and pre_tokenize.c. */
#pragma once

#include "tokenizer/pattern.h"
#include "tokenizer/scanner.h"

/* What becomes of a delimiter: the library's SplitDelimiterBehavior. */
typedef enum {
    ISOLATED,
    REMOVED,
    MERGED_WITH_PREVIOUS,
    MERGED_WITH_NEXT,
    CONTIGUOUS,
} split_behavior;

typedef enum { ALWAYS, FIRST, NEVER } prepend_scheme;

typedef struct trp_pre_tokenizer_step {
    /* A step may first rewrite the text: into ByteLevel's alphabet, or with the replacement for
     * each space and as a prefix. */
    bool byte_level;
    trp_span replacement;
    prepend_scheme prepend;

    /* The step then splits by the first of these three that is set, if any. */
    trp_scanner *scanner;
    unsigned properties; /* each such character is a delimiter */
    trp_pattern pattern;

    split_behavior behavior;
    bool invert;
    bool isolates_chars; /* the pattern makes a word of each character that is not a newline */
    const bool *joins;   /* if not NULL, no match after such a byte is a delimiter */
} step_spec;
