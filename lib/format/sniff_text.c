#include "format/sniff_text.h"

#include <inttypes.h>

#include "base/notice.h"
#include "format/extension.h"
#include "format/json_array.h"
#include "format/sniff.h"
#include "format/text_sample.h"

enum {
    MAX_WARNINGS = 10,        /* a folder may have a million files */
    MAX_ALPHABET = 255,       /* a smaller vocabulary has no id for a newline */
    MAX_RESIDUE_VOCAB = 1024, /* no vocabulary for sequences of single residues is larger */
};

typedef struct {
    trp_source *source;
    const trp_text_options *options;
    trp_extension extension;
} text_input;

/* False if the name promises another format, or compression that the content lacks. */
static bool may_be_plain(const text_input *input)
{
    const trp_source *source = input->source;
    return (input->extension == TRP_NAMED_OTHER || input->extension == TRP_NAMED_TEXT ||
            input->extension == TRP_NAMED_MARKUP) &&
           (source->codec || trp_uncompressed_name_length(source->name) == strlen(source->name));
}

static void warn(const text_input *input, const char *warning)
{
    static int given;
    if (given < MAX_WARNINGS)
        trp_notice("%s: %s%s", input->source->name, warning,
                   ++given == MAX_WARNINGS ? " (further files like this are not named)" : "");
}

static bool expects_sequences(const text_input *input)
{
    return input->options->vocab_size && input->options->vocab_size <= MAX_ALPHABET;
}

/* Whether each line may be a sequence. The first of several may be a title. */
static bool is_sequence_list(const text_input *input, const trp_sample *lines, int count)
{
    if (count == 1 && !trp_sample_count(lines[0], '\r'))
        return false;
    if (expects_sequences(input))
        return true;
    for (int i = count > 2; i < count; i++)
        if (!trp_sample_has_no_words(lines[i]))
            return false;
    return true;
}

/* Appends why the file may not be plain text, and what to do; or nothing, if there is no sign. */
static void describe_other_format(const text_input *input, const trp_sample *lines, int count,
                                  trp_buf *warning)
{
    for (const trp_sample *l = lines + 1; l < lines + count; l++) {
        if (trp_sample_record_format(*l)) {
            trp_buf_printf(warning, "line %" PRId64 " looks like %s; remove the lines before that",
                           l->number, trp_sample_record_format(*l));
            return;
        }
    }
    int comments = 0;
    while (comments < count - 2 && *lines[comments].p == '#')
        comments++;
    const char *table =
        trp_sample_table_format(lines + comments, count - comments, input->options->field);
    const char *other = trp_sample_other_sequence_format(lines[0]);
    if (trp_sample_opens_markup(lines[0]) && input->extension != TRP_NAMED_MARKUP)
        trp_buf_puts(warning,
                     "it looks like HTML or XML, which a failed download leaves; fetch it again");
    else if (other)
        trp_buf_printf(warning, "it looks like %s; convert it to FASTA", other);
    else if (trp_sample_is_only(lines[0], '[') ||
             (trp_sample_is_between(lines[0], '[', ']') &&
              (count == 1 || trp_sample_is_between(lines[1], '[', ']'))))
        trp_buf_puts(warning, "it looks like a JSON array; say --format jsonl if that holds texts");
    else if (table)
        trp_buf_printf(warning, "it looks like a table; say --format %s", table);
    else if (count > 1 && trp_sample_is_between(lines[0], '"', '"') &&
             trp_sample_is_between(lines[1], '"', '"'))
        trp_buf_puts(warning, "its lines look like JSON strings; jq -s makes an array of them");
    else if (is_sequence_list(input, lines + comments, count - comments))
        trp_buf_puts(warning, "each line may be a sequence of its own; say --lines");
    else if (input->extension == TRP_NAMED_SEQUENCES)
        trp_buf_puts(warning, "it is named as FASTA or FASTQ; begin it with a header");
    else if (!may_be_plain(input))
        trp_buf_puts(warning, "its name is that of a compressed or binary file; check its content");
}

static int take_as_plain(const text_input *input, trp_error *err)
{
    trp_sample lines[TRP_SAMPLE_LINES];
    trp_buf warning = {0};
    int count = trp_sample_read(input->source, lines, err);
    trp_buf_puts(&warning, "it is read as one document of plain text, though ");
    size_t opening = warning.size;
    if (count > 0)
        describe_other_format(input, lines, count, &warning);
    if (warning.size > opening) {
        trp_buf_puts(&warning, ", or say --format text");
        warn(input, trp_buf_text(&warning));
    }
    trp_buf_free(&warning);
    return count < 0 ? -1 : TRP_PLAIN;
}

/* Whether FASTA begins at the cursor's line, or after the comments there. Returns 1 or 0. Markdown
 * too may have a '#' and then a '>', so after a '#' the first record must look like a sequence. */
static int opens_fasta(const text_input *input, trp_text_cursor cursor, trp_error *err)
{
    bool sure = true;
    int rc = 1;
    for (; rc > 0 && trp_opens_fasta_comment(trp_cursor_first_char(&cursor));
         rc = trp_cursor_next_nonblank(&cursor, err))
        sure &= trp_cursor_first_char(&cursor) == ';';
    if (rc <= 0 || trp_cursor_first_char(&cursor) != '>')
        return TRP_MIN(rc, 0);
    if (sure || input->extension == TRP_NAMED_SEQUENCES)
        return 1;
    trp_sample header = trp_sample_at(&cursor);
    bool quotation = header.end - header.p > 1 && header.p[1] == ' ';
    int count = 0;
    for (; count < TRP_SAMPLE_LINES && (rc = trp_cursor_next_nonblank(&cursor, err)) > 0; count++) {
        trp_sample l = trp_sample_at(&cursor);
        if (count && *l.p == '>')
            break;
        if (!trp_sample_is_sequence(l, expects_sequences(input) && !quotation) &&
            !(count && trp_opens_fasta_comment(*l.p)))
            return 0;
    }
    return rc < 0 ? -1 : count > 0;
}

/* For a file that does not begin as JSON, though its name or --field says that it is. Accepts a bad
 * first record, but refuses another format, of which --on-error skip would skip every line. */
static int expect_json(const text_input *input, trp_error *err)
{
    trp_sample lines[TRP_SAMPLE_LINES];
    int count = trp_sample_read(input->source, lines, err);
    if (count < 0)
        return -1;
    for (int i = 0; i < count; i++)
        if (trp_sample_opens_object(lines[i]))
            return TRP_JSONL;
    const char *table = trp_sample_table_format(lines, count, input->options->field);
    if (table)
        return trp_fail(err, "this is not JSON, and looks like a table; say --format %s", table);
    if (input->extension == TRP_NAMED_JSON)
        return trp_fail(err, "it is named as JSON, but holds neither JSON objects nor an array; "
                             "--format text or --lines reads plain text");
    return TRP_JSONL;
}

static int refuse_markup(trp_error *err)
{
    return trp_fail(err,
                    "this is HTML or XML; did its download fail? --format text reads it as it is");
}

/* Under --lines. Only the first line is looked at, so that no document waits for a later one. */
static int take_as_lines(const text_input *input, trp_error *err)
{
    trp_text_cursor cursor = trp_cursor_new(input->source);
    int rc = trp_cursor_next_nonblank(&cursor, err);
    if (rc <= 0)
        return rc < 0 ? trp_fail_at(err, "line %" PRId64, cursor.line) : TRP_LINES;
    trp_sample first = trp_sample_at(&cursor);
    bool markup = trp_sample_opens_markup(first) && input->extension != TRP_NAMED_MARKUP;
    if (markup && !may_be_plain(input))
        return refuse_markup(err);
    bool table = input->extension == TRP_NAMED_CSV || input->extension == TRP_NAMED_TSV ||
                 trp_sample_has_cell(first, ',', input->options->field) ||
                 trp_sample_has_cell(first, '\t', input->options->field);
    const char *format = markup                               ? "HTML or XML"
                         : input->extension == TRP_NAMED_JSON ? "JSON"
                         : table                              ? "a table"
                         : input->extension == TRP_NAMED_SEQUENCES && *first.p == '@'
                             ? "FASTQ"
                             : trp_sample_record_format(first);
    if (format) {
        trp_buf warning = {0};
        trp_buf_printf(&warning,
                       "each line is read as plain text, though it looks like %s; leave out "
                       "--lines, or add --format text",
                       format);
        warn(input, trp_buf_text(&warning));
        trp_buf_free(&warning);
    }
    return TRP_LINES;
}

/* Whether the value here is an array or object with more than one item. */
static bool is_collection(trp_json json)
{
    int c = trp_json_peek(&json);
    bool has_item =
        c == '[' ? trp_json_element(&json, 0) : c == '{' && trp_json_member(&json, 0, NULL);
    return has_item && trp_json_skip(&json, 1) && trp_json_peek(&json) == ',';
}

/* A file of one object without a text may be no bad record, but a whole table or a server's reply,
 * which --on-error skip must not pass over. cursor is at the first line. */
static int check_single_object(const text_input *input, trp_text_cursor cursor, trp_error *err)
{
    trp_sample first = trp_sample_at(&cursor);
    trp_json json = {first.p, first.end, NULL};
    trp_buf key = {0};
    const char *collection = NULL;
    bool has_field = false, has_error = false;
    for (size_t i = 0; !has_field && trp_json_member(&json, i, &key); i++) {
        has_field = trp_same(key.data, input->options->field);
        if (has_field && input->options->columns.count) /* a list is what it should hold */
            break;
        has_error |= i == 0 && trp_same(key.data, "error");
        if (has_field || trp_same(key.data, "data"))
            collection = !is_collection(json) ? NULL : has_field ? input->options->field : "data";
        if (!has_field && !trp_json_skip(&json, 1))
            break;
    }
    trp_buf_free(&key);
    if (!collection && (has_field || !has_error))
        return 0;
    int rc = trp_cursor_next_nonblank(&cursor, err);
    if (rc != 0)
        return TRP_MIN(rc, 0);
    if (!collection)
        return trp_fail(err, "this is one JSON object with an \"error\"; did its download fail?");
    return trp_fail(err,
                    "this is one JSON object with many records in \"%s\"; jq '[.[\"%s\"][]]' takes "
                    "them out, and pandas writes JSON lines with orient=\"records\", lines=True",
                    collection, collection);
}

static int sniff_lines(const text_input *input, trp_error *err)
{
    trp_source *source = input->source;
    trp_text_cursor cursor = trp_cursor_new(source);
    int rc = trp_cursor_next_nonblank(&cursor, err);
    bool table = input->extension == TRP_NAMED_CSV || input->extension == TRP_NAMED_TSV;
    bool wants_json = input->options->format == TRP_JSONL;
    if (rc <= 0)
        return rc < 0 ? -1 : TRP_JSONL;
    trp_sample first = trp_sample_at(&cursor);
    if (trp_sample_is_only(first, '{'))
        return trp_fail(err, "a JSON object spans several lines; jq -c . puts each on one, "
                             "jq -c '.KEY[]' takes a list out of it, and --format text reads "
                             "plain text");
    if (table ? trp_sample_opens_object(first) : *first.p == '{')
        return check_single_object(input, cursor, err) < 0 ? -1 : TRP_JSONL;
    if (trp_sample_opens_markup(first) &&
        (wants_json || input->options->needs_fields || !may_be_plain(input)))
        return refuse_markup(err);
    if (wants_json)
        return TRP_JSONL;
    if (table)
        return input->extension == TRP_NAMED_CSV ? TRP_CSV : TRP_TSV;
    if (input->extension == TRP_NAMED_ARROW)
        return trp_fail(err, "it is named as Parquet or Arrow, but is neither; --format text reads "
                             "it as it is");
    if (input->extension == TRP_NAMED_JSON || input->options->needs_fields)
        return expect_json(input, err);
    if (input->extension == TRP_NAMED_SEQUENCES &&
        trp_check_line_ends(source->data + cursor.start, source->data + cursor.stop, err) < 0)
        return -1;
    if (*first.p == '@')
        return TRP_FASTQ;
    bool titled =
        *first.p == '#' && input->extension != TRP_NAMED_SEQUENCES && !expects_sequences(input);
    if ((rc = opens_fasta(input, cursor, err)) <= 0)
        return rc < 0 ? -1 : take_as_plain(input, err);
    /* A quotation opens as FASTA does, and a title as its comments do. */
    if (titled || input->options->vocab_size > MAX_RESIDUE_VOCAB)
        warn(input,
             "it is read as FASTA, without its '>' lines and white space; say --format fasta "
             "or --format text");
    return TRP_FASTA;
}

int trp_sniff_text(trp_source *source, const trp_text_options *options, trp_error *err)
{
    const text_input input = {
        .source = source, .options = options, .extension = trp_extension_of(source->name)};
    if (options->by_line)
        return options->format == TRP_PLAIN ? TRP_LINES : take_as_lines(&input, err);
    if (options->format != TRP_UNSET && options->format != TRP_JSONL)
        return options->format;
    bool is_json =
        input.extension == TRP_NAMED_JSON || options->format == TRP_JSONL || options->needs_fields;
    int rc = trp_json_array_begins(source, is_json, err);
    return rc < 0 ? -1 : rc ? TRP_JSON_ARRAY_FILE : sniff_lines(&input, err);
}
