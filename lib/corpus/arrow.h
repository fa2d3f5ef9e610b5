/* Parquet files, Arrow files, the folders of Hugging Face datasets, and CSV and TSV tables, which
 * the program arrow-cat reads for us. One process serves them all, in turn. */
#pragma once

#include "format/sniff_text.h"

/* Whether a source that was just attached to path is Parquet, Arrow or a datasets folder. */
bool trp_arrow_can_read(const trp_source *source, const char *path);

/* Replaces the source with arrow-cat's output, a stream of documents. field may be NULL, for the
 * usual column. */
TRP_CHECKED int trp_arrow_open(trp_source *source, const char *field, trp_strings keep,
                               trp_error *err);
/* The same for JSON lines with the keys that the options name; a row that cannot be read is a JSON
 * string that says why. table_format is csv or tsv, or NULL for Parquet and Arrow. */
TRP_CHECKED int trp_arrow_open_text(trp_source *source, const char *table_format,
                                    const trp_text_options *options, trp_error *err);
