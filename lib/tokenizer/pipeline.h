/* A tokenizer that is read from files. A text passes the components in the order of this struct. */
#pragma once

#include "tokenizer/added_vocabulary.h"
#include "tokenizer/config.h"
#include "tokenizer/decoder.h"
#include "tokenizer/model.h"
#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/sentencepiece_decoder.h"
#include "tokenizer/tokenizer.h"

typedef struct trp_pipeline {
    trp_tokenizer tokenizer;
    const char *folder; /* that it was read from; NULL if a file was named */

    trp_added_vocabulary raw_tokens;
    trp_normalizer normalizer;
    const trp_sentencepiece_normalizer *sentencepiece_normalizer; /* if not NULL, in its place */
    trp_added_vocabulary normalized_tokens;
    trp_pre_tokenizer pre_tokenizer;
    trp_tokenizer_model model;

    /* A model of single characters has this table, and only runs of other characters go through the
     * pre-tokenizer and the model. Otherwise NULL. */
    const trp_char_table *single_chars;
    trp_vocabulary added;    /* all added tokens; an id here hides the model's */
    bool lists_added_tokens; /* tokenizer.json or vocab.txt has added tokens */
    trp_decoder decoder;
    trp_sentencepiece_decoder sentencepiece_decoder; /* in its place, for a tokenizer.model */
    trp_buf special_ids; /* int64_t, in any order, until the special tokens are resolved */
    struct trp_word_cache *cache;
    struct trp_pipeline_scratch *per_thread;
    trp_arena arena;
} trp_pipeline;

/* An empty pipeline, for a reader to fill. */
trp_pipeline *trp_pipeline_new(void);
void trp_pipeline_free(trp_pipeline *pipeline);

/* Looks among the added tokens, then in the model. TRP_UNSET if neither has the token. */
int32_t trp_pipeline_token_to_id(const trp_pipeline *pipeline, trp_span token);
/* The span is NULL if no token has this id. */
trp_span trp_pipeline_id_to_token(const trp_pipeline *pipeline, int64_t id);

/* As tokenizer.encode, for a segment of UTF-8 that raw_tokens has split off. at_start says that the
 * segment begins its text. */
TRP_CHECKED int64_t trp_pipeline_encode_segment(const trp_pipeline *pipeline, trp_span segment,
                                                bool at_start, bool split_special, int thread_id,
                                                trp_buf *ids, trp_error *err);

/* These fill a new pipeline's components and template. Errors name the file; those of the config's
 * files come when the config is closed. */
TRP_CHECKED int trp_pipeline_read_json(trp_pipeline *pipeline, const char *path,
                                       const trp_tokenizer_config *config, bool decoding,
                                       trp_error *err);
TRP_CHECKED int trp_pipeline_read_vocab_txt(trp_pipeline *pipeline, const char *path,
                                            trp_tokenizer_config *config, trp_error *err);
TRP_CHECKED int trp_pipeline_read_sentencepiece(trp_pipeline *pipeline, const char *path,
                                                trp_tokenizer_config *config, trp_error *err);

/* Adds the tokens of a tokenizer.json's added_tokens, from first (or NULL) on, and then those of
 * the config. The pipeline must have its model and normalizer. */
void trp_pipeline_add_tokens(trp_pipeline *pipeline, const trp_json_value *first,
                             const trp_tokenizer_config *config);

/* Reads the template, once all tokens have their ids. component may be NULL. */
void trp_pipeline_read_post_processor(trp_pipeline *pipeline, const trp_json_value *component);

/* Sets the tokenizer's alphabet, once its special tokens are resolved. */
void trp_pipeline_find_alphabet(trp_pipeline *pipeline);

/* After the readers: finds the BOS, EOS, padding and mask tokens, and sets the vocabulary's
 * size. */
void trp_pipeline_resolve_special_tokens(trp_pipeline *pipeline,
                                         const trp_tokenizer_config *config);
