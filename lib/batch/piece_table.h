/* A long list of pieces in a few bytes each, for the buffer of best fit.
 *
 * A piece is a few 64-bit words. Over a block of neighbours, each word is mostly constant or rises
 * steadily. So a block has a linear model of each word, base + index * slope, and stores only each
 * piece's residual, in as few bytes as the block's largest needs. No bit is lost. */
#pragma once

#include "batch/piece.h"

enum { TRP_TABLE_BLOCK = 256 };

/* A zeroed struct is empty. */
typedef struct {
    size_t count;
    trp_buf blocks;
    trp_arena arena;
} trp_piece_table;

/* The table's count must be a multiple of TRP_TABLE_BLOCK. */
void trp_piece_table_add(trp_piece_table *table, const trp_piece *pieces, size_t count);
void trp_piece_table_get(const trp_piece_table *table, size_t index, trp_piece *piece);
/* Leaves the table empty. */
void trp_piece_table_free(trp_piece_table *table);
