/* Parquet files, Arrow files and the folders of Hugging Face datasets, which the program arrow-cat
 * reads for us. */
#pragma once

#include "io/source.h"

/* Whether a source that was just attached to path is one of those. */
bool trp_arrow_recognises(const trp_source *source, const char *path);

/* Replaces the source with arrow-cat's output: a stream of documents, or with text, JSON lines that
 * have it under field. field may be NULL, for the usual column. */
TRP_CHECKED int trp_arrow_open(trp_source *source, const char *field, trp_strings keep, bool text,
                               trp_error *err);
