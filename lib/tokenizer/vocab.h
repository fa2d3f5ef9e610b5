/* Tokens and their ids, both ways. */
#pragma once

#include "base/span.h"

enum { TRP_MAX_TOKEN_ID = (1 << 23) - 1, TRP_TOKEN_BATCH = 96 };

/* A zeroed struct is empty. */
typedef struct {
    struct trp_vocabulary_slot *slots;
    size_t slot_count, count;
    size_t longest;  /* in bytes */
    trp_buf entries; /* what the slots refer to */
    trp_buf tokens;  /* trp_span, by id */
} trp_vocabulary;

/* Makes room for count tokens in all. */
void trp_vocabulary_reserve(trp_vocabulary *vocabulary, size_t count);
/* token is borrowed. A token that is added twice takes the new id. */
void trp_vocabulary_add(trp_vocabulary *vocabulary, trp_span token, int32_t id);
/* The same for up to TRP_TOKEN_BATCH tokens, and faster. */
void trp_vocabulary_add_many(trp_vocabulary *vocabulary, const trp_span *tokens, const int32_t *ids,
                             size_t count);
/* Changes only what trp_id_to_token gives. */
void trp_vocabulary_set_token(trp_vocabulary *vocabulary, int32_t id, trp_span token);
void trp_vocabulary_free(trp_vocabulary *vocabulary);

/* TRP_UNSET if the token is not in the vocabulary. */
int32_t trp_token_to_id(const trp_vocabulary *vocabulary, trp_span token);
/* The same for up to TRP_TOKEN_BATCH tokens, and faster. */
void trp_tokens_to_ids(const trp_vocabulary *vocabulary, const trp_span *tokens, size_t count,
                       int32_t *ids);

/* One more than the highest id. */
static inline size_t trp_vocabulary_size(const trp_vocabulary *vocabulary)
{
    return TRP_LENGTH(vocabulary->tokens, trp_span);
}

/* The span is NULL if no token has this id. */
static inline trp_span trp_id_to_token(const trp_vocabulary *vocabulary, int64_t id)
{
    return (uint64_t)id < trp_vocabulary_size(vocabulary)
               ? TRP_ITEMS(vocabulary->tokens, trp_span)[id]
               : (trp_span){0};
}

static inline void trp_ids_add(trp_buf *ids, int32_t id)
{
    trp_buf_add(ids, &id, sizeof id);
}
