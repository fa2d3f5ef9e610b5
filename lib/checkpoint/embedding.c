#include "checkpoint/embedding.h"

#include <strings.h>

/* Whether name is [PREFIX.]MODULE.weight for one of the modules. */
static bool is_weight_of(const char *name, const char *const *modules)
{
    if (!trp_ends_with(name, ".weight"))
        return false;
    size_t end = strlen(name) - strlen(".weight");
    for (; *modules; modules++) {
        size_t n = strlen(*modules);
        if (end >= n && !memcmp(name + end - n, *modules, n) &&
            (end == n || name[end - n - 1] == '.'))
            return true;
    }
    return false;
}

static bool is_known(const char *name)
{
    static const char *const modules[] = {
        "embed_tokens",
        "wte",
        "word_embeddings",
        "embed_in",
        "tok_embeddings",
        "token_embd",
        "shared",
        "tok_emb",
        "token_embedding",
        "word_embedding",
        "embeddings",
        "tokens_embed",
        NULL,
    };
    return is_weight_of(name, modules);
}

/* A table of positions or segments can be the only such name when a tied head holds the tokens. */
static bool says_embed(const char *name)
{
    return strstr(name, "embed") && !strstr(name, "position") && !strstr(name, "pos_") &&
           !strstr(name, "token_type") && !strstr(name, "lora_");
}

static bool is_head(const char *name)
{
    static const char *const modules[] = {"lm_head",         "output_layer",        "output",
                                          "lm_head.decoder", "predictions.decoder", NULL};
    return is_weight_of(name, modules);
}

static bool is_any(const char *name)
{
    return name != NULL;
}

/* An optimizer's state and a running average have the shapes of the weights, and their names with
 * one more word. */
static bool is_copy(const char *name)
{
    static const char *const words[] = {"optimizer", "optimizers", "optim", "avg",
                                        "momentum",  "ema",        "swa"};
    for (size_t n; *name; name += n + (name[n] != 0)) {
        n = strcspn(name, "._/");
        for (size_t i = 0; i < TRP_COUNT(words); i++)
            if (strlen(words[i]) == n && !strncasecmp(name, words[i], n))
                return true;
    }
    return false;
}

/* PyTorch saves tied weights once, under each of their names. */
static bool are_tied(const trp_tensor *a, const trp_tensor *b)
{
    return a->data && a->data == b->data && a->dtype == b->dtype && trp_tensor_same_shape(a, b);
}

static size_t count_matches(const trp_record *weights, bool (*rule)(const char *),
                            const trp_tensor **last)
{
    size_t count = 0;
    for (const trp_tensor *t = weights->tensors; t < weights->tensors + weights->count; t++)
        if (t->ndim == 2 && rule(t->name) && !is_copy(t->name) && !(count && are_tied(t, *last)))
            count++, *last = t;
    return count;
}

static int list_and_fail(const trp_record *weights, bool (*rule)(const char *), trp_error *err)
{
    enum { SHOWN = 12 };
    trp_arena arena = {0};
    const char *list = "";
    size_t count = 0;
    for (const trp_tensor *t = weights->tensors; t < weights->tensors + weights->count; t++)
        if (t->ndim == 2 && rule(t->name) && count++ < SHOWN)
            list = trp_arena_printf(&arena, "%s\n  %.120s %s", list, t->name,
                                    trp_tensor_shape_text(t, &arena));
    if (count > SHOWN)
        list = trp_arena_printf(&arena, "%s\n  and %zu more", list, count - SHOWN);
    const char *cause = trp_arena_text(&arena, err->message);
    trp_error_set(err, TRP_BAD_DATA, "%s; %s%s", cause,
                  count ? "--tensor takes one of:" : "there is no 2-D tensor at all", list);
    trp_arena_free(&arena);
    return -1;
}

int trp_embedding_find(const trp_record *weights, const char *name, const trp_tensor **embedding,
                       trp_error *err)
{
    static bool (*const rules[])(const char *) = {is_known, says_embed, is_head, is_any};
    if (!weights->count)
        return trp_fail(err, "it holds no tensors");
    if (name) {
        if ((*embedding = trp_record_find(weights, name)) && (*embedding)->ndim == 2)
            return 0;
        trp_error_set(err, TRP_BAD_DATA, "no 2-D tensor is named \"%.200s\"", name);
        return list_and_fail(weights, is_any, err);
    }
    size_t rule = 0, count;
    while (!(count = count_matches(weights, rules[rule], embedding)) && rule + 1 < TRP_COUNT(rules))
        rule++;
    if (count == 1)
        return 0;
    trp_error_set(err, TRP_BAD_DATA, "cannot tell which tensor is the token embedding");
    return list_and_fail(weights, rules[rule], err);
}
