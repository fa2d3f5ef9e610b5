#include "batch/piece_table.h"

enum { WORDS = sizeof(trp_piece) / sizeof(uint64_t) };

/* Word w of piece i is base[w] + i * slope[w] + the bytes of row i at offset[w], under mask[w].
 * All of that is modulo 2^64. */
typedef struct {
    uint64_t base[WORDS], slope[WORDS], mask[WORDS];
    uint8_t offset[WORDS], row_size;
    const char *rows;
} block;

static uint64_t word_of(const trp_piece *piece, size_t w)
{
    uint64_t word;
    memcpy(&word, (const char *)piece + w * sizeof word, sizeof word);
    return word;
}

/* Fits word w: the slope from the first piece to the last, and a base that leaves no residual
 * negative. */
static void fit_line(block *b, size_t w, const trp_piece *pieces, size_t count)
{
    uint64_t first = word_of(pieces, w), line = first;
    int64_t rise = (int64_t)(word_of(&pieces[count - 1], w) - first), least = 0, most = 0;
    uint64_t slope = (uint64_t)(rise / (int64_t)TRP_MAX(count - 1, 1));
    for (size_t i = 0; i < count; i++, line += slope) {
        int64_t residual = (int64_t)(word_of(&pieces[i], w) - line);
        least = TRP_MIN(least, residual);
        most = TRP_MAX(most, residual);
    }
    b->base[w] = first + (uint64_t)least;
    b->slope[w] = slope;
    b->offset[w] = b->row_size;
    for (; b->mask[w] < (uint64_t)most - (uint64_t)least; b->row_size++)
        b->mask[w] = b->mask[w] << 8 | 0xff;
}

static void add_block(trp_piece_table *table, const trp_piece *pieces, size_t count)
{
    block b = {0};
    for (size_t w = 0; w < WORDS; w++)
        fit_line(&b, w, pieces, count);
    /* Whole words are stored and loaded, so each overlaps the next, and the last needs room. */
    char *row = trp_arena_zeroed(&table->arena, count * b.row_size + sizeof(uint64_t), 1);
    b.rows = row;
    for (size_t i = 0; i < count; i++, row += b.row_size)
        for (size_t w = 0; w < WORDS; w++) {
            uint64_t residual = word_of(&pieces[i], w) - b.base[w] - i * b.slope[w];
            memcpy(row + b.offset[w], &residual, sizeof residual);
        }
    trp_buf_add(&table->blocks, &b, sizeof b);
}

void trp_piece_table_add(trp_piece_table *table, const trp_piece *pieces, size_t count)
{
    for (size_t i = 0; i < count; i += TRP_TABLE_BLOCK)
        add_block(table, pieces + i, TRP_MIN(count - i, TRP_TABLE_BLOCK));
    table->count += count;
}

void trp_piece_table_get(const trp_piece_table *table, size_t index, trp_piece *piece)
{
    const block *b = &TRP_ITEMS(table->blocks, block)[index / TRP_TABLE_BLOCK];
    size_t i = index % TRP_TABLE_BLOCK;
    const char *row = b->rows + i * b->row_size;
    for (size_t w = 0; w < WORDS; w++) {
        uint64_t word;
        memcpy(&word, row + b->offset[w], sizeof word);
        word = b->base[w] + i * b->slope[w] + (word & b->mask[w]);
        memcpy((char *)piece + w * sizeof word, &word, sizeof word);
    }
}

void trp_piece_table_free(trp_piece_table *table)
{
    trp_buf_free(&table->blocks);
    trp_arena_free(&table->arena);
    table->count = 0;
}
