#include "tokenizer/model.h"

#include <stdio.h>

#include "tokenizer/unicode.h"

/* The usual size of a token and its id in JSON, for a first guess at the number of tokens. */
enum { USUAL_MEMBER_BYTES = 20 };

/* Reads one member. The token is appended to text, with a NUL after it. */
static bool read_token(trp_json *json, const trp_json_value *vocab, trp_buf *text, size_t *size,
                       int32_t *id)
{
    trp_number number;
    size_t at = text->size;
    /* Not trp_json_member, which refuses a NUL in a key. The syntax has been checked. */
    bool good = trp_json_string(json, text) && trp_json_eat(json, ':') &&
                trp_json_number(json, &number) && trp_number_whole(&number) &&
                number.integer >= 0 && number.integer <= TRP_MAX_TOKEN_ID;
    *size = text->size - at;
    *id = good ? (int32_t)number.integer : TRP_UNSET;
    trp_buf_add(text, "", 1);
    if (!good)
        trp_json_reject(vocab, "\"%s\" needs an id that is a number from 0 to %d", text->data + at,
                        TRP_MAX_TOKEN_ID);
    trp_json_eat(json, ',');
    return good;
}

static void read_vocab(trp_vocabulary *vocabulary, const trp_json_value *vocab)
{
    trp_json json = trp_json_over(vocab->text.at, vocab->text.size);
    size_t count;
    trp_vocabulary_reserve(vocabulary,
                           TRP_MIN(vocab->text.size / USUAL_MEMBER_BYTES, TRP_MAX_TOKEN_ID));
    trp_json_eat(&json, '{');
    trp_buf text = {0};
    do {
        trp_span tokens[TRP_TOKEN_BATCH];
        int32_t ids[TRP_TOKEN_BATCH];
        count = text.size = 0;
        while (count < TRP_TOKEN_BATCH && trp_json_peek(&json) == '"' &&
               read_token(&json, vocab, &text, &tokens[count].size, &ids[count]))
            count++;
        const char *copy = trp_arena_copy(vocab->tree->arena, text.data, text.size);
        for (size_t i = 0; i < count; copy += tokens[i++].size + 1)
            tokens[i].at = copy;
        trp_vocabulary_add_many(vocabulary, tokens, ids, count);
    } while (count == TRP_TOKEN_BATCH);
    trp_buf_free(&text);
}

void trp_tokenizer_model_index_chars(trp_tokenizer_model *m, bool byte_fallback)
{
    char text[8];
    for (unsigned byte = 0; byte < 256; byte++) {
        snprintf(text, sizeof text, "<0x%02X>", byte);
        m->byte_ids[byte] =
            byte_fallback ? trp_token_to_id(&m->vocabulary, (trp_span){text, 6}) : TRP_UNSET;
    }
    for (uint32_t code = 0; code < TRP_DIRECT_CHARS; code++)
        m->char_ids[code] =
            trp_token_to_id(&m->vocabulary, (trp_span){text, trp_utf8_put(text, code)});
}

void trp_tokenizer_model_read_vocab(trp_tokenizer_model *m, const trp_json_value *component)
{
    const trp_json_value *vocab = trp_json_get(component, "vocab");
    if (vocab && vocab->kind == TRP_JSON_OBJECT)
        read_vocab(&m->vocabulary, vocab);
    if (!m->vocabulary.count)
        trp_json_reject(component, "\"vocab\" must be an object of tokens and their ids");
    m->unk_id =
        trp_json_get(component, "unk_token")
            ? trp_token_to_id(&m->vocabulary, trp_json_get_string(component, "unk_token", NULL))
            : TRP_UNSET;
    m->prefix =
        trp_json_get_string(component, "continuing_subword_prefix", m->kind == TRP_BPE ? "" : "##");
    m->max_input_chars_per_word =
        (size_t)trp_json_get_int(component, "max_input_chars_per_word", 100);
}

void trp_tokenizer_model_free(trp_tokenizer_model *m)
{
    trp_vocabulary_free(&m->vocabulary);
    trp_merges_free(&m->merges);
    trp_trie_free(&m->trie);
    trp_trie_free(&m->user_defined);
    trp_buf_free(&m->scores);
}

size_t trp_tokenizer_model_vocab_size(const trp_tokenizer_model *m)
{
    return m->kind == TRP_UNIGRAM ? trp_vocabulary_size(&m->vocabulary) : m->vocabulary.count;
}

bool trp_tokenizer_model_is_char_level(const trp_tokenizer_model *m, bool isolated)
{
    if (m->kind != TRP_BPE)
        return isolated && m->kind != TRP_WORDPIECE;
    return !m->prefix.size && !m->suffix.size &&
           (isolated || (!m->merges.count && !m->ignore_merges));
}

void trp_add_unk_token(const trp_tokenizer_model *m, trp_tokenize_scratch *scratch, trp_buf *ids)
{
    if (m->unk_id != TRP_UNSET)
        trp_ids_add(ids, m->unk_id);
    else if (m->kind == TRP_UNIGRAM)
        scratch->error = "the text needs an unknown token, and the tokenizer has no unk_id";
    else
        scratch->error = "the text needs the tokenizer's unk_token, which is not in its vocab";
}

trp_span trp_with_affixes(const trp_tokenizer_model *m, trp_span word, const char *from,
                          const char *to, trp_buf *piece)
{
    bool prefixed = m->prefix.size && from > word.at;
    bool suffixed = m->suffix.size && to == trp_span_end(word);
    if (!prefixed && !suffixed)
        return trp_span_between(from, to);
    piece->size = 0;
    trp_buf_add(piece, m->prefix.at, prefixed ? m->prefix.size : 0);
    trp_span_add(piece, trp_span_between(from, to));
    trp_buf_add(piece, m->suffix.at, suffixed ? m->suffix.size : 0);
    return trp_span_of(piece);
}

bool trp_add_byte_fallback(const trp_tokenizer_model *m, trp_span piece, trp_buf *ids)
{
    for (size_t i = 0; i < piece.size; i++)
        if (m->byte_ids[(uint8_t)piece.at[i]] == TRP_UNSET)
            return false;
    for (size_t i = 0; i < piece.size; i++)
        trp_ids_add(ids, m->byte_ids[(uint8_t)piece.at[i]]);
    return true;
}

void trp_tokenize_scratch_free(trp_tokenize_scratch *scratch)
{
    trp_buf_free(&scratch->merges.symbols);
    trp_buf_free(&scratch->merges.queue);
    trp_buf_free(&scratch->piece);
    trp_buf_free(&scratch->symbols);
    trp_buf_free(&scratch->lattice);
}
