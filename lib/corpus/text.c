#include "corpus/text.h"

#include <inttypes.h>

#include "base/json.h"
#include "base/notice.h"
#include "base/utf8.h"
#include "base/util.h"
#include "corpus/arrow.h"
#include "io/foreign.h"

const char *const trp_text_format_names[] = {"jsonl", "fasta", "fastq", "text", NULL};

enum { ROUND_BYTES = 8 << 20, ROUND_ENTRIES = 1 << 16 };

/* Walks the lines of the window. */
typedef struct {
    trp_source *source;
    bool wait, starved; /* starved: stopped at a line that has not all arrived */
    size_t start, stop; /* of the current line, less a byte-order mark */
    int64_t line;
} walk;

/* Returns 1, or 0 at the end of the input or when starved. */
static int next_line(walk *w, trp_error *err)
{
    size_t stop;
    int rc = trp_source_line(w->source, w->stop, w->wait, &stop, err);
    w->starved = rc == 0 && !w->source->ended;
    w->line += rc != 0;
    if (rc <= 0)
        return rc;
    const char *data = w->source->data;
    w->start = (size_t)(trp_utf8_skip_mark(data + w->stop, data + stop) - data);
    w->stop = stop;
    return 1;
}

/* The first byte of the line that is not white space, or -1. */
static int lead(const walk *w)
{
    return trp_json_peek(&(trp_json){w->source->data + w->start, w->source->data + w->stop, NULL});
}

static bool is_letter(char c)
{
    return c != ' ' && (uint8_t)(c - '\t') > '\r' - '\t';
}

static size_t letters(const walk *w)
{
    size_t n = 0;
    for (size_t i = w->start; i < w->stop; i++)
        n += is_letter(w->source->data[i]);
    return n;
}

static int next_filled_line(walk *w, trp_error *err)
{
    int rc;
    while ((rc = next_line(w, err)) > 0 && lead(w) < 0)
        ;
    return rc;
}

static int check_size(const walk *w, const trp_text_entry *entry, trp_error *err)
{
    if (w->stop - entry->start > trp_max.line)
        return trp_fail(err,
                        "the document is longer than the limit of %zu bytes, which "
                        "TRAINPIPE_MAX_RECORD raises",
                        trp_max.line);
    return 0;
}

/* Each of these walks over one entry and sets its span to the part that holds the text. They return
 * 1 if they have found one, but an entry found by a starved walk is not whole. */

static int find_line(walk *w, trp_text_entry *entry, trp_error *err)
{
    int rc = next_filled_line(w, err);
    *entry = (trp_text_entry){w->start, w->stop, w->line};
    const char *data = w->source->data;
    return rc > 0 && trp_check_line_ends(data + w->start, data + w->stop, err) < 0 ? -1 : rc;
}

static int find_plain(walk *w, trp_text_entry *entry, trp_error *err)
{
    int rc = next_line(w, err);
    if (rc <= 0)
        return rc;
    *entry = (trp_text_entry){w->start, w->stop, w->line};
    while ((rc = next_line(w, err)) > 0 && (rc = check_size(w, entry, err)) == 0)
        entry->stop = w->stop;
    return rc < 0 ? -1 : 1;
}

static int find_fasta(walk *w, trp_text_entry *entry, trp_error *err)
{
    int rc;
    while ((rc = find_line(w, entry, err)) > 0 && lead(w) == ';')
        ;
    if (rc <= 0)
        return rc;
    if (lead(w) != '>')
        return trp_fail(err, "expected a FASTA header, which begins with '>'");
    entry->start = w->stop;
    for (walk before = *w; (rc = next_line(w, err)) > 0; before = *w) {
        if (lead(w) == '>') {
            *w = before;
            break;
        }
        if (check_size(w, entry, err) < 0)
            return -1;
        if (lead(w) != ';' && memchr(w->source->data + w->start, '>', w->stop - w->start))
            return trp_fail(err, "'>' inside a sequence; were files joined without a newline?");
    }
    entry->stop = w->stop;
    return rc < 0 ? -1 : 1;
}

/* A line of qualities may begin with '@' or '+', so only their count says where they end. */
static int find_fastq(walk *w, trp_text_entry *entry, trp_error *err)
{
    int rc = find_line(w, entry, err);
    if (rc <= 0)
        return rc;
    if (lead(w) != '@')
        return trp_fail(err, "expected a FASTQ header, which begins with '@'");
    size_t bases = 0, qualities = 0;
    entry->start = w->stop;
    while ((rc = next_line(w, err)) > 0 && lead(w) != '+' && lead(w) != '@') {
        if (check_size(w, entry, err) < 0)
            return -1;
        bases += letters(w);
        entry->stop = w->stop;
    }
    bool has_plus = rc > 0 && lead(w) == '+';
    while (has_plus && qualities < bases && (rc = next_line(w, err)) > 0)
        qualities += letters(w);
    if (rc < 0 || w->starved)
        return rc;
    if (!has_plus)
        return trp_fail(err, "a FASTQ record lacks its '+' line; --format text or --lines reads "
                             "plain text");
    if (qualities != bases)
        return trp_fail(err, "a FASTQ record has %zu bases but %zu qualities", bases, qualities);
    return 1;
}

/* A crash or a broken download leaves zeros, which may have swallowed whole records. */
static int check_for_hole(walk *w, walk before, trp_error *err)
{
    const char *p = w->source->data + before.stop, *zero = memchr(p, 0, w->stop - before.stop);
    if (!zero)
        return 0;
    for (w->line = before.line + 1; p < zero; p++)
        w->line += *p == '\n';
    return trp_fail(err, "there are zero bytes among the sequences; the file is damaged");
}

/* A title or a comment at the top must not turn a whole corpus into one document in silence. */
static int doubt_plain(walk *w, trp_error *err)
{
    int rc = 0;
    for (int i = 0; i < 4 && (rc = next_filled_line(w, err)) > 0; i++) {
        const char *p = w->source->data + w->start;
        if (w->stop - w->start > 2 && (!memcmp(p, "{\"", 2) || (*p == '>' && is_letter(p[1])))) {
            trp_notice("%s: it is read as one document of plain text, though line %" PRId64
                       " looks like %s; remove the lines before that, or say --format text",
                       w->source->name, w->line, *p == '>' ? "FASTA" : "JSON lines");
            break;
        }
    }
    return rc;
}

static int guess_format(trp_text_file *file, trp_error *err)
{
    walk w = {&file->source, .wait = true};
    int rc, first = -1;
    while ((rc = next_filled_line(&w, err)) > 0 && lead(&w) == ';')
        first = ';';
    if (rc > 0 && (first != ';' || lead(&w) == '>'))
        first = lead(&w);
    file->format = first == '>' ? TRP_FASTA : first == '@' ? TRP_FASTQ : TRP_PLAIN;
    if (first == '{' || first < 0)
        file->format = TRP_JSONL;
    trp_json json = trp_json_over(file->source.data + w.start, w.stop - w.start);
    if (first == '[' && trp_json_eat(&json, '[') &&
        (trp_json_peek(&json) == '{' || trp_json_peek(&json) < 0))
        return trp_fail(err, "this looks like one JSON array; jq -c '.[]' makes JSON lines of it, "
                             "and --format text reads it as it is");
    return rc > 0 && file->format == TRP_PLAIN ? doubt_plain(&w, err) : rc;
}

static int open_source(trp_text_file *file, const char *path, trp_error *err)
{
    trp_source *source = &file->source;
    if (trp_source_attach(source, path, err) < 0)
        return -1;
    if (file->field && trp_arrow_recognises(source, path)) {
        if (file->format > TRP_JSONL)
            return trp_fail(err,
                            "%s, in which each row is a document; leave out --lines and --format",
                            source->mapped ? "this is a Parquet or Arrow file"
                                           : "a folder is read as a saved dataset");
        file->format = TRP_JSONL;
        return trp_arrow_open(source, file->field,
                              (trp_strings){&file->prompt_field, !!file->prompt_field}, true, err);
    }
    if (trp_source_unwrap(source, err) < 0)
        return -1;
    return source->is_frames ? 0 : trp_source_check_text(source, err);
}

int trp_text_open(trp_text_file *file, const char *path, trp_error *err)
{
    int rc = open_source(file, path, err);
    if (rc == 0 && file->source.is_frames)
        rc = trp_fail(err, "this is a tensor stream, not text");
    if (rc == 0 && file->format == TRP_UNSET)
        rc = guess_format(file, err);
    return rc < 0 ? trp_fail_at(err, "%s", file->source.name) : 0;
}

int trp_text_next(trp_text_file *file, const trp_text_entry **entries, size_t *count,
                  trp_error *err)
{
    static int (*const finders[])(walk *, trp_text_entry *, trp_error *) = {
        find_line, find_fasta, find_fastq, find_plain, find_line};
    trp_source_skip(&file->source, file->walked);
    walk w = {&file->source, .wait = true, .line = file->lines};
    file->walked = file->entries.size = *count = 0;
    for (; w.stop < ROUND_BYTES && *count < ROUND_ENTRIES; ++*count, w.wait = false) {
        trp_text_entry entry;
        walk before = w;
        int rc = finders[file->format](&w, &entry, err);
        if ((file->format == TRP_FASTA || file->format == TRP_FASTQ) &&
            check_for_hole(&w, before, err) < 0)
            rc = -1;
        /* After good entries a fault waits for the next call, which meets it again. */
        if (rc < 0 && !*count)
            return trp_text_blame(file, &(trp_text_entry){.line = w.line}, err);
        if (rc <= 0 || w.starved)
            break;
        trp_buf_add(&file->entries, &entry, sizeof entry);
        file->walked = w.stop;
        file->lines = w.line;
    }
    *entries = TRP_ITEMS(file->entries, trp_text_entry);
    return *count > 0;
}

static int extract_json(trp_json json, const char *field, const char *flag, trp_buf *text,
                        trp_buf *key, trp_error *err)
{
    const char *p = json.p;
    bool found = false, good = true, chat = false;
    for (size_t i = 0; good && trp_json_member(&json, i, key); i++) {
        bool wanted = trp_same(key->data, field);
        if (wanted && (found || trp_json_peek(&json) != '"'))
            return trp_fail(err, "\"%s\" %s", field, found ? "appears twice" : "is not a string");
        found |= wanted;
        chat |= trp_same(key->data, "messages");
        good = wanted ? trp_json_string(&json, text) : trp_json_skip(&json, 1);
    }
    if (!trp_json_finish(&json))
        return trp_fail(err,
                        "bad JSON at column %td: %s (each record needs a line of its own; "
                        "--format text reads plain text)",
                        json.p - p + 1, json.fault);
    if (!found && chat)
        return trp_fail(err,
                        "there is no \"%s\", and this looks like a chat; apply its template first, "
                        "as trainpipe(7) shows",
                        field);
    return found ? 0 : trp_fail(err, "there is no \"%s\"; %s names another key", field, flag);
}

static void add_letters(trp_buf *text, const char *p, const char *end)
{
    char *to = trp_buf_room(text, (size_t)(end - p)), *start = to;
    for (; p < end; p++) {
        *to = *p;
        to += is_letter(*p);
    }
    text->size += (size_t)(to - start);
}

int64_t trp_text_extract(const trp_text_file *file, const trp_text_entry *entry, trp_buf *text,
                         trp_buf *scratch, trp_error *err)
{
    const char *p = file->source.data + entry->start, *end = file->source.data + entry->stop;
    text->size = 0;
    trp_buf_room(text, 0);
    if (file->format == TRP_JSONL) {
        trp_json line = trp_json_over(p, (size_t)(end - p));
        if (file->prompt_field &&
            extract_json(line, file->prompt_field, "--prompt-field", text, scratch, err) < 0)
            return -1;
        int64_t prompt = (int64_t)text->size;
        return extract_json(line, file->field, "--field", text, scratch, err) < 0 ? -1 : prompt;
    }
    while (p < end) {
        const char *newline = memchr(p, '\n', (size_t)(end - p)), *stop = newline ? newline : end;
        bool whole_file = file->format == TRP_PLAIN;
        stop -= stop > p && stop[-1] == '\r' && (newline || !whole_file);
        if (whole_file || file->format == TRP_LINES)
            trp_buf_add(text, p, (size_t)(stop - p));
        else if (trp_json_peek(&(trp_json){p, stop, NULL}) != ';')
            add_letters(text, p, stop);
        if (whole_file && newline)
            trp_buf_puts(text, "\n");
        p = newline ? newline + 1 : end;
    }
    return 0;
}

int trp_text_blame(const trp_text_file *file, const trp_text_entry *entry, trp_error *err)
{
    return trp_fail_at(err, "%s: line %" PRId64, file->source.name, entry->line);
}

void trp_text_close(trp_text_file *file)
{
    trp_source_close(&file->source);
    trp_buf_free(&file->entries);
}

int trp_text_each_line(const char *path, trp_line_taker *take, void *context, trp_error *err)
{
    trp_text_file file = {.format = TRP_JSONL};
    trp_arena arena = {0};
    const trp_text_entry *lines;
    size_t count;
    int rc = trp_text_open(&file, path, err);
    while (rc >= 0 && (rc = trp_text_next(&file, &lines, &count, err)) > 0) {
        for (const trp_text_entry *line = lines; rc >= 0 && line < lines + count; line++) {
            trp_arena_reset(&arena);
            if ((rc = take(context, file.source.data + line->start, line->stop - line->start,
                           &arena, err)) < 0)
                trp_text_blame(&file, line, err);
        }
    }
    trp_arena_free(&arena);
    trp_text_close(&file);
    return rc;
}
