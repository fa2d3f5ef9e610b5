#include "tokenizer/char_table.h"

#include "simd/kernel.h"

trp_char_table *trp_char_table_new(trp_arena *arena)
{
    trp_char_table *table = trp_arena_alloc(arena, 1, sizeof *table);
    for (size_t byte = 0; byte < TRP_COUNT(table->ids); byte++)
        table->ids[byte] = TRP_UNSET;
    memset(table->narrow_ids, 0xff, sizeof table->narrow_ids);
    return table;
}

void trp_char_table_set(trp_char_table *table, uint8_t byte, int32_t id)
{
    table->ids[byte] = id;
    table->narrow_ids[byte] = (uint8_t)TRP_MIN((uint32_t)id, 0xff);
}

const char *trp_char_table_encode(const trp_char_table *table, const char *p, const char *end,
                                  trp_buf *ids)
{
    if (p == end || table->ids[(uint8_t)*p] == TRP_UNSET)
        return p;
    size_t size = (size_t)(end - p);
    int32_t *out = (void *)trp_buf_room(ids, size * sizeof *out);
    size_t n = trp_kernel->lookup_bytes(table->narrow_ids, p, size, out);
    for (int32_t id; n < size && (id = table->ids[(uint8_t)p[n]]) != TRP_UNSET; n++)
        out[n] = id;
    ids->size += n * sizeof *out;
    return p + n;
}
