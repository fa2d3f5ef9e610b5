/* Gathers the added tokens from all of a folder's files, and numbers them as AutoTokenizer does. */
#include <stdlib.h>

#include "base/notice.h"
#include "tokenizer/pipeline.h"

typedef struct {
    trp_span content;
    const trp_json_value *value; /* an object here has the token's flags */
    bool special;
    int32_t stated_id; /* what a config says; only beside a tokenizer.model does it count */
} entry;

typedef struct {
    trp_pipeline *pipeline;
    const trp_tokenizer_config *config;
    trp_buf entries;
    trp_vocabulary indices; /* of each content among the entries */
    int32_t next_id;
    /* All added tokens are matched in the raw text, as in transformers' slow tokenizers: ESM's,
     * whose whole vocabulary is matched so, and those that call SentencePiece. */
    bool match_raw;
} token_list;

static entry *find(const token_list *list, trp_span content)
{
    int32_t index = trp_token_to_id(&list->indices, content);
    return index == TRP_UNSET ? NULL : &TRP_ITEMS(list->entries, entry)[index];
}

/* Returns the token's id. A token that is listed already keeps its id, and takes the new flags. */
static int32_t add_token(token_list *list, entry token)
{
    if (!token.content.size)
        return TRP_UNSET;
    entry *slot = find(list, token.content);
    int32_t id = trp_pipeline_token_to_id(list->pipeline, token.content);
    if (!slot) {
        id = id == TRP_UNSET ? list->next_id++ : id;
        trp_vocabulary_add(&list->pipeline->added, token.content, id);
        trp_vocabulary_add(&list->indices, token.content,
                           (int32_t)TRP_LENGTH(list->entries, entry));
        slot = trp_buf_push(&list->entries, sizeof token);
    }
    *slot = token;
    return id;
}

static entry entry_of(const trp_json_value *token)
{
    return (entry){.content = trp_token_content(token),
                   .value = token,
                   .special = trp_json_get_bool(token, "special", false)};
}

/* As in the library, a token that the model lacks takes the next id, whatever the file says. */
static void add_own_tokens(token_list *list, const trp_json_value *first)
{
    const trp_pipeline *p = list->pipeline;
    /* The tokens of ESM's vocab.txt have their ids already. */
    for (int64_t id = 0, n = (int64_t)trp_vocabulary_size(&p->added); id < n; id++)
        add_token(list, (entry){.content = trp_id_to_token(&p->added, id)});
    list->next_id = (int32_t)trp_tokenizer_model_vocab_size(&p->model);
    for (const trp_json_value *value = first; value; value = value->next) {
        trp_span content = trp_json_get_string(value, "content", NULL);
        if (find(list, content))
            trp_json_reject(value, "\"%s\" is listed twice", content.at);
        add_token(list, entry_of(value));
    }
    list->next_id = TRP_MAX(list->next_id, (int32_t)trp_vocabulary_size(&p->added));
}

/* A member of added_tokens_decoder: "ID": TOKEN. */
static entry decoder_entry(const trp_json_value *value)
{
    entry token = entry_of(value);
    const char *key = value->key ? value->key : "";
    token.stated_id =
        trp_json_as_int(&(trp_json_value){.kind = TRP_JSON_NUMBER, .text = {key, strlen(key)}});
    return token;
}

/* A member of added_tokens.json: "TOKEN": ID. */
static entry legacy_entry(const trp_json_value *value)
{
    return (entry){.content = {value->key, strlen(value->key)},
                   .value = value,
                   .stated_id = trp_json_as_int(value)};
}

static int by_stated_id(const void *a, const void *b)
{
    return TRP_ORDER(((const entry *)a)->stated_id, ((const entry *)b)->stated_id);
}

/* Beside a tokenizer.model a token takes its stated id, which may be a piece's: InternLM2 renames
 * its placeholders so. */
static void reserve_stated_id(token_list *list, const entry *token)
{
    trp_pipeline *p = list->pipeline;
    int32_t id = trp_pipeline_token_to_id(p, token->content);
    if (token->stated_id > TRP_MAX_TOKEN_ID || trp_id_to_token(&p->added, token->stated_id).at) {
        trp_json_reject(token->value, "id %d is too large, or listed twice", token->stated_id);
    } else if (id != TRP_UNSET && id != token->stated_id) {
        trp_json_reject(token->value,
                        "\"%s\" is listed with id %d, but has id %d; the folder's files may be "
                        "from different tokenizers",
                        token->content.at, token->stated_id, id);
    } else if (id == TRP_UNSET && token->content.size) {
        trp_vocabulary_add(&p->added, token->content, token->stated_id);
        list->next_id = TRP_MAX(list->next_id, token->stated_id + 1);
    }
}

/* The tokens of added_tokens_decoder, or of a legacy folder's added_tokens.json, by their ids. */
static void add_numbered_tokens(token_list *list)
{
    const trp_tokenizer_config *c = list->config;
    const trp_json_value *object =
        c->legacy ? c->added_tokens : trp_json_get(c->settings, "added_tokens_decoder");
    trp_buf sorted = {0};
    for (const trp_json_value *value = object ? object->child : NULL; value; value = value->next) {
        entry token = c->legacy ? legacy_entry(value) : decoder_entry(value);
        if (token.stated_id == TRP_UNSET)
            trp_json_reject(value, "a token's id must be a whole number");
        else if (!c->legacy || !trp_id_to_token(&list->pipeline->added, token.stated_id).at)
            trp_buf_add(&sorted, &token, sizeof token);
    }
    entry *tokens = TRP_ITEMS(sorted, entry);
    if (sorted.size)
        qsort(tokens, TRP_LENGTH(sorted, entry), sizeof *tokens, by_stated_id);
    for (size_t i = 0; i < TRP_LENGTH(sorted, entry); i++) {
        if (list->pipeline->model.pieces)
            reserve_stated_id(list, &tokens[i]);
        int32_t id = add_token(list, tokens[i]);
        if (id != TRP_UNSET && id != tokens[i].stated_id && !list->pipeline->model.pieces)
            trp_notice_once("%s: \"%s\" is listed with id %d but gets id %d, as in transformers; "
                            "the folder's files may be from different tokenizers",
                            tokens[i].value->tree->name, tokens[i].content.at, tokens[i].stated_id,
                            id);
    }
    trp_buf_free(&sorted);
}

/* A token that a config calls special, such as its eos_token. value may be NULL. */
static void add_special_token(token_list *list, const trp_json_value *value)
{
    trp_span content = trp_token_content(value);
    entry *listed = find(list, content);
    if (listed) {
        listed->special = true;
        return;
    }
    bool known = trp_pipeline_token_to_id(list->pipeline, content) != TRP_UNSET;
    int32_t id = add_token(list, (entry){.content = content, .value = value, .special = true});
    if (!known && id != TRP_UNSET)
        trp_notice_once("%s: %s \"%s\" is not in the vocabulary, and gets the new id %d, as in "
                        "transformers; the model may have no row for it",
                        value->tree->name, value->key ? value->key : value->parent->key, content.at,
                        id);
}

static void add_special_members(token_list *list, const trp_json_value *parent)
{
    for (const trp_json_value *value = parent ? parent->child : NULL; value; value = value->next)
        add_special_token(list, value->kind == TRP_JSON_NULL ? NULL : value);
}

/* Keys that only some models have, such as image_token. */
static void add_model_specific_tokens(token_list *list, const trp_json_value *file)
{
    for (const trp_json_value *value = file ? file->child : NULL; value; value = value->next) {
        const char *ending = strrchr(value->key, '_');
        if (trp_same(ending, "_token") && value->kind == TRP_JSON_STRING &&
            value == trp_tokenizer_config_get(list->config, value->key))
            add_special_token(list, value);
    }
}

/* In the order in which transformers gives them new ids. */
static void add_special_tokens(token_list *list)
{
    static const char *const keys[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                       "pad_token", "cls_token", "mask_token"};
    const trp_tokenizer_config *c = list->config;
    for (size_t i = 0; i < TRP_COUNT(keys); i++)
        add_special_token(list, trp_tokenizer_config_get(c, keys[i]));
    add_model_specific_tokens(list, c->special_map);
    add_model_specific_tokens(list, c->settings);

    /* extra_special_tokens is an object of more names, or a list that replaces the older key. */
    const trp_json_value *map = c->legacy ? c->special_map : NULL;
    const trp_json_value *extra = trp_json_get(c->settings, "extra_special_tokens");
    const trp_json_value *older = trp_json_get(c->settings, "additional_special_tokens");
    bool is_list = extra && extra->kind == TRP_JSON_ARRAY;
    if (!older && !is_list)
        older = trp_json_get(map, "additional_special_tokens");
    add_special_members(list, extra);
    if (!is_list || !extra->child)
        add_special_members(list, older);
    add_special_members(list, trp_json_get(map, "extra_special_tokens"));
}

/* Makes a token one that is searched for, in the raw text or in the normalized one. */
static void install(const token_list *list, const entry *e, trp_normalizer_scratch *scratch,
                    trp_matcher *matcher)
{
    trp_pipeline *p = list->pipeline;
    trp_added_token token = {.text = e->content,
                             .id = trp_token_to_id(&p->added, e->content),
                             .lstrip = trp_json_get_bool(e->value, "lstrip", false),
                             .rstrip = trp_json_get_bool(e->value, "rstrip", false),
                             .single_word = trp_json_get_bool(e->value, "single_word", false),
                             .special = e->special};
    bool normalized = !list->match_raw && trp_json_get_bool(e->value, "normalized", !e->special);
    if (normalized) {
        trp_span text = trp_normalize(&p->normalizer, e->content, scratch, matcher);
        token.text = (trp_span){trp_arena_copy(&p->arena, text.at, text.size), text.size};
        trp_vocabulary_set_token(&p->added, token.id, token.text);
    }
    if (matcher->error)
        trp_json_reject(e->value, "\"%.60s\": %s", e->content.at, matcher->error);
    else if (token.text.size)
        trp_added_vocabulary_add(normalized ? &p->normalized_tokens : &p->raw_tokens, token,
                                 &p->arena);
    else
        trp_json_reject(e->value, "the normalizer leaves nothing of \"%s\"", e->content.at);
    if (token.special)
        trp_buf_add(&p->special_ids, &(int64_t){token.id}, sizeof(int64_t));
}

void trp_pipeline_add_tokens(trp_pipeline *p, const trp_json_value *first,
                             const trp_tokenizer_config *config)
{
    token_list list = {
        .pipeline = p, .config = config, .match_raw = p->added.count > 0 || p->model.pieces};
    add_own_tokens(&list, first);
    p->lists_added_tokens = p->added.count > 0;
    add_numbered_tokens(&list);
    add_special_tokens(&list);

    trp_normalizer_scratch scratch = {0};
    trp_matcher matcher = {0};
    for (size_t i = 0; i < TRP_LENGTH(list.entries, entry) && !matcher.error; i++)
        install(&list, &TRP_ITEMS(list.entries, entry)[i], &scratch, &matcher);
    trp_added_vocabulary_index(&p->raw_tokens, &p->arena);
    trp_added_vocabulary_index(&p->normalized_tokens, &p->arena);
    trp_normalizer_scratch_free(&scratch);
    trp_matcher_free(&matcher);
    trp_buf_free(&list.entries);
    trp_vocabulary_free(&list.indices);
}
