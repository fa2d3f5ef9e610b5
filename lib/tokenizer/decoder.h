/* The "decoder" of a tokenizer.json: steps that rewrite a list of tokens, which is then joined. */
#pragma once

#include "tokenizer/pattern.h"

/* A zeroed struct puts spaces between the tokens. */
typedef struct {
    struct trp_decoder_step *steps;
    size_t count;
    bool present;
} trp_decoder;

/* One thread's memory. Start with zeros. */
typedef struct {
    struct trp_token_list {
        trp_buf text, ends; /* size_t: where each token stops */
    } lists[2];
    trp_buf bytes;
} trp_decoder_scratch;

/* component may be NULL. */
void trp_decoder_read(trp_decoder *decoder, const trp_json_value *component);
void trp_decoder_free(trp_decoder *decoder);

/* As may_divide_at in tokenizer.h. */
bool trp_decoder_may_divide_at(const trp_decoder *decoder, trp_span token);

/* Queues the next token. */
void trp_decoder_push(trp_decoder_scratch *scratch, trp_span token);
/* Appends the text of the queued tokens, and empties the queue. */
void trp_decoder_finish(const trp_decoder *decoder, trp_decoder_scratch *scratch,
                        trp_matcher *matcher, trp_buf *text);
void trp_decoder_scratch_free(trp_decoder_scratch *scratch);
