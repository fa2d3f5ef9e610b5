/* Accounts for every token: in + repeated = out + dropped + skipped, none counting padding. */
#pragma once

#include <stdint.h>

typedef struct {
    int64_t tokens_in, tokens_repeated, tokens_out, tokens_dropped, tokens_skipped;
    int64_t padding, loss_tokens, batches; /* of what was written */
    /* Summed over steps: the highest cost of a rank, and the mean; 0 outside the packer. */
    double max_cost, mean_cost;
} trp_token_counts;

/* meta.loose_ends is a checksum of the cuts in documents. Each cut has a hash, which the piece
 * before the cut adds and the piece after it subtracts, so the sum over all batches is 0 only if
 * all pieces of each document were seen. Only then do the documents' bytes belong to the scored
 * text. Sums keep the bits of this mask. */
#define TRP_LOOSE_ENDS_MASK (((int64_t)1 << 48) - 1)
