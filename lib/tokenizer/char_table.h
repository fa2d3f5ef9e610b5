/* The ids of the ASCII characters that are a token by themselves wherever they stand, as residues
 * and bases are. Such text needs no search, no words and no cache. */
#pragma once

#include "base/span.h"

typedef struct {
    int32_t ids[256];        /* by byte; TRP_UNSET for any other character */
    uint8_t narrow_ids[128]; /* for the vector kernel; 0xff if the id is unset or does not fit */
} trp_char_table;

/* A table with no characters. */
trp_char_table *trp_char_table_new(trp_arena *arena);
/* byte is below 128, and id may be TRP_UNSET. */
void trp_char_table_set(trp_char_table *table, uint8_t byte, int32_t id);

/* Appends the int32_t ids of the bytes from p on, and returns the first that the table lacks. */
const char *trp_char_table_encode(const trp_char_table *table, const char *p, const char *end,
                                  trp_buf *ids);
