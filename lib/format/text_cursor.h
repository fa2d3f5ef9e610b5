/* A cursor over the lines in the window of a source. It consumes nothing, so it can look ahead. */
#pragma once

#include "base/json.h"
#include "base/utf8.h"
#include "io/source.h"

/* Where the text of one document lies. */
typedef struct {
    size_t start, stop;   /* in the source's window */
    int64_t line, number; /* from 1, and from 0 */
    size_t header;        /* where the header of FASTA or FASTQ begins; it ends at start */
} trp_text_entry;

typedef struct {
    trp_source *source;
    bool wait;          /* for more input, if need be */
    bool starved;       /* stopped, without wait, at a line that has not all arrived */
    bool in_array;      /* past the first item of a JSON array */
    size_t start, stop; /* of the current line, less a byte-order mark */
    int64_t line;
} trp_text_cursor;

/* A cursor before the first line, which waits for input. */
static inline trp_text_cursor trp_cursor_new(trp_source *source)
{
    return (trp_text_cursor){.source = source, .wait = true};
}

/* Moves to the next line. Returns 1, or 0 at the end of the input or when starved. */
static inline int trp_cursor_next_line(trp_text_cursor *cursor, trp_error *err)
{
    size_t stop;
    int rc = trp_source_line(cursor->source, cursor->stop, cursor->wait, &stop, err);
    cursor->starved = rc == 0 && !cursor->source->ended;
    cursor->line += rc != 0;
    if (rc <= 0)
        return rc;
    const char *data = cursor->source->data;
    cursor->start = (size_t)(trp_utf8_skip_bom(data + cursor->stop, data + stop) - data);
    cursor->stop = stop;
    return 1;
}

/* The first byte of the line that is not white space, or -1. */
static inline int trp_cursor_first_char(const trp_text_cursor *cursor)
{
    return trp_json_peek(&(trp_json){cursor->source->data + cursor->start,
                                     cursor->source->data + cursor->stop, NULL});
}

/* As trp_cursor_next_line, but passes over blank lines. */
static inline int trp_cursor_next_nonblank(trp_text_cursor *cursor, trp_error *err)
{
    int rc;
    while ((rc = trp_cursor_next_line(cursor, err)) > 0 && trp_cursor_first_char(cursor) < 0)
        ;
    return rc;
}

/* As !isspace in the C locale, but without a table, so that loops over it vectorise. */
static inline bool trp_is_nonspace(char c)
{
    return c != ' ' && (uint8_t)(c - '\t') > '\r' - '\t';
}

static inline bool trp_opens_fasta_comment(int lead)
{
    return lead == ';' || lead == '#';
}

/* Fails if the entry that begins at start and reaches to the cursor is over the limit. */
static inline int trp_cursor_check_size(const trp_text_cursor *cursor, size_t start, trp_error *err)
{
    if (cursor->stop - start > trp_max.line)
        return trp_fail(err,
                        "the document is longer than the limit of %zu bytes, which "
                        "TRAINPIPE_MAX_RECORD raises",
                        trp_max.line);
    return 0;
}
