#include "corpus/text.h"

#include <inttypes.h>

#include "base/bytes16.h"
#include "corpus/arrow.h"
#include "corpus/folder.h"
#include "format/json_array.h"
#include "format/sniff.h"

const char *const trp_text_format_names[] = {"jsonl", "fasta", "fastq", "text", "csv", "tsv", NULL};

enum { CHUNK_BYTES = 8 << 20, CHUNK_ENTRIES = 1 << 16 };

static bool is_nonspace(char c)
{
    return c != ' ' && (uint8_t)(c - '\t') > '\r' - '\t';
}

static size_t count_nonspace(const trp_text_cursor *cursor)
{
    size_t n = 0;
    for (size_t i = cursor->start; i < cursor->stop; i++)
        n += is_nonspace(cursor->source->data[i]);
    return n;
}

/* Each find function moves the cursor over one entry, and sets the entry to the part that holds the
 * text. It returns 1 if there is an entry, which is incomplete if the cursor is starved. */

static int find_line(trp_text_cursor *cursor, trp_text_entry *entry, trp_error *err)
{
    int rc = trp_cursor_next_nonblank(cursor, err);
    *entry = (trp_text_entry){cursor->start, cursor->stop, cursor->line};
    const char *data = cursor->source->data;
    return rc > 0 && trp_check_line_ends(data + cursor->start, data + cursor->stop, err) < 0 ? -1
                                                                                             : rc;
}

static int find_plain(trp_text_cursor *cursor, trp_text_entry *entry, trp_error *err)
{
    int rc = trp_cursor_next_line(cursor, err);
    if (rc <= 0)
        return rc;
    *entry = (trp_text_entry){cursor->start, cursor->stop, cursor->line};
    while ((rc = trp_cursor_next_line(cursor, err)) > 0 &&
           (rc = trp_cursor_check_size(cursor, entry->start, err)) == 0)
        entry->stop = cursor->stop;
    return rc < 0 ? -1 : 1;
}

static int find_fasta(trp_text_cursor *cursor, trp_text_entry *entry, trp_error *err)
{
    int rc;
    while ((rc = find_line(cursor, entry, err)) > 0 &&
           trp_opens_fasta_comment(trp_cursor_first_char(cursor)))
        ;
    if (rc <= 0)
        return rc;
    if (trp_cursor_first_char(cursor) != '>')
        return trp_fail(err, "expected a FASTA header, which begins with '>'");
    entry->header = cursor->start;
    entry->start = cursor->stop;
    for (trp_text_cursor before = *cursor; (rc = trp_cursor_next_line(cursor, err)) > 0;
         before = *cursor) {
        if (trp_cursor_first_char(cursor) == '>') {
            *cursor = before;
            break;
        }
        if (trp_cursor_check_size(cursor, entry->start, err) < 0)
            return -1;
        if (!trp_opens_fasta_comment(trp_cursor_first_char(cursor)) &&
            memchr(cursor->source->data + cursor->start, '>', cursor->stop - cursor->start))
            return trp_fail(err, "'>' inside a sequence; were files joined without a newline?");
    }
    entry->stop = cursor->stop;
    return rc < 0 ? -1 : 1;
}

/* A line of qualities may begin with '@' or '+', so only their count says where they end. */
static int find_fastq(trp_text_cursor *cursor, trp_text_entry *entry, trp_error *err)
{
    int rc = find_line(cursor, entry, err);
    if (rc <= 0)
        return rc;
    if (trp_cursor_first_char(cursor) != '@')
        return trp_fail(err, "expected a FASTQ header, which begins with '@'");
    size_t bases = 0, qualities = 0;
    entry->header = cursor->start;
    entry->start = cursor->stop;
    while ((rc = trp_cursor_next_line(cursor, err)) > 0 && trp_cursor_first_char(cursor) != '+' &&
           trp_cursor_first_char(cursor) != '@') {
        if (trp_cursor_check_size(cursor, entry->start, err) < 0)
            return -1;
        bases += count_nonspace(cursor);
        entry->stop = cursor->stop;
    }
    bool has_plus = rc > 0 && trp_cursor_first_char(cursor) == '+';
    while (has_plus && qualities < bases && (rc = trp_cursor_next_line(cursor, err)) > 0)
        qualities += count_nonspace(cursor);
    if (rc < 0 || cursor->starved)
        return rc;
    if (!has_plus)
        return trp_fail(err, "a FASTQ record lacks its '+' line; --format text or --lines reads "
                             "plain text");
    if (qualities != bases)
        return trp_fail(err, "a FASTQ record has %zu bases but %zu qualities", bases, qualities);
    return 1;
}

/* A crash or a broken download leaves zeros, which may have swallowed whole records. */
static int check_for_zero_bytes(trp_text_cursor *cursor, trp_text_cursor before, trp_error *err)
{
    const char *p = cursor->source->data + before.stop,
               *zero = memchr(p, 0, cursor->stop - before.stop);
    if (!zero)
        return 0;
    for (cursor->line = before.line + 1; p < zero; p++)
        cursor->line += *p == '\n';
    return trp_fail(err, "there are zero bytes among the sequences; the file is damaged");
}

/* Hands a table, or else Parquet or Arrow, to arrow-cat. */
static int open_rows(trp_text_file *file, const char *table_format, trp_error *err)
{
    file->format = TRP_ROWS;
    return trp_arrow_open_text(&file->source, table_format, &file->options, err);
}

static int open_text(trp_text_file *file, const char *path, trp_error *err)
{
    trp_source *source = &file->source;
    if (trp_source_attach(source, path, err) < 0)
        return -1;
    if (file->options.field && trp_arrow_can_read(source, path)) {
        if (file->options.format > TRP_JSONL || file->options.by_line)
            return trp_fail(
                err, "%s, in which each row is a document; leave out --lines and --format",
                source->mapped ? "this is a Parquet or Arrow file" : "this is a saved dataset");
        return open_rows(file, NULL, err);
    }
    if (trp_input_unwrap(source, err) < 0)
        return -1;
    if (source->is_frames)
        return trp_fail(err, "this is a tensor stream, not text");
    if (trp_input_check_text(source, err) < 0)
        return -1;
    int format = file->options.field ? trp_sniff_text(source, &file->options, err) : TRP_JSONL;
    if (format < 0)
        return -1;
    file->format = (trp_text_format)format;
    bool table = file->format == TRP_CSV || file->format == TRP_TSV;
    return table ? open_rows(file, trp_text_format_names[file->format], err) : 0;
}

int trp_text_open(trp_text_file *file, const char *path, trp_text_options options, trp_error *err)
{
    *file = (trp_text_file){.options = options};
    return open_text(file, path, err) < 0 ? trp_fail_at(err, "%s", file->source.name) : 0;
}

int trp_text_next(trp_text_file *file, const trp_text_entry **entries, size_t *count,
                  trp_error *err)
{
    static int (*const finders[])(trp_text_cursor *, trp_text_entry *, trp_error *) = {
        [TRP_JSONL] = find_line,  [TRP_FASTA] = find_fasta, [TRP_FASTQ] = find_fastq,
        [TRP_PLAIN] = find_plain, [TRP_LINES] = find_line,  [TRP_JSON_ARRAY] = trp_json_array_next,
        [TRP_ROWS] = find_line};
    trp_source_skip(&file->source, file->consumed);
    trp_text_cursor cursor = {
        .source = &file->source, .wait = true, .line = file->lines, .in_array = file->count > 0};
    file->consumed = file->entries.size = *count = 0;
    for (; cursor.stop < CHUNK_BYTES && *count < CHUNK_ENTRIES; ++*count, cursor.wait = false) {
        trp_text_entry entry;
        trp_text_cursor before = cursor;
        int rc = finders[file->format](&cursor, &entry, err);
        if ((file->format == TRP_FASTA || file->format == TRP_FASTQ) &&
            check_for_zero_bytes(&cursor, before, err) < 0)
            rc = -1;
        /* After good entries, an error is left for the next call, which meets it again. */
        if (rc < 0 && !*count)
            return file->format == TRP_ROWS
                       ? trp_fail_at(err, "%s", file->source.name)
                       : trp_fail_at(err, "%s: line %" PRId64, file->source.name, cursor.line);
        if (rc <= 0 || cursor.starved)
            break;
        entry.number = file->count++;
        trp_buf_add(&file->entries, &entry, sizeof entry);
        file->consumed = cursor.stop;
        file->lines = cursor.line;
    }
    *entries = TRP_ITEMS(file->entries, trp_text_entry);
    return *count > 0;
}

static int refuse_json(const trp_text_file *file, const trp_json *json, const char *start,
                       trp_error *err)
{
    if (file->format == TRP_JSON_ARRAY)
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
    if (first != '{' && file->format == TRP_JSON_ARRAY)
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
            to += is_nonspace(*p++);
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
    if (file->format == TRP_JSON_ARRAY && !(trp_json_skip(&json, 0) && trp_json_finish(&json)))
        return refuse_json(file, &json, file->source.data + entry->start, err);
    if (file->format == TRP_JSONL && json.end[-1] != '\n' && !trp_json_skip(&json, 0) &&
        json.p == json.end)
        return trp_fail(err, "the JSON stops in the middle of a value: the file is cut short");
    return false;
}

int trp_text_add_location(const trp_text_file *file, const trp_text_entry *entry, trp_error *err)
{
    if (file->format == TRP_ROWS)
        return trp_fail_at(err, "%s: row %" PRId64, file->source.name, entry->number);
    if (file->format == TRP_JSON_ARRAY)
        trp_error_prefix(err, "item %" PRId64, entry->number);
    return trp_fail_at(err, "%s: line %" PRId64, file->source.name, entry->line);
}

void trp_text_close(trp_text_file *file)
{
    trp_source_close(&file->source);
    trp_buf_free(&file->entries);
}

static int each_line_of_file(const char *path, trp_line_taker *take, void *context, trp_error *err)
{
    trp_text_file file;
    trp_arena arena = {0};
    const trp_text_entry *lines;
    size_t count;
    int rc = trp_text_open(&file, path, (trp_text_options){.format = TRP_JSONL}, err);
    while (rc >= 0 && (rc = trp_text_next(&file, &lines, &count, err)) > 0) {
        for (const trp_text_entry *line = lines; rc >= 0 && line < lines + count; line++) {
            trp_arena_reset(&arena);
            if ((rc = take(context, file.source.data + line->start, line->stop - line->start,
                           &arena, err)) < 0)
                trp_text_add_location(&file, line, err);
        }
    }
    trp_arena_free(&arena);
    trp_text_close(&file);
    return rc;
}

int trp_text_each_line(const char *path, trp_line_taker *take, void *context, trp_error *err)
{
    trp_inputs inputs = trp_inputs_new((trp_strings){&path, 1}, 0);
    const char *file;
    int rc = 0;
    while (rc >= 0 && (rc = trp_inputs_next(&inputs, &file, err)) > 0)
        rc = each_line_of_file(file, take, context, err);
    trp_inputs_free(&inputs);
    return rc;
}
