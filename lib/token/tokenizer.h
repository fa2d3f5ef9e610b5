/* Text to token ids. */
#pragma once

#include "record/vocab.h"

typedef struct trp_tokenizer {
    trp_vocab vocab;
    int64_t bos_id, eos_id, unk_id; /* or TRP_UNSET */
    trp_ints before, after;         /* the tokenizer's own template */
    /* Appends int32_t ids. May run on several threads at once, each with its own seat. */
    int (*encode)(const struct trp_tokenizer *tokenizer, const char *text, size_t size, int seat,
                  trp_buf *ids, trp_error *err);
} trp_tokenizer;

/* esm2 or bytes; NULL for any other name. */
const trp_tokenizer *trp_tokenizer_builtin(const char *name);

/* Which special tokens a document gets. */
typedef struct {
    bool no_template, bos, eos;
} trp_specials;

/* Appends the int32_t ids of a whole document. */
TRP_CHECKED int trp_tokenize(const trp_tokenizer *tokenizer, trp_specials specials,
                             const char *text, size_t size, int seat, trp_buf *ids, trp_error *err);
