/* tok-encode --decode: the text of a sequence of any length, a piece at a time, and which of it
 * takes loss. */
#pragma once

#include "base/span.h"
#include "tokenizer/tokenizer.h"

/* Takes the next text, which is not empty and does not divide a character. A character that is
 * spread over several tokens takes loss if the last does. */
typedef int trp_decoded_consumer(void *context, trp_span text, bool takes_loss, trp_error *err);

typedef struct {
    const trp_tokenizer *tokenizer;
    trp_decoded_consumer *consume;
    void *context;

    /* Private; zeros at first. */
    trp_buf ids, takes_loss; /* of the piece, which begins with the last piece's last token */
    size_t overlap;          /* bytes of that token's text */
    size_t loss_changes;     /* within the piece */
    trp_buf text, other_text;
} trp_decode_stream;

/* id is below the size of the vocabulary. */
TRP_CHECKED int trp_decode_stream_add(trp_decode_stream *stream, int32_t id, bool takes_loss,
                                      trp_error *err);
/* Ends the sequence. Another may follow. */
TRP_CHECKED int trp_decode_stream_finish(trp_decode_stream *stream, trp_error *err);
void trp_decode_stream_free(trp_decode_stream *stream);
