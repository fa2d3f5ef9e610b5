#include "run/decode_loss.h"

#include "base/print.h"
#include "base/utf8.h"
#include "batch/labels.h"
#include "record/documents.h"

const bool *trp_loss_of_documents(const trp_record *docs, trp_arena *arena)
{
    size_t count = trp_tensor_count(&docs->tensors[0]);
    bool *loss = memset(trp_arena_alloc(arena, count, sizeof *loss), true, count);
    for (int field = TRP_LABELS; field <= TRP_ASSISTANT_MASKS; field++) {
        const trp_tensor *tensor = trp_record_find(docs, trp_field_names[field]);
        const int64_t *values = tensor ? trp_tensor_as(tensor, TRP_I64, arena) : NULL;
        for (size_t i = 0; values && i < count; i++)
            loss[i] &= values[i] != (field == TRP_LABELS ? TRP_NO_LOSS : 0);
    }
    return loss;
}

const bool *trp_loss_of_batch(const trp_record *batch, trp_arena *arena)
{
    const trp_tensor *labels = trp_batch_labels(batch);
    size_t count = trp_tensor_count(trp_batch_tokens(batch));
    if (!labels || trp_tensor_count(labels) != count)
        return NULL;
    /* A shifted label belongs to the next token of its row. */
    size_t shift = trp_same(labels->name, "shift_labels");
    size_t width = (size_t)trp_batch_tokens(batch)->shape[1];
    const int64_t *values = trp_tensor_as(labels, TRP_I64, arena);
    bool *loss = trp_arena_alloc(arena, count, sizeof *loss);
    for (size_t i = 0; i < count; i++)
        loss[i] = i % width >= shift && values[i - shift] != TRP_NO_LOSS;
    return loss;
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

static void add_span(trp_buf *spans, trp_span text, bool takes_loss)
{
    size_t count = TRP_LENGTH(*spans, trp_loss_span);
    trp_loss_span *last = count ? &TRP_ITEMS(*spans, trp_loss_span)[count - 1] : NULL;
    if (last && last->takes_loss == takes_loss)
        last->text.size += text.size;
    else if (text.size)
        trp_buf_add(spans, &(trp_loss_span){text, takes_loss}, sizeof *last);
}

/* How a token is written depends on those before it, so each prefix is decoded whole. */
int trp_loss_spans(trp_buf *spans, trp_span text, const trp_tokenizer *tokenizer,
                   const int32_t *ids, const bool *takes_loss, size_t count, trp_error *err)
{
    trp_buf prefix = {0};
    int rc = 0;
    spans->size = 0;
    for (size_t n = 1, start = 0; rc >= 0 && n <= count; n++) {
        if (n < count && takes_loss[n] == takes_loss[n - 1])
            continue;
        prefix.size = 0;
        rc = tokenizer->decode(tokenizer, ids, n, 0, &prefix, err);
        size_t stop = shared_size(text, trp_span_of(&prefix));
        stop = TRP_MAX(stop, start);
        add_span(spans, (trp_span){text.at + start, stop - start}, takes_loss[n - 1]);
        start = stop;
    }
    trp_buf_free(&prefix);
    return rc;
}

void trp_loss_spans_print(trp_buf *out, const trp_buf *spans)
{
    trp_buf_puts(out, "[");
    for (size_t i = 0; i < TRP_LENGTH(*spans, trp_loss_span); i++) {
        const trp_loss_span *span = &TRP_ITEMS(*spans, trp_loss_span)[i];
        trp_buf_puts(out, i ? ",[" : "[");
        trp_print_string(out, span->text.at, span->text.size);
        trp_buf_puts(out, span->takes_loss ? ",true]" : ",false]");
    }
    trp_buf_puts(out, "]");
}

void trp_show_text(trp_buf *out, trp_span text)
{
    for (const char *p = text.at, *end = trp_span_end(text); p < end;) {
        uint32_t code;
        int n = trp_utf8_get(p, end, &code);
        if (!n)
            trp_buf_puts(out, "\xef\xbf\xbd");
        else if (code == '\n') /* shown, since it may or may not take loss */
            trp_buf_puts(out, "\\n\n");
        else if ((code < ' ' && code != '\t') || (code >= 0x7f && code < 0xa0))
            trp_buf_printf(out, "\\x%02x", code);
        else
            trp_buf_add(out, p, (size_t)n);
        p += TRP_MAX(n, 1);
    }
}

void trp_loss_spans_show(trp_buf *out, const trp_buf *spans, bool colour)
{
    const char *opening = colour ? "\x1b[4;32m" : "[[", *closing = colour ? "\x1b[0m" : "]]";
    for (size_t i = 0; i < TRP_LENGTH(*spans, trp_loss_span); i++) {
        const trp_loss_span *span = &TRP_ITEMS(*spans, trp_loss_span)[i];
        trp_buf_puts(out, span->takes_loss ? opening : "");
        trp_show_text(out, span->text);
        trp_buf_puts(out, span->takes_loss ? closing : "");
    }
}
