/* The frames of a tensor stream; trainpipe-stream(5) is the format. */
#pragma once

#include <sys/uio.h>

#include "format/stream_index.h"
#include "io/source.h"
#include "record/record.h"

/* A reader's position. A zeroed struct is at the start. */
typedef struct {
    int64_t next;  /* the number that the next frame must have; 0 outside a stream */
    int64_t read;  /* frames and plain files so far */
    bool in_place; /* set by the caller: input_ids of U8 or U16 are not converted */
} trp_stream;

/* Reads and checks the next frame or plain safetensors file, passing over end frames. Returns 1, or
 * 0 at a proper end. The record lasts until the source is next read; documents are validated and
 * converted. */
TRP_CHECKED int trp_stream_next(trp_stream *stream, trp_source *source, trp_record *record,
                                trp_arena *arena, trp_error *err);

/* Whether the CRC-32 of the data is these eight hex digits. */
bool trp_has_crc(const char *data, size_t size, const char *digits);
/* Whether a frame agrees with its crc32, and a frame's first 8 + H bytes with its header_crc32. */
bool trp_frame_is_intact(const char *frame, size_t size);
bool trp_header_is_intact(const char *frame, size_t size);

/* Bytes to write, which may borrow from a record. */
typedef struct {
    struct iovec *parts;
    size_t count;
} trp_encoded;

/* The frame with this number for a record. Its header goes in text. A seekable frame, for documents
 * only, has the checksums of its parts, and ids of two bytes if they fit. */
trp_encoded trp_stream_encode(const trp_record *record, int64_t number, bool seekable,
                              trp_buf *text, trp_arena *arena);
/* The end frame, which holds the index unless that is NULL. */
trp_encoded trp_stream_encode_end(trp_stream_index *index, int64_t number, trp_buf *text,
                                  trp_arena *arena);
