/* Tells the format of a text file. Plain text is what is left, and is one document, so whatever
 * looks like many documents brings a warning. */
#pragma once

#include "io/source.h"

typedef enum {
    TRP_JSONL,
    TRP_FASTA,
    TRP_FASTQ,
    TRP_PLAIN,
    TRP_CSV,
    TRP_TSV,
    TRP_LINES,
    TRP_JSON_ARRAY_FILE,
    TRP_ROWS, /* what arrow-cat makes of a table, Parquet or Arrow */
} trp_text_format;

/* What the user has said of the input. */
typedef struct {
    int format;               /* a trp_text_format, or TRP_UNSET to go by content and name */
    const char *field;        /* the key or column of the text; NULL to read only JSON lines */
    const char *prompt_field; /* or NULL; its text stands before that of field */
    /* If any: the keys to read in place of those two, whose values may be any JSON, or absent. */
    trp_strings columns;
    trp_strings keep;   /* the names of the document fields to read */
    bool needs_fields;  /* the user has named a field, which rules out FASTA and text */
    int64_t vocab_size; /* or 0; shows whether the user expects sequences or prose */
    bool by_line;       /* plain text, in which each line is a document */
} trp_text_options;

/* Returns the format of an unwrapped source, and consumes nothing. Warns if the format is
 * ambiguous, and fails where content and name disagree. options->field must be set. */
TRP_CHECKED int trp_sniff_text(trp_source *source, const trp_text_options *options, trp_error *err);
