/* The BPE model: a word starts as its characters, and ranked merges join them. */
#pragma once

#include "tokenizer/model.h"

/* Reads the vocabulary, merges and options. */
void trp_bpe_read(trp_tokenizer_model *model, const trp_json_value *component);

/* Sets joins[byte] for each byte that some token has just before the mark, a character. */
void trp_bpe_find_joins(const trp_tokenizer_model *model, trp_span mark, bool *joins);

/* True if splitting a text before each mark, a character, leaves the text's ids unchanged. The
 * exceptions are marks after the bytes that this function sets in joins[256]. */
bool trp_bpe_is_separable(const trp_tokenizer_model *model, trp_span mark, bool *joins);

trp_word_tokenizer trp_bpe_tokenize;
/* The first half of trp_bpe_tokenize: appends the ids to which the merges apply. */
trp_word_tokenizer trp_bpe_split;
