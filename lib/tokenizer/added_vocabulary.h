/* Added tokens, which are found in a text before it is split: the leftmost, then the longest. */
#pragma once

#include "tokenizer/char_table.h"

typedef struct {
    trp_span text; /* borrowed, and not empty */
    int32_t id;
    bool lstrip, rstrip; /* the token swallows the white space on that side */
    bool single_word;    /* the token does not match next to a character of a word */
    bool special;
} trp_added_token;

enum { TRP_FEW_STARTS = 4 };

/* A zeroed struct is empty. */
typedef struct {
    trp_added_token *tokens; /* in an arena */
    size_t count;
    bool starts[256][256]; /* the two bytes that a token may begin with */
    size_t start_count;    /* of those pairs */
    uint8_t first_starts[TRP_FEW_STARTS][2];
    /* The tokens of one byte that match wherever they stand and begin no other token; or NULL. */
    trp_char_table *single_chars;
} trp_added_vocabulary;

void trp_added_vocabulary_add(trp_added_vocabulary *added, trp_added_token token, trp_arena *arena);
/* Call after the last token is added. */
void trp_added_vocabulary_index(trp_added_vocabulary *added, trp_arena *arena);

/* An iterator that splits a text at its added tokens. */
typedef struct {
    const trp_added_vocabulary *added;
    trp_span text;
    bool split_special;        /* special tokens are left in the text */
    size_t returned, searched; /* offsets in the text */
} trp_added_split;

static inline trp_added_split trp_added_split_new(const trp_added_vocabulary *added, trp_span text,
                                                  bool split_special)
{
    return (trp_added_split){.added = added, .text = text, .split_special = split_special};
}

/* Returns the next added token's id, and sets before to the text ahead of the token, which may be
 * empty. At the end, returns TRP_UNSET and the rest of the text. */
int32_t trp_added_split_next(trp_added_split *walk, trp_span *before);

/* For a vocabulary with single_chars: appends the int32_t ids of a run of those, if it comes next,
 * as trp_added_split_next would give them one by one. Returns whether there was such a run. */
bool trp_added_split_take_chars(trp_added_split *walk, trp_buf *ids);
