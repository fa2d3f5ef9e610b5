/* The "pre_tokenizer" of a tokenizer.json: steps that split text into ever smaller words. */
#pragma once

#include "tokenizer/normalizer.h"
#include "tokenizer/scanner.h"

enum { TRP_MAX_PRE_TOKENIZERS = 32 };

/* A zeroed struct leaves a text as one word. */
typedef struct {
    struct trp_pre_tokenizer_step *steps;
    size_t count;
    /* The caller must still apply trp_byte_level_encode to each word. Cached words skip that. */
    bool needs_byte_level;
} trp_pre_tokenizer;

/* Takes a batch of words. Memory is readable up to limit. */
typedef void trp_word_consumer(void *context, trp_words words, const char *limit);

/* One thread's memory, and the consumer of its words. */
typedef struct {
    trp_word_consumer *consume;
    void *context;
    trp_matcher *matcher;
    trp_buf texts[TRP_MAX_PRE_TOKENIZERS];
    size_t input_size, output_size; /* bytes of the input, and of all rewritten copies of it */
} trp_pre_tokenizer_scratch;

static inline trp_pre_tokenizer_scratch
trp_pre_tokenizer_scratch_new(trp_word_consumer *consume, void *context, trp_matcher *matcher)
{
    return (trp_pre_tokenizer_scratch){.consume = consume, .context = context, .matcher = matcher};
}

/* component may be NULL. */
void trp_pre_tokenizer_read(trp_pre_tokenizer *pre_tokenizer, const trp_json_value *component,
                            const trp_normalizer *normalizer);
void trp_pre_tokenizer_free(trp_pre_tokenizer *pre_tokenizer);

/* True if all that the pre-tokenizer does is to make a word of each character, newlines aside. */
bool trp_pre_tokenizer_isolates_chars(const trp_pre_tokenizer *pre_tokenizer);

/* Adds a last step that splits before each delimiter, unless joins[the byte before the delimiter].
 * Both are borrowed.
 */
void trp_pre_tokenizer_add_split(trp_pre_tokenizer *pre_tokenizer, trp_span delimiter,
                                 const bool *joins, trp_arena *arena);

/* at_start: the text is at the start of its document. */
void trp_pre_tokenize(const trp_pre_tokenizer *pre_tokenizer, trp_span text, bool at_start,
                      trp_pre_tokenizer_scratch *scratch);
void trp_pre_tokenizer_scratch_free(trp_pre_tokenizer_scratch *scratch);
