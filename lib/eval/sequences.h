/* The queue of sequences that wait for the model. Windows and batches of any layout go in, less
 * their padding and the tokens that no score depends on; prefix_tree.h takes them out. */
#pragma once

#include "eval/windows.h"
#include "metric/score.h"
#include "model/model.h"

typedef struct {
    int32_t id, position, type;
    int32_t cell, target; /* of the token's score; target is TRP_NO_LOSS if there is none */
    bool weighted;        /* as in trp_score */
    float weight;
} trp_queued_token;

/* A zeroed struct is an empty queue. */
typedef struct {
    trp_buf tokens;                       /* trp_queued_token */
    trp_buf lengths;                      /* a size_t for each sequence */
    size_t sequences_taken, tokens_taken; /* by trp_prefix_tree_build */
    bool keeps_tails; /* the tokens after a sequence's last score matter too, and are kept */
} trp_sequences;

/* Adds a window for a causal model; its token ids have been checked. The cells of its scores count
 * from first_cell, and *score_count grows by their number. Labels must be below vocab_size. */
TRP_CHECKED int trp_sequences_add_window(trp_sequences *queue, const trp_document *doc,
                                         trp_window window, int64_t first_cell, int64_t vocab_size,
                                         size_t *score_count, trp_error *err);

/* Room for a sequence of so many tokens, which the caller writes before trp_sequences_end. */
trp_queued_token *trp_sequences_begin(trp_sequences *queue, size_t length);
/* Makes a sequence of the last length tokens, if one is scored; without keeps_tails, of those up to
 * the last scored one. Returns how many are kept. */
size_t trp_sequences_end(trp_sequences *queue, size_t length);

/* The position that the model gives a token: the given one, unless it counts positions as RoBERTa
 * does. *unpadded starts each sequence at 0. */
static inline int64_t trp_token_position(const trp_model_spec *spec, int64_t id, int64_t given,
                                         int64_t *unpadded)
{
    if (!spec->positions_after_pad)
        return given;
    return spec->pad_token_id + (id == spec->pad_token_id ? 0 : ++*unpadded);
}

/* Checks that the model can run the batch, and adds its sequences. *score_count is how many of the
 * scores the model will give: not that of a left-padded row's first token, which nothing predicts.
 */
TRP_CHECKED int trp_sequences_add_batch(trp_sequences *queue, const trp_model_spec *spec,
                                        const trp_record *batch, const trp_scores *scores,
                                        size_t *score_count, trp_arena *arena, trp_error *err);

/* The tokens added since the queue was last empty. */
int64_t trp_sequences_tokens(const trp_sequences *queue);

void trp_sequences_free(trp_sequences *queue);

/* Fail if the model lacks the token, or cannot take the record's token_type_ids. */
TRP_CHECKED int trp_check_token_id(const trp_model_spec *spec, int64_t id, trp_error *err);
TRP_CHECKED int trp_check_token_types(const trp_model_spec *spec, const trp_record *record,
                                      trp_error *err);
