/* What a document's meta tells the tools after it. */
#pragma once

#include "record/meta.h"

/* A number that is not known is TRP_UNSET; a list or a name is empty or NULL. */
typedef struct {
    int64_t size, pad_id, mask_id;
    trp_ints special_ids;
    const char *dataset;
} trp_vocab;

#define TRP_NO_VOCAB                                                                               \
    {                                                                                              \
        .size = TRP_UNSET, .pad_id = TRP_UNSET, .mask_id = TRP_UNSET                               \
    }

/* Takes what vocab lacks from meta. Afterwards all of it is in the arena, the special ids sorted.
 */
TRP_CHECKED int trp_vocab_complete(trp_vocab *vocab, const trp_meta *meta, trp_arena *arena,
                                   trp_error *err);
trp_meta trp_vocab_to_meta(const trp_vocab *vocab, trp_arena *arena);
trp_vocab trp_vocab_copy(const trp_vocab *vocab, trp_arena *arena);
bool trp_vocab_equal(const trp_vocab *a, const trp_vocab *b);

/* For a completed vocab. */
static inline bool trp_vocab_is_special(const trp_vocab *vocab, int64_t id)
{
    const int64_t *at = vocab->special_ids.at;
    size_t n = vocab->special_ids.count;
    for (; n > 1; n -= n / 2)
        at += at[n / 2] <= id ? n / 2 : 0;
    return n && *at == id;
}
