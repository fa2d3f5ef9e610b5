/* The "model" of a tokenizer, which turns one word into ids: its data, and what all kinds of model
 * share. */
#pragma once

#include "tokenizer/component.h"
#include "tokenizer/merges.h"
#include "tokenizer/model_proto.h"
#include "tokenizer/trie.h"
#include "tokenizer/vocab.h"

typedef enum {
    TRP_BPE,
    TRP_WORDPIECE,
    TRP_WORDLEVEL,
    TRP_UNIGRAM,
    TRP_SENTENCEPIECE_BPE
} trp_tokenizer_model_kind;

enum { TRP_DIRECT_CHARS = 0x180 };

typedef struct {
    trp_tokenizer_model_kind kind;
    trp_vocabulary vocabulary;
    int32_t unk_id;                     /* or TRP_UNSET */
    bool drops_unknown;                 /* a BPE that names no unknown token */
    trp_span prefix, suffix;            /* continuing_subword_prefix, end_of_word_suffix */
    size_t max_input_chars_per_word;    /* WordPiece: a longer word is unknown */
    int32_t byte_ids[256];              /* of <0x00> to <0xFF>; TRP_UNSET without byte fallback */
    int32_t char_ids[TRP_DIRECT_CHARS]; /* by code point, to skip the hash table */

    /* BPE. */
    trp_merges merges;
    bool fuse_unk, ignore_merges;

    /* Unigram. */
    trp_trie trie;
    trp_buf scores; /* double, by id */
    double unk_score;

    /* From a tokenizer.model. */
    const trp_piece *pieces; /* by id; NULL for any other file */
    trp_trie user_defined;
} trp_tokenizer_model;

/* One thread's memory. Start with zeros. */
typedef struct {
    trp_merges_scratch merges;
    trp_buf piece, lattice, symbols;
    size_t dropped;    /* counts characters that got no id */
    const char *error; /* why some word could not be encoded */
} trp_tokenize_scratch;

/* Appends the int32_t ids of a word that is not empty. */
typedef void trp_word_tokenizer(const trp_tokenizer_model *model, trp_span word,
                                trp_tokenize_scratch *scratch, trp_buf *ids);

/* Reads the vocab, unk_token and prefix of a BPE, WordPiece or WordLevel model. */
void trp_tokenizer_model_read_vocab(trp_tokenizer_model *model, const trp_json_value *component);
/* Fills byte_ids and char_ids from the vocabulary. */
void trp_tokenizer_model_index_chars(trp_tokenizer_model *model, bool byte_fallback);
void trp_tokenizer_model_free(trp_tokenizer_model *model);

/* The number of entries in the vocabulary. Added tokens get the ids from there on. */
size_t trp_tokenizer_model_vocab_size(const trp_tokenizer_model *model);

/* True if a character of the vocabulary always gives its own id. isolated: each character is a
 * word. */
bool trp_tokenizer_model_is_char_level(const trp_tokenizer_model *model, bool isolated);

/* Appends unk_id, or sets the scratch's error if there is none. */
void trp_add_unk_token(const trp_tokenizer_model *model, trp_tokenize_scratch *scratch,
                       trp_buf *ids);
/* Appends the byte fallback of a piece. False, with nothing appended, if a byte has no id. */
bool trp_add_byte_fallback(const trp_tokenizer_model *model, trp_span piece, trp_buf *ids);
/* A part of a word, with the prefix and suffix that the vocabulary gives it. May lie in piece. */
trp_span trp_with_affixes(const trp_tokenizer_model *model, trp_span word, const char *from,
                          const char *to, trp_buf *piece);

void trp_tokenize_scratch_free(trp_tokenize_scratch *scratch);
