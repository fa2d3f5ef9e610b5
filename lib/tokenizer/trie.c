#include "tokenizer/trie.h"

#include "base/huge_pages.h"

static void grow(trp_trie *trie)
{
    trp_trie_edge *old = trie->edges;
    size_t old_slots = trie->slot_count;
    trie->slot_count = TRP_MAX(4 * old_slots, 1024);
    trie->edges = trp_huge_alloc(trie->slot_count * sizeof *old);
    for (size_t i = 0; i < old_slots; i++)
        if (old[i].child)
            *trp_trie_find(trie, old[i].parent, old[i].code) = old[i];
    trp_huge_free(old);
}

void trp_trie_add(trp_trie *trie, trp_span token, int32_t id)
{
    uint32_t node = 0;
    if (token.size)
        trie->first_bytes[(uint8_t)*token.at] = true;
    for (const char *p = token.at, *end = trp_span_end(token); p < end;) {
        if (2 * trie->count >= trie->slot_count)
            grow(trie);
        uint32_t code = trp_char_next(&p, end);
        trp_trie_edge *e = trp_trie_find(trie, node, code);
        if (!e->child)
            *e = (trp_trie_edge){node, code, (uint32_t)++trie->count, TRP_UNSET};
        if (p == end)
            e->id = id;
        node = e->child;
    }
}

void trp_trie_free(trp_trie *trie)
{
    trp_huge_free(trie->edges);
}
