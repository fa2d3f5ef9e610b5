/* The lines of val-eval --per-token. */
#pragma once

#include "report/validation.h"

/* The text that begins the line of each token of the report's document. It lives in the arena. */
const char *trp_token_line_opening(const trp_validation *report, trp_arena *arena);
/* Appends the line of one token; with log_probs, unless logit_count is 0. */
void trp_token_line_print(trp_buf *out, const char *opening, const trp_score *score,
                          int64_t position, int64_t offset, const float *logits,
                          size_t logit_count);
