/* Tokenizes a text of which some spans take loss, such as a rendered chat. */
#pragma once

#include "base/span.h"
#include "tokenizer/tokenizer.h"

/* Places in a text, in bytes and ascending. */
typedef struct {
    const uint32_t *at;
    size_t count;
} trp_text_offsets;

typedef struct {
    trp_span text;                 /* UTF-8; the offsets lie between its characters */
    trp_text_offsets loss;         /* the start and the stop of each span that takes loss */
    trp_text_offsets literal_ends; /* a special token that ends here is ordinary text */
} trp_marked_text;

/* Appends the int32_t ids of the text, without the tokenizer's own template, and a bool for each to
 * mask: whether any of the token's text takes loss. Adds to losses. scratch is reused memory. */
TRP_CHECKED int trp_tokenize_marked(const trp_tokenizer *tokenizer, const trp_marked_text *text,
                                    int thread_id, trp_buf *ids, trp_buf *mask, trp_buf *scratch,
                                    trp_token_losses *losses, trp_error *err);
