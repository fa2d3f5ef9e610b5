/* The strategy best-fit: pieces collect in a buffer, which is bin-packed and shuffled. */
#pragma once

#include "batch/piece_table.h"
#include "batch/queue.h"

/* A zeroed struct is empty. The buffer's pieces are those of its table, and then the queue's
 * ungrouped ones. Each function that packs the buffer also emits its batches. */
typedef struct {
    size_t carried; /* how many of the first pieces are left over from the buffer before */
    int64_t tokens; /* of the other pieces */
    int64_t number; /* of this buffer, from 0; seeds its shuffle */
    trp_piece_table table;
} trp_fit_buffer;

/* Takes a piece, or all those of the group that it begins. Packs the buffer first if the piece
 * would pass --buffer-tokens. */
TRP_CHECKED int trp_fit_buffer_add(trp_fit_buffer *buffer, trp_queue *queue, const trp_piece *piece,
                                   trp_error *err);

/* Packs the buffer, but carries what fills no batch into the next epoch. */
TRP_CHECKED int trp_fit_buffer_end_epoch(trp_fit_buffer *buffer, trp_queue *queue, trp_error *err);

/* Packs the buffer, and carries nothing. */
TRP_CHECKED int trp_fit_buffer_flush(trp_fit_buffer *buffer, trp_queue *queue, bool drop_short,
                                     trp_error *err);
void trp_fit_buffer_free(trp_fit_buffer *buffer);
