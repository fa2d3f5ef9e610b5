/* Reads one safetensors file from a source, be it a checkpoint or a frame of a stream. */
#pragma once

#include "io/source.h"
#include "record/record.h"

/* The __metadata__ strings that streams and distributed checkpoints use; NULL when absent. */
typedef struct {
    const char *trainpipe, *crc32, *frame, *kind, *meta, *dcp_sharding_info;
    const char *block_crc32, *uniform;
} trp_frame_keys;

typedef struct {
    trp_record record; /* its tensors have no data, and it has no meta yet */
    int64_t *starts;   /* for each tensor, where it begins in the data */
    int64_t data_size;
    trp_frame_keys keys;
} trp_safetensors_header;

/* Parses the JSON of a header. The result borrows nothing from the text. */
TRP_CHECKED int trp_safetensors_parse(trp_safetensors_header *header, const char *text,
                                      size_t length, trp_arena *arena, trp_error *err);

/* Reads the file that starts the source's window, and leaves all *size bytes of it in the window.
 * The tensors are sorted by name and point into the window; the record has no meta yet. */
TRP_CHECKED int trp_safetensors_read(trp_source *source, trp_record *record, trp_frame_keys *keys,
                                     size_t *size, trp_arena *arena, trp_error *err);
