/* Opens inputs as indexed files, and makes what is missing for those that are none. */
#pragma once

#include "corpus/indexed.h"

/* What a set of open files share. It must outlast them. */
typedef struct {
    trp_indexed_cache *caches; /* one for each thread of the pool */

    /* Private. */
    trp_arena *arenas; /* likewise */
    int spool;         /* a temporary file, or -1 */
} trp_indexed_set;

trp_indexed_set trp_indexed_set_make(void);
void trp_indexed_set_free(trp_indexed_set *set);

/* Opens files whose path and options are set, and which must not move afterwards. An array without
 * an index is scanned, and any other input that cannot seek is copied to a temporary file, each
 * with a notice. Without fingerprints, no id of a file that has an index is read. */
TRP_CHECKED int trp_indexed_open_all(trp_indexed_set *set, trp_indexed_file *files, size_t count,
                                     bool fingerprints, trp_error *err);

/* Opens one such file if that takes no pass over its ids. False if not, or if it has a fault. */
bool trp_indexed_try_open(trp_indexed_set *set, trp_indexed_file *file);
