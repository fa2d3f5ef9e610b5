/* The documents of one source of a blend: its files end to end, less those that are held out.
 *
 * A doc_id counts all documents of the files. An item is a group, or a document that is in none. A
 * place counts only the items that are not held out. */
#pragma once

#include "corpus/indexed.h"

/* Items that are held out. They lie in few runs, so that the tokens before any place are known
 * without a pass over the index. */
typedef struct {
    int64_t item, count;
    int64_t place;       /* of the item after them */
    int64_t held_tokens; /* of this run and the earlier ones */
} trp_held_out_run;

typedef struct {
    const char *name;      /* NULL outside a blend */
    const char *name_json; /* the value of the field source */
    const trp_indexed_file *files;
    size_t file_count;
    int64_t *first_doc_id, *first_token; /* of each file, and then the totals */
    uint8_t *roles;          /* by doc_id, a trp_group_role; NULL if there are no groups */
    int64_t *doc_id_of_item; /* and then the count of documents; NULL likewise */
    trp_held_out_run *runs;
    size_t run_count;
    int64_t items, tokens; /* that are not held out */
} trp_corpus;

/* Sets up a corpus whose files are set and open, and holds out this share of its documents. */
TRP_CHECKED int trp_corpus_init(trp_corpus *corpus, double held_out, trp_indexed_cache *cache,
                                trp_arena *arena, trp_error *err);

/* How many documents to list in one call, when going through all of them. */
enum { TRP_LISTED_AT_ONCE = 4096 };

/* Lists count documents from this doc_id on. */
TRP_CHECKED int trp_corpus_list_documents(const trp_corpus *corpus, trp_indexed_cache *cache,
                                          int64_t doc_id, int64_t count, trp_doc_ref *refs,
                                          trp_error *err);
/* Lists count items from this one on, whether held out or not. */
TRP_CHECKED int trp_corpus_list_items(const trp_corpus *corpus, trp_indexed_cache *cache,
                                      int64_t item, int64_t count, trp_doc_ref *refs,
                                      trp_error *err);
/* Lists those of count places, from this one on. */
TRP_CHECKED int trp_corpus_list(const trp_corpus *corpus, trp_indexed_cache *cache, int64_t place,
                                int64_t count, trp_doc_ref *refs, trp_error *err);

/* The tokens of the places before this one, which may be the end. */
TRP_CHECKED int trp_corpus_tokens_before(const trp_corpus *corpus, trp_indexed_cache *cache,
                                         int64_t place, int64_t *tokens, trp_error *err);

/* Like trp_indexed_read. With its fields, a document of a blend gets the field source. */
TRP_CHECKED int trp_corpus_read(const trp_corpus *corpus, trp_indexed_cache *cache, int64_t doc_id,
                                trp_doc_part part, trp_record *document, trp_arena *arena,
                                trp_error *err);

/* Puts the document's file and its place there before err's message. Returns -1. */
int trp_corpus_add_location(const trp_corpus *corpus, int64_t doc_id, trp_error *err);

/* Fails, for totals of tokens that disagree with the documents. */
int trp_corpus_damaged(const trp_corpus *corpus, trp_error *err);

/* floor(a * b / c), for numbers that are not negative. */
static inline int64_t trp_scale(int64_t a, int64_t b, int64_t c)
{
    return (int64_t)((__int128_t)a * b / c);
}
