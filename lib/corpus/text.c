#include "corpus/text.h"

#include <inttypes.h>

#include "corpus/arrow.h"
#include "corpus/folder.h"
#include "format/json_array.h"
#include "format/sniff.h"

const char *const trp_text_format_names[] = {"jsonl", "fasta", "fastq", "text", "csv", "tsv", NULL};

enum { CHUNK_BYTES = 8 << 20, CHUNK_ENTRIES = 1 << 16 };

static size_t count_nonspace(const trp_text_cursor *cursor)
{
    size_t n = 0;
    for (size_t i = cursor->start; i < cursor->stop; i++)
        n += trp_is_nonspace(cursor->source->data[i]);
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
        [TRP_JSONL] = find_line,  [TRP_FASTA] = find_fasta,
        [TRP_FASTQ] = find_fastq, [TRP_PLAIN] = find_plain,
        [TRP_LINES] = find_line,  [TRP_JSON_ARRAY_FILE] = trp_json_array_next,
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

int trp_text_add_location(const trp_text_file *file, const trp_text_entry *entry, trp_error *err)
{
    if (file->format == TRP_ROWS)
        return trp_fail_at(err, "%s: row %" PRId64, file->source.name, entry->number);
    if (file->format == TRP_JSON_ARRAY_FILE)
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
