/* A temporary file without a name, in TMPDIR, for data that must outlive its input but not take up
 * memory. A zeroed struct is empty; the file is made on first use. */
#pragma once

#include "io/mapping.h"

typedef struct {
    int fd;
    trp_buf maps; /* trp_mapping: the parts of the file, in order */
    size_t size;  /* of all the parts */
    size_t room;  /* at the end of the last */
} trp_spool;

/* Copies size bytes to the file, and points *data at the copy, which is mapped until the spool is
 * freed and may be unaligned. */
TRP_CHECKED int trp_spool_put(trp_spool *spool, const void **data, size_t size, trp_error *err);
void trp_spool_free(trp_spool *spool);

/* Returns the descriptor of another such file, for the caller to write and close. */
TRP_CHECKED int trp_temporary_file(trp_error *err);

/* Such a file that is never mapped, so that its pages do not count as the process's memory. A
 * zeroed struct is empty. */
typedef struct {
    bool open;
    int fd;
    size_t size; /* up to the last byte written; set it to 0 to use the file again */
} trp_scratch_file;

TRP_CHECKED int trp_scratch_file_write(trp_scratch_file *file, size_t offset, const void *data,
                                       size_t size, trp_error *err);
TRP_CHECKED int trp_scratch_file_read(const trp_scratch_file *file, size_t offset, void *data,
                                      size_t size, trp_error *err);
void trp_scratch_file_close(trp_scratch_file *file);
