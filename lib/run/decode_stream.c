#include "run/decode_stream.h"

#include "base/notice.h"

enum { PIECE_TOKENS = 4096, SLOW_TOKENS = 100000000 };

static int decode(const trp_decode_stream *s, size_t first, size_t stop, trp_buf *text,
                  trp_error *err)
{
    text->size = 0;
    return s->tokenizer->decode(s->tokenizer, TRP_ITEMS(s->ids, int32_t) + first, stop - first, 0,
                                text, err);
}

/* The size of the whole characters that both texts begin with. */
static size_t shared_size(trp_span text, trp_span other)
{
    size_t n = 0;
    while (n < TRP_MIN(text.size, other.size) && text.at[n] == other.at[n])
        n++;
    while (n && n < text.size && (text.at[n] & 0xc0) == 0x80)
        n--;
    return n;
}

/* How a token is written depends on those before it, so each change of loss is found in the text by
 * decoding the piece up to there. */
static int pass_on_piece(trp_decode_stream *s, trp_error *err)
{
    size_t count = TRP_LENGTH(s->ids, int32_t);
    const bool *takes_loss = TRP_ITEMS(s->takes_loss, bool);
    if (s->loss_changes > SLOW_TOKENS / (count + 1))
        trp_notice_once("--show-loss is slow here: the tokenizer can decode %zu tokens only as a "
                        "whole, and must do so again for each of %zu changes of loss",
                        count, s->loss_changes);
    if (count && decode(s, 0, count, &s->text, err) < 0)
        return -1;
    trp_span text = trp_span_of(&s->text);
    for (size_t n = 1, start = s->overlap; n <= count; n++) {
        if (n < count && takes_loss[n] == takes_loss[n - 1])
            continue;
        if (n < count && decode(s, 0, n, &s->other_text, err) < 0)
            return -1;
        size_t stop = n < count ? shared_size(text, trp_span_of(&s->other_text)) : text.size;
        if (stop > start && s->consume(s->context, (trp_span){text.at + start, stop - start},
                                       takes_loss[n - 1], err) < 0)
            return -1;
        start = TRP_MAX(start, stop);
    }
    s->ids.size = s->takes_loss.size = s->overlap = 0;
    s->loss_changes = 0;
    return 0;
}

static void push(trp_decode_stream *s, int32_t id, bool takes_loss)
{
    if (s->takes_loss.size)
        s->loss_changes += TRP_ITEMS(s->takes_loss, bool)[s->takes_loss.size - 1] != takes_loss;
    trp_buf_add(&s->ids, &id, sizeof id);
    trp_buf_add(&s->takes_loss, &takes_loss, sizeof takes_loss);
}

int trp_decode_stream_add(trp_decode_stream *s, int32_t id, bool takes_loss, trp_error *err)
{
    push(s, id, takes_loss);
    size_t count = TRP_LENGTH(s->ids, int32_t);
    if ((count < PIECE_TOKENS && !s->loss_changes) ||
        !s->tokenizer->may_divide_at(s->tokenizer, id))
        return 0;
    if (decode(s, count - 1, count, &s->other_text, err) < 0)
        return -1;
    trp_span own = trp_span_of(&s->other_text);
    if (!own.size || trp_utf8_check(own) < own.size ||
        trp_span_find(own.at, trp_span_end(own), TRP_SPAN("\ufffd")))
        return 0;
    if (pass_on_piece(s, err) < 0)
        return -1;
    push(s, id, takes_loss);
    s->overlap = own.size;
    return 0;
}

int trp_decode_stream_finish(trp_decode_stream *s, trp_error *err)
{
    return pass_on_piece(s, err);
}

void trp_decode_stream_free(trp_decode_stream *s)
{
    trp_buf *buffers[] = {&s->ids, &s->takes_loss, &s->text, &s->other_text};
    for (size_t i = 0; i < TRP_COUNT(buffers); i++)
        trp_buf_free(buffers[i]);
}
