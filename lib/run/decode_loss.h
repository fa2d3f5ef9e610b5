/* tok-encode --show-loss: which of a decoded text takes loss. */
#pragma once

#include "base/span.h"
#include "record/record.h"
#include "tokenizer/tokenizer.h"

/* A bool for each token of the documents, true unless their labels or a mask deny it loss. */
const bool *trp_loss_of_documents(const trp_record *docs, trp_arena *arena);
/* The same for each position of a batch, from its labels; NULL if it has none. */
const bool *trp_loss_of_batch(const trp_record *batch, trp_arena *arena);

typedef struct {
    trp_span text; /* not empty */
    bool takes_loss;
} trp_loss_span;

/* Replaces the contents of spans with the trp_loss_span that make up text, which is the decoding of
 * ids. A character that is spread over several tokens goes with the last. */
TRP_CHECKED int trp_loss_spans(trp_buf *spans, trp_span text, const trp_tokenizer *tokenizer,
                               const int32_t *ids, const bool *takes_loss, size_t count,
                               trp_error *err);

/* As a JSON list of [text, takes_loss]. */
void trp_loss_spans_print(trp_buf *out, const trp_buf *spans);
/* For a terminal: with loss in colour, or else in brackets, and control characters spelled out. */
void trp_loss_spans_show(trp_buf *out, const trp_buf *spans, bool colour);
/* Text that cannot steer a terminal. */
void trp_show_text(trp_buf *out, trp_span text);
