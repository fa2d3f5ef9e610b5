/* Copies of pieces' tokens that outlast their record: in an arena, or as bytes for a file. In all
 * of these, columns is how many a trp_columns has: TRP_KNOWN_FIELDS and the kept ones. */
#pragma once

#include "batch/piece.h"

/* Points the pieces at copies in the arena of their columns, tokens and document fields. Unread
 * pieces stay as they are, and so do the tokens of borrowed ones. */
void trp_pieces_retain(trp_piece *pieces, size_t count, size_t columns, trp_arena *arena);

/* Appends the pieces and all that they need, borrowed tokens too. Only this process can load them.
 */
void trp_pieces_save(const trp_piece *pieces, size_t count, size_t columns, trp_buf *bytes,
                     trp_arena *scratch);
/* Makes the count pieces that were saved, within the bytes, which are aligned to 8. */
const trp_piece *trp_pieces_load(char *bytes, size_t count, size_t columns);
