#include "record/doc_fields.h"

#include "base/notice.h"
#include "base/print.h"
#include "base/utf8.h"

bool trp_doc_fields_any(const trp_doc_table *docs)
{
    for (size_t d = 0; docs->fields && d < docs->count; d++)
        if (!trp_same(docs->fields[d], "{}"))
            return true;
    return false;
}

const char *trp_doc_field_read(trp_json *json, trp_arena *arena)
{
    int first = trp_json_peek(json);
    const char *start = json->p;
    if (first == '[' || first == '{') {
        trp_json_fault(json, "a document field must be a string, a number or a boolean");
        return NULL;
    }
    if (!trp_json_skip(json, 1))
        return NULL;
    size_t size = (size_t)(json->p - start);
    if (!trp_utf8_is_valid(start, size)) {
        json->p = start;
        trp_json_fault(json, "a document field is not UTF-8");
        return NULL;
    }
    if (!memchr(start, '\\', size))
        return trp_arena_copy(arena, start, size);
    trp_buf text = {0}, printed = {0};
    const char *value = NULL;
    json->p = start;
    if (trp_json_string(json, &text)) {
        trp_print_string(&printed, trp_buf_text(&text), text.size);
        value = trp_arena_copy(arena, printed.data, printed.size);
    }
    trp_buf_free(&text);
    trp_buf_free(&printed);
    return value;
}

trp_meta trp_doc_fields_parse(const char *fields, trp_arena *arena)
{
    trp_meta parsed;
    trp_json json = trp_json_over(fields, strlen(fields));
    return trp_meta_parse(&parsed, &json, arena) ? parsed : (trp_meta){0};
}

const char *trp_doc_fields_text(const trp_meta *fields, trp_arena *arena)
{
    trp_buf printed = {0};
    trp_meta_print(fields, &printed);
    const char *text = trp_arena_copy(arena, printed.data, printed.size);
    trp_buf_free(&printed);
    return text;
}

const char *trp_doc_fields_source(const char *fields, size_t *size)
{
    static const char key[] = "\"source\"";
    trp_json json = trp_json_over(fields, strlen(fields));
    *size = 0;
    while (trp_json_eat(&json, '{') || trp_json_eat(&json, ',')) {
        bool found = trp_json_word(&json, key);
        if ((!found && !trp_json_string(&json, NULL)) || !trp_json_eat(&json, ':'))
            break;
        bool null = trp_json_peek(&json) == 'n';
        const char *value = json.p;
        if (trp_json_skip(&json, 1) && found && !null) {
            *size = (size_t)(json.p - value);
            return value;
        }
    }
    return fields;
}

void trp_doc_fields_print(const char *fields, trp_name_test *is_taken, const void *context,
                          trp_buf *out, trp_arena *arena)
{
    trp_meta parsed = trp_doc_fields_parse(fields, arena);
    for (size_t i = 0; i < parsed.count; i++) {
        const struct trp_member *field = &parsed.members[i];
        if (!is_taken(field->key, context)) {
            trp_print_key(out, field->key);
            trp_buf_puts(out, field->json);
        } else if (!trp_same(field->json, "null")) {
            trp_notice_once("left out the document field \"%s\", and any other whose name the "
                            "output has its own use for",
                            field->key);
        }
    }
}

trp_tensor trp_doc_fields_to_tensor(const trp_doc_table *docs, trp_arena *arena)
{
    trp_tensor lines = {TRP_DOC_FIELDS_TENSOR, TRP_U8, 2, {0, 1}};
    for (size_t d = 0; d < docs->count; d++)
        lines.shape[0] += (int64_t)strlen(docs->fields[d]) + 1;
    char *to = trp_tensor_alloc(&lines, arena);
    for (size_t d = 0; d < docs->count; d++) {
        to = stpcpy(to, docs->fields[d]);
        *to++ = '\n';
    }
    return lines;
}

trp_tensor trp_doc_fields_offsets(const trp_doc_table *docs, trp_arena *arena)
{
    trp_tensor offsets = {TRP_DOC_FIELD_OFFSETS_TENSOR, TRP_I64, 2, {(int64_t)docs->count + 1, 1}};
    int64_t *at = trp_tensor_alloc(&offsets, arena);
    at[0] = 0;
    for (size_t d = 0; d < docs->count; d++)
        at[d + 1] = at[d] + (int64_t)strlen(docs->fields[d]) + 1;
    return offsets;
}

static bool is_object_of_scalars(const char *line, size_t size, trp_buf *scratch)
{
    trp_json json = trp_json_over(line, size);
    bool good = true;
    for (size_t i = 0; good && trp_json_member(&json, i, scratch); i++) {
        int first = trp_json_peek(&json);
        /* Only a string that is read, not skipped, is checked for halves of surrogate pairs. */
        good = first == '"' ? trp_json_string(&json, scratch)
                            : first != '[' && first != '{' && trp_json_skip(&json, 1);
    }
    return good && trp_json_finish(&json) && trp_utf8_is_valid(line, size);
}

int trp_doc_fields_from_tensor(trp_doc_table *docs, const trp_tensor *lines, trp_arena *arena,
                               trp_error *err)
{
    size_t size = lines->dtype == TRP_U8 ? trp_tensor_bytes(lines) : 0, d = 0;
    const char **fields = trp_arena_alloc(arena, docs->count, sizeof *fields);
    char *line = trp_arena_copy(arena, lines->data, size), *end = line + size;
    trp_buf scratch = {0};
    bool good = true;
    for (char *newline;
         good && d < docs->count && (newline = memchr(line, '\n', (size_t)(end - line)));
         line = newline + 1) {
        good = is_object_of_scalars(line, (size_t)(newline - line), &scratch);
        *newline = 0;
        fields[d++] = line;
    }
    trp_buf_free(&scratch);
    if (!good)
        return trp_fail(err,
                        "document %zu: its fields are not a JSON object of strings, numbers "
                        "and booleans",
                        d - 1);
    if (d < docs->count || line < end)
        return trp_fail(err, "%s must be U8, with a line for each document", lines->name);
    docs->fields = fields;
    return 0;
}
