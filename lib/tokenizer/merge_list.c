#include "tokenizer/merge_list.h"

#include <stdlib.h>

#include "base/pool.h"

enum { TASK_PAIRS = 2048 };

/* In the list's text, the two tokens lie one after the other. That is also their merged token,
 * unless there is a prefix to remove; the merged token then follows them. */
typedef struct {
    size_t at;
    uint32_t left_size, right_size;
} pair;

/* Appends one merge's two tokens, and sets where the second starts. */
static bool read_pair(trp_json *json, trp_buf *text, size_t *second)
{
    size_t at = text->size;
    if (trp_json_peek(json) == '[') {
        bool good =
            trp_json_element(json, 0) && trp_json_string(json, text) && trp_json_element(json, 1);
        *second = text->size;
        return good && trp_json_string(json, text) && !trp_json_element(json, 2);
    }
    char *space =
        trp_json_string(json, text) ? memchr(text->data + at, ' ', text->size - at) : NULL;
    if (!space)
        return false;
    *second = (size_t)(space - text->data);
    memmove(space, space + 1, --text->size - *second);
    return true;
}

static size_t merged_size(const trp_merge_list *list, const pair *p)
{
    return (size_t)p->left_size + p->right_size - TRP_MIN(list->prefix_size, p->right_size);
}

void trp_merge_list_parse(trp_merge_list *list)
{
    trp_json json = trp_json_over(list->list->text.at, list->list->text.size);
    trp_buf *text = &list->text;
    trp_buf_room(text, list->list->text.size);
    for (size_t i = 0, second; trp_json_element(&json, i); i++) {
        size_t at = text->size;
        if ((list->stopped = !read_pair(&json, text, &second) || text->size - at > UINT32_MAX))
            return;
        pair p = {at, (uint32_t)(second - at), (uint32_t)(text->size - second)};
        trp_buf_add(&list->pairs, &p, sizeof p);
        if (list->prefix_size) {
            size_t rest = merged_size(list, &p) - p.left_size;
            char *merged = trp_buf_push(text, p.left_size + rest);
            memcpy(merged, text->data + at, p.left_size);
            memcpy(merged + p.left_size, merged - rest, rest);
        }
    }
}

typedef struct {
    const trp_merge_list *list;
    const trp_vocabulary *vocabulary;
    trp_merge_rule *rules;
    size_t count;
} resolver;

static void resolve_pairs(void *context, size_t task, int thread_id)
{
    (void)thread_id;
    const resolver *r = context;
    for (size_t i = task * TASK_PAIRS, stop = TRP_MIN(i + TASK_PAIRS, r->count); i < stop;) {
        trp_span tokens[TRP_TOKEN_BATCH];
        int32_t ids[TRP_TOKEN_BATCH];
        size_t n = TRP_MIN(stop - i, TRP_TOKEN_BATCH / 3);
        for (size_t k = 0; k < n; k++) {
            const pair *p = &TRP_ITEMS(r->list->pairs, pair)[i + k];
            const char *left = r->list->text.data + p->at, *right = left + p->left_size;
            tokens[3 * k] = (trp_span){left, p->left_size};
            tokens[3 * k + 1] = (trp_span){right, p->right_size};
            tokens[3 * k + 2] = (trp_span){r->list->prefix_size ? right + p->right_size : left,
                                           merged_size(r->list, p)};
        }
        trp_tokens_to_ids(r->vocabulary, tokens, 3 * n, ids);
        for (const int32_t *id = ids; id < ids + 3 * n; id += 3, i++)
            r->rules[i] = (trp_merge_rule){id[0], id[1], id[2], (uint32_t)i + 1};
    }
}

trp_merges trp_merge_list_resolve(trp_merge_list *list, const trp_vocabulary *vocabulary)
{
    size_t count = TRP_LENGTH(list->pairs, pair), known = 0;
    trp_merge_rule *rules = trp_alloc(count, sizeof *rules);
    trp_pool_run((count + TASK_PAIRS - 1) / TASK_PAIRS, resolve_pairs,
                 &(resolver){list, vocabulary, rules, count});
    while (known < count && (rules[known].left | rules[known].right | rules[known].merged) >= 0)
        known++;
    if (known < count)
        trp_json_reject(list->list, "number %zu joins or makes a token that is not in vocab",
                        known + 1);
    else if (list->stopped)
        trp_json_reject(list->list, "number %zu is not a pair of tokens", count + 1);
    trp_merges merges = trp_merges_new(rules, known);
    free(rules);
    trp_buf_free(&list->text);
    trp_buf_free(&list->pairs);
    return merges;
}
