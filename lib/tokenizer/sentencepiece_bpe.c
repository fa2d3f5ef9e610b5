#include "tokenizer/sentencepiece_bpe.h"

#include "tokenizer/unicode.h"

/* A symbol is a piece's id, or this plus the code point of a character that is no piece. Such a
 * character can still merge. */
enum { FIRST_CHAR_SYMBOL = TRP_MAX_TOKEN_ID + 1 };
/* The sentencepiece library splits unused pieces to this depth at most. */
enum { MAX_SPLIT_DEPTH = 100 };

static bool can_merge(const trp_tokenizer_model *m, int32_t id)
{
    return id != TRP_UNSET &&
           (m->pieces[id].type == TRP_PIECE_NORMAL || m->pieces[id].type == TRP_PIECE_UNUSED);
}

/* The symbol of a text that is not empty; TRP_UNSET if it is neither a piece nor one character. */
static int32_t symbol_of(const trp_tokenizer_model *m, trp_span text)
{
    const char *p = text.at, *end = trp_span_end(text);
    uint32_t code = trp_char_next(&p, end);
    int32_t id = p == end && code < TRP_DIRECT_CHARS ? m->char_ids[code]
                                                     : trp_token_to_id(&m->vocabulary, text);
    return can_merge(m, id) ? id : p == end ? FIRST_CHAR_SYMBOL + (int32_t)code : TRP_UNSET;
}

/* The merge rank of a finite score: lower for a higher score, and never 0. As in the library, 0.0
 * is higher than -0.0. */
static uint32_t rank_of(float score)
{
    uint32_t bits;
    memcpy(&bits, &score, sizeof bits);
    return bits > INT32_MAX ? bits : INT32_MAX - bits;
}

void trp_sentencepiece_bpe_index(trp_tokenizer_model *m)
{
    trp_buf rules = {0};
    for (int32_t id = 0; (size_t)id < trp_vocabulary_size(&m->vocabulary); id++) {
        const char *start = m->pieces[id].piece.at, *end = trp_span_end(m->pieces[id].piece);
        for (const char *p = start; can_merge(m, id) && (trp_char_next(&p, end), p < end);) {
            trp_merge_rule rule = {.left = symbol_of(m, trp_span_between(start, p)),
                                   .merged = id,
                                   .rank = rank_of(m->pieces[id].score)};
            if (rule.left != TRP_UNSET &&
                (rule.right = symbol_of(m, trp_span_between(p, end))) != TRP_UNSET)
                trp_buf_add(&rules, &rule, sizeof rule);
        }
    }
    m->merges = trp_merges_new(TRP_ITEMS(rules, trp_merge_rule), TRP_LENGTH(rules, trp_merge_rule));
    trp_buf_free(&rules);
}

/* Appends the symbols of a text to scratch->symbols, merged until min_count are left or no merge
 * applies. A user-defined piece is one symbol, which no merge takes. */
static void add_merged_symbols(const trp_tokenizer_model *m, trp_span text, size_t min_count,
                               trp_tokenize_scratch *scratch)
{
    trp_buf *symbols = &scratch->symbols;
    size_t first = TRP_LENGTH(*symbols, int32_t);
    for (const char *p = text.at, *end = trp_span_end(text), *from; (from = p) < end;) {
        int32_t symbol = trp_trie_longest_match(&m->user_defined, &p, end);
        if (symbol == TRP_UNSET) {
            trp_char_next(&p, end);
            symbol = symbol_of(m, trp_span_between(from, p));
        }
        trp_ids_add(symbols, symbol);
    }
    size_t n = trp_merges_apply(&m->merges, TRP_ITEMS(*symbols, int32_t) + first,
                                TRP_LENGTH(*symbols, int32_t) - first, min_count, &scratch->merges);
    symbols->size = (first + n) * sizeof(int32_t);
}

/* Where the ids of one word go. */
typedef struct {
    const trp_tokenizer_model *model;
    trp_tokenize_scratch *scratch;
    trp_buf *ids;
    size_t start; /* ids->size before the word */
} output;

/* Without byte fallback, a run of unknown characters is one token. */
static void add_unknown_char(const output *out, trp_span text)
{
    const trp_tokenizer_model *m = out->model;
    if (trp_add_byte_fallback(m, text, out->ids))
        return;
    if (out->ids->size == out->start ||
        TRP_ITEMS(*out->ids, int32_t)[TRP_LENGTH(*out->ids, int32_t) - 1] != m->unk_id)
        trp_add_unk_token(m, out->scratch, out->ids);
}

/* Appends the ids of a text. An unused piece is split into the two symbols that made it. */
static void add_ids(const output *out, trp_span text, int depth)
{
    const trp_tokenizer_model *m = out->model;
    trp_buf *symbols = &out->scratch->symbols;
    size_t first = TRP_LENGTH(*symbols, int32_t);
    add_merged_symbols(m, text, depth ? 2 : 1, out->scratch);
    for (size_t i = first, stop = TRP_LENGTH(*symbols, int32_t); i < stop; i++) {
        int32_t symbol = TRP_ITEMS(*symbols, int32_t)[i];
        char bytes[4];
        if (symbol >= FIRST_CHAR_SYMBOL) {
            size_t size = trp_utf8_put(bytes, (uint32_t)(symbol - FIRST_CHAR_SYMBOL));
            add_unknown_char(out, (trp_span){bytes, size});
            continue;
        }
        trp_span piece = m->pieces[symbol].piece;
        if (m->pieces[symbol].type != TRP_PIECE_UNUSED || depth > MAX_SPLIT_DEPTH)
            trp_ids_add(out->ids, symbol);
        else if (trp_char_before(trp_span_end(piece)) == piece.at)
            add_unknown_char(out, piece);
        else
            add_ids(out, piece, depth + 1);
    }
    symbols->size = first * sizeof(int32_t);
}

void trp_sentencepiece_bpe_tokenize(const trp_tokenizer_model *m, trp_span word,
                                    trp_tokenize_scratch *scratch, trp_buf *ids)
{
    if (word.size > INT32_MAX)
        scratch->error = "a word is over the limit of 2147483647 bytes";
    else
        add_ids(&(output){.model = m, .scratch = scratch, .ids = ids, .start = ids->size}, word, 0);
}
