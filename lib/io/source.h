/* One input as a window of bytes. A regular file is mapped whole; anything else, and whatever is
 * compressed, is read into a buffer that grows as bytes arrive. Errors do not name the file. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/memory.h"
#include "io/child.h"
#include "io/codec.h"
#include "io/mapping.h"

/* The largest line and frame, in bytes. A mapped frame has no limit. */
typedef struct {
    size_t line, frame;
} trp_limits;

extern trp_limits trp_max;

enum { TRP_MAX_HEADER = 100000000 };

typedef struct trp_source {
    const char *name; /* for messages */
    const char *data; /* the bytes at hand; they may move whenever more are asked for */
    size_t size;
    bool ended;      /* no more will come */
    bool mapped;     /* bytes stay where they are until the source is closed */
    bool named_file; /* a regular file, opened by its name */
    bool is_frames;  /* begins as a safetensors file does; set by format/sniff.h */

    /* Private. */
    int fd;
    trp_buf buffer;
    trp_mapping map;
    bool pinned;
    trp_child child;
    int64_t consumed;
    trp_codec *codec;
    struct trp_source *compressed;
} trp_source;

/* Opens a file, or standard input for "-", without a look at its bytes; most callers want
 * trp_input_open of format/sniff.h. path is borrowed. Close the source even if this fails. */
TRP_CHECKED int trp_source_attach(trp_source *source, const char *path, trp_error *err);
void trp_source_close(trp_source *source);

/* If the bytes at hand begin as gzip or zstd data, makes the source yield the decompressed bytes
 * instead, and returns true. */
bool trp_source_decompress(trp_source *source);

/* Opens the output of a program; see child.h. If the program fails, so does the last read. */
TRP_CHECKED int trp_source_spawn(trp_source *source, const char *name, const char *const *argv,
                                 const char *extra, trp_error *err);

/* For a source that has not ended: waits for more bytes or for the end. */
TRP_CHECKED int trp_source_more(trp_source *source, trp_error *err);

/* Waits until size bytes are at hand. Returns 1, or 0 if the input ends first. */
TRP_CHECKED int trp_source_need(trp_source *source, size_t size, trp_error *err);

/* Finds where the line that starts at data[from] stops, after its newline if it has one. Returns 1,
 * or 0 if there is no such line, or if it is not all at hand and wait is false. */
TRP_CHECKED int trp_source_line(trp_source *source, size_t from, bool wait, size_t *stop,
                                trp_error *err);

/* Takes bytes off the window. They stay readable until more are asked for. */
void trp_source_skip(trp_source *source, size_t size);

/* For a source that is read at several places and never skipped: if it is mapped, gives back the
 * pages that have been read. They stay readable. */
void trp_source_release(const trp_source *source);

/* Lets the mapping of a mapped source outlive it, as the last item of maps. May be called again. */
void trp_source_pin(trp_source *source, trp_buf *maps);

/* How much of a file has been skipped, from 0 to 1; NaN if it is not mapped. */
double trp_source_share_read(const trp_source *source);
