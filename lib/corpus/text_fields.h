/* The document fields of the entries of a text file: the keys or columns that options.keep names,
 * or the name and description in a header of FASTA or FASTQ. */
#pragma once

#include "corpus/text.h"
#include "record/documents.h"

/* One thread's fields. A zeroed struct has none. */
typedef struct {
    trp_buf texts; /* const char *: for each entry since the last clear */
    int64_t
        lacking[TRP_MAX_KEPT]; /* for each kept name, all entries that got null for want of it */

    /* Private. */
    trp_buf scratch;
    trp_arena arena;
} trp_text_fields;

/* A usage error if the format of the open file cannot have the kept fields. */
TRP_CHECKED int trp_text_fields_check(const trp_text_file *file, trp_error *err);

/* Adds the fields of an entry whose text has been extracted. A failure adds nothing. */
TRP_CHECKED int trp_text_fields_add(trp_text_fields *fields, const trp_text_file *file,
                                    const trp_text_entry *entry, trp_error *err);
void trp_text_fields_clear(trp_text_fields *fields);
void trp_text_fields_free(trp_text_fields *fields);

/* Warns of the names that some of the entries lacked, and fails if all lacked one. lacking is the
 * sum over all threads. */
TRP_CHECKED int trp_text_fields_report(trp_strings keep, const int64_t *lacking, int64_t entries,
                                       trp_error *err);
