/* The texts of JSON, tables, FASTA, FASTQ and plain text files. One thread finds where each entry
 * lies, which is quick; any thread can then extract its text. */
#pragma once

#include "base/span.h"
#include "format/sniff_text.h"
#include "format/text_cursor.h"

/* The values of --format, for the first six of trp_text_format. */
extern const char *const trp_text_format_names[];

typedef struct {
    trp_text_options options;
    trp_text_format format;
    trp_source source;
    int64_t lines, count; /* before the next entry */
    size_t consumed;      /* bytes of the window that the entries given out cover */
    trp_buf entries;
} trp_text_file;

static inline bool trp_text_is_json(const trp_text_file *file)
{
    return file->format == TRP_JSONL || file->format == TRP_JSON_ARRAY_FILE ||
           file->format == TRP_ROWS;
}

/* Errors name the file, and the line if there is one. Close the file even if this fails. */
TRP_CHECKED int trp_text_open(trp_text_file *file, const char *path, trp_text_options options,
                              trp_error *err);

/* Waits for one entry, and gives it with those that are at hand, up to some megabytes. They last
 * until the next call. Returns 1, or 0 at the end. */
TRP_CHECKED int trp_text_next(trp_text_file *file, const trp_text_entry **entries, size_t *count,
                              trp_error *err);

/* Replaces the contents of text with the entry's; scratch is reused memory. Returns the size of the
 * prompt that it begins with, or -1. */
TRP_CHECKED int64_t trp_text_extract(const trp_text_file *file, const trp_text_entry *entry,
                                     trp_buf *text, trp_buf *scratch, trp_error *err);

/* For a file with options.columns: sets each of values to the JSON of that key in the entry, or to
 * a NULL span if it has none. scratch is reused memory. */
TRP_CHECKED int trp_text_values(const trp_text_file *file, const trp_text_entry *entry,
                                trp_span *values, trp_buf *scratch, trp_error *err);

/* For an entry that could not be extracted: true if the file is damaged there, so that other
 * entries may be lost too. err then describes the damage. */
bool trp_text_is_damaged(const trp_text_file *file, const trp_text_entry *entry, trp_error *err);

/* Puts the entry's location before err's message. Returns -1. */
int trp_text_add_location(const trp_text_file *file, const trp_text_entry *entry, trp_error *err);

void trp_text_close(trp_text_file *file);

/* Gives each line of a file of JSON lines, or of a folder of them, to take, with an arena that
 * lasts for that line, and puts the line's location before its errors. */
typedef int trp_line_taker(void *context, const char *line, size_t size, trp_arena *arena,
                           trp_error *err);
TRP_CHECKED int trp_text_each_line(const char *path, trp_line_taker *take, void *context,
                                   trp_error *err);
