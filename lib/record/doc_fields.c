#include "record/doc_fields.h"

#include "base/print.h"

const char *trp_doc_field_read(trp_json *json, trp_arena *arena)
{
    int first = trp_json_peek(json);
    const char *start = json->p;
    if (first == '[' || first == '{') {
        trp_json_fault(json, "a document field must be a string, a number or a boolean");
        return NULL;
    }
    if (first != '"')
        return trp_json_skip(json, 1) ? trp_arena_copy(arena, start, (size_t)(json->p - start))
                                      : NULL;
    trp_buf text = {0}, printed = {0};
    const char *value = NULL;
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

static bool is_object_of_scalars(const char *line, size_t size)
{
    trp_json json = trp_json_over(line, size);
    bool good = true;
    for (size_t i = 0; good && trp_json_member(&json, i, NULL); i++)
        good =
            trp_json_peek(&json) != '[' && trp_json_peek(&json) != '{' && trp_json_skip(&json, 1);
    return good && trp_json_finish(&json);
}

int trp_doc_fields_from_tensor(trp_doc_table *docs, const trp_tensor *lines, trp_arena *arena,
                               trp_error *err)
{
    size_t size = lines->dtype == TRP_U8 ? trp_tensor_bytes(lines) : 0, d = 0;
    const char **fields = trp_arena_alloc(arena, docs->count, sizeof *fields);
    char *line = trp_arena_copy(arena, lines->data, size), *end = line + size;
    for (char *newline; d < docs->count && (newline = memchr(line, '\n', (size_t)(end - line)));
         line = newline + 1) {
        if (!is_object_of_scalars(line, (size_t)(newline - line)))
            return trp_fail(err,
                            "document %zu: its fields are not a JSON object of strings, numbers "
                            "and booleans",
                            d);
        *newline = 0;
        fields[d++] = line;
    }
    if (d < docs->count || line < end)
        return trp_fail(err, "%s must be U8, with a line for each document", lines->name);
    docs->fields = fields;
    return 0;
}
