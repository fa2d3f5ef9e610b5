#include "tokenizer/added_vocabulary.h"

#include <stdlib.h>

#include "base/bytes16.h"
#include "tokenizer/unicode.h"

static void add_start(trp_added_vocabulary *added, uint8_t first, uint8_t second)
{
    if (added->starts[first][second])
        return;
    added->starts[first][second] = true;
    for (size_t i = added->start_count++; i < TRP_FEW_STARTS; i++)
        memcpy(added->first_starts[i], (uint8_t[]){first, second}, 2);
}

void trp_added_vocabulary_add(trp_added_vocabulary *added, trp_added_token token, trp_arena *arena)
{
    added->tokens = trp_arena_extend(arena, added->tokens, added->count, sizeof token);
    added->tokens[added->count++] = token;
    const uint8_t *bytes = (const uint8_t *)token.text.at;
    if (token.text.size > 1)
        add_start(added, bytes[0], bytes[1]);
    else
        for (unsigned second = 0; second < 256; second++)
            add_start(added, bytes[0], (uint8_t)second);
}

/* Of tokens that are normalized alike, longest_at finds the last: that with the lowest id. */
static int by_text(const void *first, const void *second)
{
    const trp_added_token *a = first, *b = second;
    int order = memcmp(a->text.at, b->text.at, TRP_MIN(a->text.size, b->text.size));
    order = order ? order : TRP_ORDER(a->text.size, b->text.size);
    return order ? order : TRP_ORDER(b->id, a->id);
}

void trp_added_vocabulary_index(trp_added_vocabulary *added, trp_arena *arena)
{
    if (added->count)
        qsort(added->tokens, added->count, sizeof *added->tokens, by_text);
    for (size_t i = 0; i < added->count; i++) {
        const trp_added_token *token = &added->tokens[i];
        uint8_t byte = (uint8_t)*token->text.at;
        if (token->text.size > 1 || byte >= 0x80 || token->special || token->single_word ||
            token->rstrip || (i + 1 < added->count && (uint8_t)*token[1].text.at == byte))
            continue;
        if (!added->single_chars)
            added->single_chars = trp_char_table_new(arena);
        trp_char_table_set(added->single_chars, byte, token->id);
    }
}

/* The first token from low on whose byte at depth is at least the given byte. */
static const trp_added_token *lower_bound(const trp_added_token *low, const trp_added_token *high,
                                          size_t depth, int byte)
{
    while (low < high) {
        const trp_added_token *middle = low + (high - low) / 2;
        if ((uint8_t)middle->text.at[depth] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The sorted tokens are a trie: each byte narrows them down, and one that ends there is first. */
static const trp_added_token *longest_at(const trp_added_vocabulary *added, const char *p,
                                         const char *end)
{
    const trp_added_token *low = added->tokens, *high = low + added->count, *found = NULL;
    for (size_t depth = 0; low < high && p + depth < end; depth++) {
        low = lower_bound(low, high, depth, (uint8_t)p[depth]);
        high = lower_bound(low, high, depth, (uint8_t)p[depth] + 1);
        while (low < high && low->text.size == depth + 1)
            found = low++;
    }
    return found;
}

/* The next place where a token may begin, or end. */
static const char *candidate(const trp_added_vocabulary *added, const char *p, const char *end)
{
    char first = *added->tokens[0].text.at;
    /* Most sets begin with one bracket, which is rare in text. */
    if ((first == '<' || first == '[') && first == *added->tokens[added->count - 1].text.at) {
        p = memchr(p, first, (size_t)(end - p));
        return p ? p : end;
    }
    /* Other sets begin with only a few pairs of bytes, as GPT-NeoX's runs of spaces do. */
    for (; added->start_count <= TRP_FEW_STARTS && end - p > 16; p += 16) {
        trp_bytes16 firsts = trp_bytes16_load(p), seconds = trp_bytes16_load(p + 1);
        trp_mask16 found = {0};
        for (size_t i = 0; i < TRP_FEW_STARTS; i++)
            found |= (firsts == added->first_starts[i][0]) & (seconds == added->first_starts[i][1]);
        uint64_t hits = trp_bytes16_hits(found);
        if (hits)
            return p + trp_bytes16_first(hits);
    }
    while (end - p > 1 && !added->starts[(uint8_t)p[0]][(uint8_t)p[1]])
        p++;
    return p;
}

static bool touches_word(trp_span text, const char *from, const char *to)
{
    const char *end = trp_span_end(text);
    return (from > text.at && trp_char_is(trp_char_before(from), end, TRP_WORD)) ||
           (to < end && trp_char_is(to, end, TRP_WORD));
}

int32_t trp_added_split_next(trp_added_split *w, trp_span *before)
{
    const char *start = w->text.at, *end = trp_span_end(w->text), *returned = start + w->returned;
    const char *p = start + w->searched;
    while (w->added->count && (p = candidate(w->added, p, end)) < end) {
        const trp_added_token *token = longest_at(w->added, p, end);
        const char *from = p;
        p += token ? token->text.size : 1;
        if (!token || (token->special && w->split_special) ||
            (token->single_word && touches_word(w->text, from, p)))
            continue;
        /* Within white space that the last token swallowed, lstrip leaves this one no text. */
        if (token->lstrip && p <= returned)
            continue;
        *before =
            trp_trim(trp_span_between(returned, TRP_MAX(from, returned)), false, token->lstrip);
        /* The search goes on inside swallowed white space, as the library's does. */
        w->searched = (size_t)(p - start);
        const char *rest = token->rstrip ? TRP_MAX(p, returned) : p;
        w->returned =
            (size_t)(trp_trim(trp_span_between(rest, end), token->rstrip, false).at - start);
        return token->id;
    }
    *before = trp_span_between(returned, end);
    return TRP_UNSET;
}

bool trp_added_split_take_chars(trp_added_split *w, trp_buf *ids)
{
    if (w->returned != w->searched)
        return false;
    const char *from = w->text.at + w->returned;
    const char *to =
        trp_char_table_encode(w->added->single_chars, from, trp_span_end(w->text), ids);
    w->returned = w->searched = (size_t)(to - w->text.at);
    return to > from;
}
