/* One output. A regular file appears whole, at the commit, or not at all; standard output, a FIFO
 * or a device is written in place. Nothing is held back, so whatever is written is passed on. */
#pragma once

#include <stdbool.h>
#include <sys/uio.h>

#include "base/memory.h"

typedef struct trp_sink trp_sink;

/* NULL or "-" is standard output; a name that ends in .gz or .zst compresses. Opening a FIFO waits
 * for its reader. Free *sink even if this fails. Errors here name the file. */
TRP_CHECKED int trp_sink_open(trp_sink **sink, const char *path, trp_error *err);
/* Writes to a copy of the descriptor. name is for messages. */
TRP_CHECKED int trp_sink_open_descriptor(trp_sink **sink, int fd, const char *name, trp_error *err);
bool trp_sink_is_terminal(const trp_sink *sink);
/* Whether the bytes go to a regular file, uncompressed. */
bool trp_sink_is_plain_file(const trp_sink *sink);

/* Modifies parts. */
TRP_CHECKED int trp_sink_writev(trp_sink *sink, struct iovec *parts, size_t count, trp_error *err);
TRP_CHECKED int trp_sink_write(trp_sink *sink, const trp_buf *bytes, trp_error *err);

/* Ends the output, and waits until a file is on its disk. */
TRP_CHECKED int trp_sink_finish(trp_sink *sink, trp_error *err);
/* Finishes any unfinished sinks, and renames their files together; see atomic_file.h. NULL sinks
 * are skipped. */
TRP_CHECKED int trp_sinks_commit(trp_sink *const *sinks, size_t count, trp_error *err);
/* Discards a file that was not committed. */
void trp_sink_free(trp_sink *sink);
