#include "tokenizer/bpe.h"

#include "base/pool.h"
#include "tokenizer/merge_list.h"
#include "tokenizer/unicode.h"

typedef struct {
    trp_tokenizer_model *model;
    const trp_json_value *component;
    trp_merge_list merges;
} reader;

static void read_vocab_or_merges(void *context, size_t task, int thread_id)
{
    (void)thread_id;
    reader *r = context;
    if (task == 0)
        trp_tokenizer_model_read_vocab(r->model, r->component);
    else
        trp_merge_list_parse(&r->merges);
}

void trp_bpe_read(trp_tokenizer_model *m, const trp_json_value *component)
{
    const trp_json_value *merges = trp_json_get(component, "merges"),
                         *dropout = trp_json_get(component, "dropout");
    bool has_merges = merges && merges->kind == TRP_JSON_ARRAY;
    trp_span prefix = trp_json_get_string(component, "continuing_subword_prefix", "");
    reader r = {m, component, {.list = merges, .prefix_size = prefix.size}};
    trp_pool_run(has_merges ? 2 : 1, read_vocab_or_merges, &r);
    if (dropout && trp_json_as_int(dropout) != 0)
        trp_json_reject(component, "dropout is not supported, as it makes the ids random");
    m->suffix = trp_json_get_string(component, "end_of_word_suffix", "");
    m->drops_unknown = !trp_json_get(component, "unk_token");
    m->fuse_unk = trp_json_get_bool(component, "fuse_unk", false);
    m->ignore_merges = trp_json_get_bool(component, "ignore_merges", false);
    if (has_merges)
        m->merges = trp_merge_list_resolve(&r.merges, &m->vocabulary);
    else
        trp_json_reject(component, "\"merges\" must be a list");
}

void trp_bpe_find_joins(const trp_tokenizer_model *m, trp_span mark, bool *joins)
{
    for (size_t id = 0; id < trp_vocabulary_size(&m->vocabulary); id++) {
        trp_span token = trp_id_to_token(&m->vocabulary, (int64_t)id);
        for (size_t i = 1; i < token.size; i++)
            if (trp_span_starts((trp_span){token.at + i, token.size - i}, mark))
                joins[(uint8_t)token.at[i - 1]] = true;
    }
}

/* A merge makes a token of the vocabulary, so it cannot cross a place that no token spans. */
bool trp_bpe_is_separable(const trp_tokenizer_model *m, trp_span mark, bool *joins)
{
    if (m->kind != TRP_BPE || m->ignore_merges || m->prefix.size || m->suffix.size ||
        trp_token_to_id(&m->vocabulary, mark) == TRP_UNSET)
        return false;
    trp_bpe_find_joins(m, mark, joins);
    /* A character that the vocabulary lacks leaves another token before the mark: <0x..>, the
     * unknown one, or the one before it. */
    trp_span unknown = trp_id_to_token(&m->vocabulary, m->unk_id);
    if (!unknown.size || joins[(uint8_t)unknown.at[unknown.size - 1]] || joins['>'])
        for (size_t byte = 0; byte < 256; byte++)
            joins[byte] |= byte >= 0x80 || m->char_ids[byte] == TRP_UNSET;
    return true;
}

/* Appends an id for each character. As in the library, a pending unknown token comes after any
 * fallback bytes. */
static void add_chars(const trp_tokenizer_model *m, trp_span word, trp_tokenize_scratch *scratch,
                      trp_buf *ids)
{
    bool bare = !m->prefix.size && !m->suffix.size, unk_pending = false;
    for (const char *p = word.at, *end = trp_span_end(word), *from; (from = p) < end;) {
        uint32_t code = trp_char_next(&p, end);
        trp_span piece =
            bare ? trp_span_between(from, p) : trp_with_affixes(m, word, from, p, &scratch->piece);
        int32_t id = bare && code < TRP_DIRECT_CHARS ? m->char_ids[code]
                                                     : trp_token_to_id(&m->vocabulary, piece);
        if (id == TRP_UNSET && trp_add_byte_fallback(m, piece, ids))
            continue;
        if (unk_pending && (id != TRP_UNSET || !m->fuse_unk))
            trp_add_unk_token(m, scratch, ids);
        unk_pending = id == TRP_UNSET && !m->drops_unknown;
        if (id != TRP_UNSET)
            trp_ids_add(ids, id);
        else
            scratch->dropped += m->drops_unknown;
    }
    if (unk_pending)
        trp_add_unk_token(m, scratch, ids);
}

void trp_bpe_split(const trp_tokenizer_model *m, trp_span word, trp_tokenize_scratch *scratch,
                   trp_buf *ids)
{
    int32_t whole = m->ignore_merges ? trp_token_to_id(&m->vocabulary, word) : TRP_UNSET;
    if (whole != TRP_UNSET)
        trp_ids_add(ids, whole);
    else
        add_chars(m, word, scratch, ids);
}

void trp_bpe_tokenize(const trp_tokenizer_model *m, trp_span word, trp_tokenize_scratch *scratch,
                      trp_buf *ids)
{
    size_t first = TRP_LENGTH(*ids, int32_t);
    trp_bpe_split(m, word, scratch, ids);
    size_t n = TRP_LENGTH(*ids, int32_t) - first;
    if (n > INT32_MAX)
        scratch->error = "a word is over the limit of 2147483647 characters";
    else if (n > 1)
        n = trp_merges_apply(&m->merges, TRP_ITEMS(*ids, int32_t) + first, n, 1, &scratch->merges);
    ids->size = (first + n) * sizeof(int32_t);
}
