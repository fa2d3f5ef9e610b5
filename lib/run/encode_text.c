#include "run/encode_text.h"

#include "base/json.h"
#include "base/notice.h"
#include "tokenizer/unicode.h"

void trp_encode_end_document(trp_entry_encoder *e, size_t bytes, int64_t choice_chars)
{
    trp_encoded_document document = {(int64_t)TRP_LENGTH(e->ids, int32_t), (int64_t)bytes,
                                     choice_chars};
    trp_buf_add(&e->documents, &document, sizeof document);
}

void trp_entry_encoder_free(trp_entry_encoder *e)
{
    trp_buf *buffers[] = {&e->ids,     &e->mask,       &e->documents, &e->text,
                          &e->scratch, &e->prompt_ids, &e->values};
    for (size_t i = 0; i < TRP_COUNT(buffers); i++)
        trp_buf_free(buffers[i]);
}

static int tokenize_text(trp_entry_encoder *e, trp_error *err)
{
    return trp_tokenize(e->tokenizer, e->job->specials, e->text.data, e->text.size, e->thread_id,
                        &e->ids, &e->losses, err);
}

/* Sets prompt_ids to the ids of the text's first bytes, without any closing tokens. */
static int tokenize_prompt(trp_entry_encoder *e, size_t size, trp_error *err)
{
    trp_specials specials = e->job->specials;
    specials.eos = false;
    e->prompt_ids.size = 0;
    if (trp_tokenize(e->tokenizer, specials, e->text.data, size, e->thread_id, &e->prompt_ids,
                     &(trp_token_losses){0}, err) < 0)
        return -1;
    e->prompt_ids.size -= specials.no_template ? 0 : e->tokenizer->after.count * sizeof(int32_t);
    return 0;
}

/* As in TRL, the completion starts at the first id that the prompt alone does not give. Returns the
 * number of its tokens. */
static size_t mask_prompt(trp_entry_encoder *e)
{
    const int32_t *ids = TRP_ITEMS(e->ids, int32_t) + e->mask.size;
    size_t count = TRP_LENGTH(e->ids, int32_t) - e->mask.size, shared = 0;
    size_t prompt = TRP_LENGTH(e->prompt_ids, int32_t);
    while (shared < TRP_MIN(count, prompt) &&
           ids[shared] == TRP_ITEMS(e->prompt_ids, int32_t)[shared])
        shared++;
    if (shared < prompt)
        trp_notice_once("a token joins the end of a prompt to its completion, and takes loss; "
                        "let the space between them begin the completion");
    char *mask = trp_buf_push(&e->mask, count);
    memset(mask, false, shared);
    memset(mask + shared, true, count - shared);
    return count - shared;
}

int trp_encode_text(trp_entry_encoder *e, const trp_text_entry *entry, trp_error *err)
{
    int64_t prompt = trp_text_extract(e->file, entry, &e->text, &e->scratch, err);
    if (prompt < 0 || tokenize_text(e, err) < 0)
        return -1;
    if (e->job->prompt_field) {
        if (tokenize_prompt(e, (size_t)prompt, err) < 0)
            return -1;
        mask_prompt(e);
    }
    trp_encode_end_document(e, e->text.size, 0);
    return 0;
}

/* Appends the string at the cursor to the text. */
static int add_string(trp_entry_encoder *e, trp_json *json, const char *key, trp_error *err)
{
    size_t start = e->text.size;
    if (trp_json_peek(json) != '"')
        return trp_fail(err, "\"%s\" %s", key,
                        trp_json_peek(json) == '{' || trp_json_peek(json) == '['
                            ? "holds something other than text; if that is messages, say --chat"
                            : "is not a string");
    if (!trp_json_string(json, &e->text))
        return trp_fail(err, "\"%s\": %s", key, json->fault);
    if (!trp_utf8_is_valid(trp_buf_text(&e->text) + start, e->text.size - start))
        return trp_fail(err, "\"%s\" is not UTF-8; iconv converts other encodings", key);
    return 0;
}

/* Less one leading space, which lm-eval puts before a choice and does not count. */
static int64_t count_choice_chars(const char *p, const char *end)
{
    int64_t count = 0;
    for (p += p < end && *p == ' '; p < end; p++)
        count += (*p & 0xc0) != 0x80;
    return count;
}

/* Adds the document of the prompt, which begins the text, and the string at the cursor. */
static int add_choice(trp_entry_encoder *e, size_t prompt, trp_json *json, const char *key,
                      trp_error *err)
{
    e->text.size = prompt;
    if (add_string(e, json, key, err) < 0 || tokenize_text(e, err) < 0)
        return -1;
    if (!mask_prompt(e) || e->text.size == prompt)
        return trp_fail(err, "a choice in \"%s\" is empty, and would be the likeliest", key);
    trp_encode_end_document(e, e->text.size,
                            count_choice_chars(e->text.data + prompt, e->text.data + e->text.size));
    return 0;
}

static int add_choices_of(trp_entry_encoder *e, size_t prompt, trp_span value, const char *key,
                          trp_error *err)
{
    trp_json json = trp_json_over(value.at, value.size);
    if (trp_json_peek(&json) != '[')
        return add_choice(e, prompt, &json, key, err);
    size_t count = 0;
    for (; trp_json_element(&json, count); count++)
        if (add_choice(e, prompt, &json, key, err) < 0)
            return -1;
    return count ? 0 : trp_fail(err, "\"%s\" is an empty list", key);
}

int trp_encode_choices(trp_entry_encoder *e, const trp_text_entry *entry, trp_error *err)
{
    trp_strings keys = e->file->options.columns;
    trp_span *values = (void *)trp_buf_room(&e->values, keys.count * sizeof *values);
    if (trp_text_values(e->file, entry, values, &e->scratch, err) < 0)
        return -1;
    for (size_t i = 0; i < keys.count; i++)
        if (!values[i].at)
            return trp_fail(err, "there is no \"%s\"; %s names another key", keys.at[i],
                            i ? "--choices" : "--prompt-field");
    trp_json json = trp_json_over(values[0].at, values[0].size);
    e->text.size = 0;
    /* As in lm-eval, white space that ends the prompt belongs to the choice. */
    if (add_string(e, &json, keys.at[0], err) < 0 ||
        tokenize_prompt(e, trp_trim(trp_span_of(&e->text), false, true).size, err) < 0)
        return -1;
    if (!e->prompt_ids.size)
        trp_notice_once("a prompt has no tokens, so the first of each choice cannot be predicted; "
                        "--bos puts a token before it");
    for (size_t i = 1, prompt = e->text.size; i < keys.count; i++)
        if (add_choices_of(e, prompt, values[i], keys.at[i], err) < 0)
            return -1;
    return 0;
}
