/* The first lines of a text file, and what each looks like. sniff_text.h decides by these. */
#pragma once

#include "format/text_cursor.h"

enum { TRP_SAMPLE_LINES = 5 };

/* A line that is not blank, less the white space around it. Never empty. It lies in the source's
 * window, so it lasts until more is read. */
typedef struct {
    const char *p, *end;
    int64_t number;
} trp_sample;

/* The cursor's line, which must not be blank. */
trp_sample trp_sample_at(const trp_text_cursor *cursor);
/* Reads the first lines that are not blank. Returns their number, or -1. */
TRP_CHECKED int trp_sample_read(trp_source *source, trp_sample lines[static TRP_SAMPLE_LINES],
                                trp_error *err);

size_t trp_sample_count(trp_sample l, char c);
bool trp_sample_is_only(trp_sample l, char c);
/* Whether the line begins with first and ends with last. */
bool trp_sample_is_between(trp_sample l, char first, char last);

bool trp_sample_opens_object(trp_sample l);
bool trp_sample_opens_markup(trp_sample l);
/* The format whose records begin as this line does, or NULL. */
const char *trp_sample_record_format(trp_sample l);

/* Letters, gaps and stops. Of the lower case, only soft-masked bases count, unless any_case. */
bool trp_sample_is_sequence(trp_sample l, bool any_case);
/* ASCII without spaces, as proteins and SMILES are, or with a space after each character. */
bool trp_sample_has_no_words(trp_sample l);
/* The name of a format for sequences that opens with this line and is not read here, or NULL. */
const char *trp_sample_other_sequence_format(trp_sample first);

/* Whether a cell of the line is this name, apart from quotes and spaces around it. */
bool trp_sample_has_cell(trp_sample l, char delimiter, const char *name);
/* The --format for these lines if they look like a table, or NULL. */
const char *trp_sample_table_format(const trp_sample *lines, int count, const char *field);
