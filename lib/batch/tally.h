/* Accounts for every token: in + repeated = out + dropped + skipped, none counting padding. */
#pragma once

#include <stdint.h>

typedef struct {
    int64_t tokens_in, tokens_repeated, tokens_out, tokens_dropped, tokens_skipped;
    int64_t padding, loss_tokens, batches; /* of what was written */
} trp_tally;
