/* Reads at any offset of any number of files, through a few descriptors.
 *
 * It reads only the pages that are asked for. A mapping would not do: the kernel reads far ahead of
 * each fault, and allows a process only so many mappings. Errors name the file. */
#pragma once

#include "base/memory.h"

/* A regular file, or a range of one. Its address identifies it, so it must not move. */
typedef struct {
    const char *path;
    int fd;              /* a descriptor that stays open, for a file without a name; else -1 */
    int64_t start, size; /* of the range, in bytes; offsets count from start */
    int64_t modified;    /* in seconds */
} trp_file;

enum { TRP_MAX_OPEN_FILES = 64, TRP_CACHED_EXTENTS = 8 };

/* For one thread. A zeroed struct is empty. */
typedef struct {
    struct trp_open_file {
        const trp_file *file;
        int fd;
    } open[TRP_MAX_OPEN_FILES];
    size_t next_open;
    struct trp_extent {
        const trp_file *file;
        int64_t start, last_used;
        trp_buf bytes;
    } extents[TRP_CACHED_EXTENTS];
    int64_t reads;
} trp_file_cache;

/* Describes all of the file at path, which is borrowed. Returns 1, or 0 if it is no regular file.
 */
TRP_CHECKED int trp_file_open(trp_file_cache *cache, trp_file *file, const char *path,
                              trp_error *err);

/* Returns the bytes, which last until the cache's next call; or NULL. Fails if they lie past the
 * file's end, or if its size has changed. */
const char *trp_file_read(trp_file_cache *cache, const trp_file *file, int64_t offset, int64_t size,
                          trp_error *err);

/* Leaves the cache empty. */
void trp_file_cache_free(trp_file_cache *cache);
