#include "tokenizer/tokenizer.h"

#include "base/dtype.h"
#include "base/notice.h"

static void add_ids(trp_buf *ids, trp_ints more)
{
    trp_convert(trp_buf_push(ids, more.count * sizeof(int32_t)), TRP_I32, more.at, TRP_I64,
                more.count);
}

/* In blocks, so that the compiler's vectors can count in 32 bits. */
static int64_t count_id(const trp_buf *ids, size_t first, int32_t id)
{
    int64_t count = 0;
    for (size_t i = first, n = TRP_LENGTH(*ids, int32_t); id != TRP_UNSET && i < n;) {
        int32_t in_block = 0;
#pragma GCC unroll 4
        for (size_t stop = TRP_MIN(n, i + INT32_MAX); i < stop; i++)
            in_block += TRP_ITEMS(*ids, int32_t)[i] == id;
        count += in_block;
    }
    return count;
}

/* transformers 4 obeys add_bos_token and add_eos_token for some classes; version 5 follows the
 * template. token_name is bos or eos, and side is the template's ids on that side of the text. */
static void warn_of_setting(const char *token_name, trp_setting setting, trp_ints side, int64_t id)
{
    if (setting == TRP_ON && !side.count)
        trp_notice("tokenizer_config.json sets add_%s_token, which is ignored, as in transformers "
                   "5; give --%s to add that token",
                   token_name, token_name);
    else if (setting == TRP_OFF && side.count == 1 && side.at[0] == id)
        trp_notice("tokenizer_config.json turns add_%s_token off, which is ignored, as in "
                   "transformers 5; give --no-special to leave that token out",
                   token_name);
}

void trp_tokenizer_warn_of_settings(const trp_tokenizer *t, trp_specials specials)
{
    if (!specials.no_template && !specials.bos)
        warn_of_setting("bos", t->add_bos_token, t->before, t->bos_id);
    if (!specials.no_template && !specials.eos)
        warn_of_setting("eos", t->add_eos_token, t->after, t->eos_id);
}

/* Warns if a text's own ids, those from first on, begin or end as the template does. */
static void warn_of_doubles(const trp_tokenizer *t, const trp_buf *ids, size_t first)
{
    const int32_t *id = TRP_ITEMS(*ids, int32_t);
    size_t stop = TRP_LENGTH(*ids, int32_t);
    if (first == stop)
        return;
    /* Geneformer's template adds the token that also stands for unknown words. */
    bool opening = t->before.count && id[first] == t->before.at[0] && id[first] != t->unk_id;
    bool closing = t->after.count && id[stop - 1] == t->after.at[t->after.count - 1] &&
                   id[stop - 1] != t->unk_id;
    if (opening || closing)
        trp_notice_once("a text %s token, and the tokenizer adds another; give --no-special if the "
                        "texts have their special tokens already",
                        opening ? "begins with the opening" : "ends with the closing");
}

/* Appends the ids of the whole text and returns true, or appends nothing. */
static bool encode_by_alphabet(const trp_char_table *alphabet, const char *text, size_t size,
                               trp_buf *ids)
{
    size_t before = ids->size;
    if (alphabet && size && trp_char_table_encode(alphabet, text, text + size, ids) == text + size)
        return true;
    ids->size = before;
    return false;
}

int trp_tokenize(const trp_tokenizer *tokenizer, trp_specials specials, const char *text,
                 size_t size, int thread_id, trp_buf *ids, trp_token_losses *losses, trp_error *err)
{
    trp_ints none = {0};
    size_t start = TRP_LENGTH(*ids, int32_t);
    add_ids(ids, specials.no_template ? none : tokenizer->before);
    size_t body = TRP_LENGTH(*ids, int32_t);
    if (!encode_by_alphabet(tokenizer->alphabet, text, size, ids)) {
        bool split_special = specials.split || tokenizer->split_special;
        int64_t dropped =
            tokenizer->encode(tokenizer, text, size, split_special, thread_id, ids, err);
        if (dropped < 0)
            return -1;
        losses->dropped += dropped;
        losses->unknown += count_id(ids, body, (int32_t)tokenizer->unk_id);
    }
    if (!specials.no_template)
        warn_of_doubles(tokenizer, ids, body);
    add_ids(ids, specials.no_template ? none : tokenizer->after);
    trp_add_bos_and_eos(tokenizer, specials, ids, start);
    return 0;
}

void trp_add_bos_and_eos(const trp_tokenizer *tokenizer, trp_specials specials, trp_buf *ids,
                         size_t start)
{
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
}
