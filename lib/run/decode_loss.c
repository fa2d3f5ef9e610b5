#include "run/decode_loss.h"

#include "base/print.h"
#include "base/utf8.h"
#include "batch/labels.h"
#include "record/documents.h"

void trp_read_block(int64_t *values, const trp_tensor *tensor, size_t first, size_t count)
{
    const char *from = (const char *)tensor->data + first * trp_dtype_size(tensor->dtype);
    trp_convert(values, TRP_I64, from, tensor->dtype, count);
}

static void loss_of_documents(bool *loss, const trp_record *docs, size_t first, size_t count)
{
    int64_t values[TRP_DECODE_BLOCK];
    memset(loss, true, count);
    for (int field = TRP_LABELS; field <= TRP_ASSISTANT_MASKS; field++) {
        const trp_tensor *tensor = trp_record_find(docs, trp_field_names[field]);
        if (!tensor)
            continue;
        trp_read_block(values, tensor, first, count);
        for (size_t i = 0; i < count; i++)
            loss[i] &= values[i] != (field == TRP_LABELS ? TRP_NO_LOSS : 0);
    }
}

static void loss_of_batch(bool *loss, const trp_record *batch, size_t first, size_t count)
{
    int64_t values[TRP_DECODE_BLOCK];
    const trp_tensor *labels = trp_batch_labels(batch);
    /* A shifted label belongs to the next token of its row. */
    size_t shift = trp_same(labels->name, "shift_labels"), lacking = shift > first;
    size_t width = (size_t)trp_batch_tokens(batch)->shape[1];
    trp_read_block(values + lacking, labels, first + lacking - shift, count - lacking);
    for (size_t i = 0; i < count; i++)
        loss[i] = (first + i) % width >= shift && values[i] != TRP_NO_LOSS;
}

void trp_loss_of_block(bool *loss, const trp_record *record, size_t first, size_t count)
{
    (trp_record_holds_documents(record) ? loss_of_documents : loss_of_batch)(loss, record, first,
                                                                             count);
}

bool trp_batch_shows_loss(const trp_record *batch)
{
    const trp_tensor *labels = trp_batch_labels(batch);
    return labels && trp_tensor_count(labels) == trp_tensor_count(trp_batch_tokens(batch));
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
        else if (trp_is_control(code) && code != '\t')
            trp_buf_printf(out, "\\x%02x", code);
        else
            trp_buf_add(out, p, (size_t)n);
        p += TRP_MAX(n, 1);
    }
}

/* By style, and by whether the span takes loss: its opening and its closing. */
static const char *const marks[][2][2] = {
    [TRP_LOSS_AS_JSON] = {{"[\"", "\",false]"}, {"[\"", "\",true]"}},
    [TRP_LOSS_IN_BRACKETS] = {{"", ""}, {"[[", "]]"}},
    [TRP_LOSS_IN_COLOUR] = {{"", ""}, {"\x1b[4;32m", "\x1b[0m"}},
};

void trp_span_printer_add(trp_span_printer *p, trp_span text, bool takes_loss, trp_buf *out)
{
    bool json = p->style == TRP_LOSS_AS_JSON;
    if (p->open && p->takes_loss != takes_loss) {
        trp_span_printer_finish(p, out);
        trp_buf_puts(out, json ? "," : "");
    }
    if (!p->open)
        trp_buf_puts(out, marks[p->style][takes_loss][0]);
    p->open = true;
    p->takes_loss = takes_loss;
    if (json)
        trp_print_escaped(out, text.at, text.size);
    else
        trp_show_text(out, text);
}

void trp_span_printer_finish(trp_span_printer *p, trp_buf *out)
{
    if (p->open)
        trp_buf_puts(out, marks[p->style][p->takes_loss][1]);
    p->open = false;
}
