/* The "merges" of a tokenizer.json. Their text is parsed first, which needs no vocabulary and so
 * can run beside the reading of one. */
#pragma once

#include "base/json_tree.h"
#include "tokenizer/merges.h"
#include "tokenizer/vocab.h"

typedef struct {
    const trp_json_value *list; /* of "a b" or of ["a", "b"] */
    size_t prefix_size;         /* the second of a pair loses this many bytes when it is merged */

    /* Private; zeros at first. */
    trp_buf text, pairs;
    bool stopped; /* at an element that is not a pair */
} trp_merge_list;

/* Changes nothing but the struct, so any thread may call it. */
void trp_merge_list_parse(trp_merge_list *list);
/* Looks up the tokens on all threads, and frees the list's memory. A bad merge fails the JSON tree
 * that the list belongs to. */
trp_merges trp_merge_list_resolve(trp_merge_list *list, const trp_vocabulary *vocabulary);
