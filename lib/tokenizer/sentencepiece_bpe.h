/* SentencePiece's BPE, which lists no merges: any two neighbours that spell a piece may merge, the
 * highest score first, and of equal scores the leftmost. */
#pragma once

#include "tokenizer/model.h"

/* Derives the merges from the model's pieces. */
void trp_sentencepiece_bpe_index(trp_tokenizer_model *model);

trp_word_tokenizer trp_sentencepiece_bpe_tokenize;
