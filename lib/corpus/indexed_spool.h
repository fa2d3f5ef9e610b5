/* Writes what an input lacks to be an indexed file. All goes to one temporary file, whose
 * descriptor *spool is, or -1 before the first call. */
#pragma once

#include "corpus/tokens.h"
#include "io/file_cache.h"

/* The U64 end of each document of an open token file. Errors do not name that file. */
TRP_CHECKED int trp_spool_ends(int *spool, trp_token_file *tokens, trp_file *ends, trp_error *err);

/* All documents of any input, as a tensor stream with an index. path is borrowed. */
TRP_CHECKED int trp_spool_stream(int *spool, const char *path, const trp_read_options *options,
                                 trp_file *stream, trp_error *err);
