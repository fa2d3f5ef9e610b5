/* Reads parts of one frame of a stream in a file, and checks each part that it reads. Errors name
 * the file. */
#pragma once

#include "format/safetensors.h"
#include "io/file_cache.h"

/* A zeroed struct shows no frame. */
typedef struct {
    const trp_file *file;          /* NULL unless the rest is set */
    int64_t start, end;            /* in the file */
    trp_safetensors_header header; /* with the frame's meta */
    trp_arena arena;
} trp_frame_view;

/* Moves the view to the frame that begins at start, unless it is there. Fails if the frame is of
 * another kind. */
TRP_CHECKED int trp_frame_view_open(trp_frame_view *view, trp_file_cache *cache,
                                    const trp_file *file, int64_t start, const char *kind,
                                    trp_error *err);

/* Returns count elements of one of the header's tensors, from first on; or NULL. They last until
 * the cache's next call, and may be unaligned. */
const void *trp_frame_view_read(const trp_frame_view *view, trp_file_cache *cache,
                                const trp_tensor *tensor, int64_t first, int64_t count,
                                trp_error *err);

void trp_frame_view_free(trp_frame_view *view);
