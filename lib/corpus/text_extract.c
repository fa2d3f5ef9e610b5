/* Takes the text, or the JSON values, out of an entry that text.c has found. */
#include "base/bytes16.h"
#include "corpus/text.h"

static int refuse_json(const trp_text_file *file, const trp_json *json, const char *start,
                       trp_error *err)
{
    if (file->format == TRP_JSON_ARRAY_FILE)
        return trp_fail(err, "bad JSON at byte %td of the item: %s; --format text reads plain text",
                        json->p - start + 1, json->fault);
    return trp_fail(err,
                    "bad JSON at column %td: %s (each record needs a line of its own; "
                    "--format text reads plain text)",
                    json->p - start + 1, json->fault);
}

static int extract_member(const trp_text_file *file, trp_json json, bool prompt, trp_buf *text,
                          trp_buf *key, trp_error *err)
{
    const char *field = prompt ? file->options.prompt_field : file->options.field;
    const char *flag = prompt ? "--prompt-field" : "--field";
    const char *p = json.p;
    bool found = false, good = true, chat = false;
    for (size_t i = 0; good && trp_json_member(&json, i, key); i++) {
        bool wanted = trp_same(key->data, field);
        if (wanted && (found || trp_json_peek(&json) != '"'))
            return trp_fail(err, "\"%s\" %s", field, found ? "appears twice" : "is not a string");
        found |= wanted;
        chat |= trp_same(key->data, "messages") || trp_same(key->data, "conversations");
        good = wanted ? trp_json_string(&json, text) : trp_json_skip(&json, 1);
    }
    if (!trp_json_finish(&json))
        return refuse_json(file, &json, p, err);
    if (!found && chat)
        return trp_fail(err, "there is no \"%s\", and this looks like a chat; say --chat", field);
    return found ? 0 : trp_fail(err, "there is no \"%s\"; %s names another key", field, flag);
}

/* Returns the size of the prompt, or -1. */
static int64_t extract_json(const trp_text_file *file, trp_json json, trp_buf *text, trp_buf *key,
                            trp_error *err)
{
    const char *start = json.p;
    int first = trp_json_peek(&(trp_json){json.p, json.end, NULL});
    if (first == '"' && file->format != TRP_JSONL) {
        if (!trp_json_string(&json, text))
            return refuse_json(file, &json, start, err);
        if (file->format == TRP_ROWS)
            return trp_fail(err, "%s", trp_buf_text(text));
        return file->options.prompt_field
                   ? trp_fail(err, "--prompt-field needs an object, not a string")
                   : 0;
    }
    if (first != '{' && file->format == TRP_JSON_ARRAY_FILE)
        return trp_fail(err, "this is neither an object nor a string");
    if (file->options.prompt_field && extract_member(file, json, true, text, key, err) < 0)
        return -1;
    int64_t prompt = (int64_t)text->size;
    return extract_member(file, json, false, text, key, err) < 0 ? -1 : prompt;
}

int trp_text_values(const trp_text_file *file, const trp_text_entry *entry, trp_span *values,
                    trp_buf *scratch, trp_error *err)
{
    const char *start = file->source.data + entry->start;
    trp_json json = trp_json_over(start, entry->stop - entry->start);
    trp_strings keys = file->options.columns;
    memset(values, 0, keys.count * sizeof *values);
    scratch->size = 0;
    if (file->format == TRP_ROWS && trp_json_peek(&json) == '"' && trp_json_string(&json, scratch))
        return trp_fail(err, "%s", trp_buf_text(scratch));
    if (trp_json_peek(&json) == '[' || trp_json_peek(&json) == '"')
        return trp_fail(err, "this is not an object with the key \"%s\"", keys.at[0]);
    for (size_t i = 0; trp_json_member(&json, i, scratch); i++) {
        const char *value = json.p;
        if (!trp_json_skip(&json, 1))
            break;
        for (size_t k = 0; k < keys.count; k++) {
            if (!trp_same(scratch->data, keys.at[k]))
                continue;
            if (values[k].at)
                return trp_fail(err, "\"%s\" appears twice", keys.at[k]);
            values[k] = trp_span_between(value, json.p);
        }
    }
    return trp_json_finish(&json) ? 0 : refuse_json(file, &json, start, err);
}

/* Copies the bytes before the first space or control character, and returns their count. to has
 * room for all up to end. */
static size_t copy_visible(char *to, const char *p, const char *end)
{
    size_t n = 0, size = (size_t)(end - p);
    for (; size - n >= sizeof(trp_bytes16); n += sizeof(trp_bytes16)) {
        trp_bytes16 v = trp_bytes16_load(p + n);
        memcpy(to + n, &v, sizeof v);
        uint64_t hits = trp_bytes16_hits(v <= ' ');
        if (hits)
            return n + trp_bytes16_first(hits);
    }
    for (; n < size && (uint8_t)p[n] > ' '; n++)
        to[n] = p[n];
    return n;
}

/* The residues or bases of FASTA or FASTQ: all but white space and the lines that are comments. */
static void extract_sequence(const char *p, const char *end, trp_buf *text)
{
    char *to = trp_buf_room(text, (size_t)(end - p));
    for (bool line_start = true; p < end;) {
        if (line_start && trp_opens_fasta_comment(*p)) {
            const char *newline = memchr(p, '\n', (size_t)(end - p));
            p = newline ? newline : end;
        } else if ((uint8_t)*p <= ' ') {
            line_start = *p == '\n' || (line_start && (*p == ' ' || *p == '\t' || *p == '\r'));
            *to = *p;
            to += trp_is_nonspace(*p++);
        } else {
            size_t n = copy_visible(to, p, end);
            to += n;
            p += n;
            line_start = false;
        }
    }
    text->size = (size_t)(to - text->data);
}

int64_t trp_text_extract(const trp_text_file *file, const trp_text_entry *entry, trp_buf *text,
                         trp_buf *scratch, trp_error *err)
{
    const char *p = file->source.data + entry->start, *end = file->source.data + entry->stop;
    text->size = 0;
    trp_buf_room(text, 0);
    if (trp_text_is_json(file))
        return extract_json(file, (trp_json){p, end, NULL}, text, scratch, err);
    if (file->format == TRP_FASTA || file->format == TRP_FASTQ) {
        extract_sequence(p, end, text);
        return 0;
    }
    while (p < end) {
        const char *newline = memchr(p, '\n', (size_t)(end - p)), *stop = newline ? newline : end;
        bool whole_file = file->format == TRP_PLAIN;
        stop -= stop > p && stop[-1] == '\r' && (newline || !whole_file);
        trp_buf_add(text, p, (size_t)(stop - p));
        if (whole_file && newline)
            trp_buf_puts(text, "\n");
        p = newline ? newline + 1 : end;
    }
    return 0;
}

bool trp_text_is_damaged(const trp_text_file *file, const trp_text_entry *entry, trp_error *err)
{
    trp_json json = trp_json_over(file->source.data + entry->start, entry->stop - entry->start);
    if (!trp_text_is_json(file))
        return false;
    if (memmem(json.p, entry->stop - entry->start, "\0\0\0", 4))
        return trp_fail(err, "there are zero bytes among the records; the file is damaged");
    /* A stray quote hides where the item ends, so it may have swallowed the next ones. */
    if (file->format == TRP_JSON_ARRAY_FILE && !(trp_json_skip(&json, 0) && trp_json_finish(&json)))
        return refuse_json(file, &json, file->source.data + entry->start, err);
    if (file->format == TRP_JSONL && json.end[-1] != '\n' && !trp_json_skip(&json, 0) &&
        json.p == json.end)
        return trp_fail(err, "the JSON stops in the middle of a value: the file is cut short");
    return false;
}
