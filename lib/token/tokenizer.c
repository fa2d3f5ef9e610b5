#include "token/tokenizer.h"

#include "base/dtype.h"

static void add_ids(trp_buf *ids, trp_ints more)
{
    trp_convert(trp_buf_push(ids, more.count * sizeof(int32_t)), TRP_I32, more.at, TRP_I64,
                more.count);
}

int64_t trp_tokenize(const trp_tokenizer *tokenizer, trp_specials specials, const char *text,
                     size_t size, int seat, trp_buf *ids, trp_error *err)
{
    trp_ints none = {0};
    size_t start = TRP_LENGTH(*ids, int32_t);
    add_ids(ids, specials.no_template ? none : tokenizer->before);
    int64_t dropped = tokenizer->encode(tokenizer, text, size, seat, ids, err);
    if (dropped < 0)
        return -1;
    add_ids(ids, specials.no_template ? none : tokenizer->after);

    size_t n = TRP_LENGTH(*ids, int32_t) - start;
    int32_t *first = TRP_ITEMS(*ids, int32_t) + start;
    bool opened = n && first[0] == tokenizer->bos_id,
         closed = n && first[n - 1] == tokenizer->eos_id;
    if (specials.bos && !opened) {
        first = (int32_t *)trp_buf_push(ids, sizeof *first) - n;
        memmove(first + 1, first, n * sizeof *first);
        *first = (int32_t)tokenizer->bos_id;
    }
    if (specials.eos && !closed)
        add_ids(ids, (trp_ints){&tokenizer->eos_id, 1});
    return dropped;
}
