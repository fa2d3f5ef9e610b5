/* The part of vector.c that multiplies matrices. */
#pragma once

#include "base/util.h"
#include "simd/kernel.h"
#include "simd/simd.h"

/* The tile of sums that stays in registers. AVX2 has only 16 of those; on NEON, gcc keeps each
 * row's value of a in one as well. */
#if defined TRP_ISA_avx512
enum { TILE_ROWS = 6, TILE_VECTORS = 4 };
#elif defined TRP_ISA_avx2
enum { TILE_ROWS = 6, TILE_VECTORS = 2 };
#else
enum { TILE_ROWS = 4, TILE_VECTORS = 4 };
#endif
enum { PANEL = TILE_VECTORS * FLOATS, PREFETCH_STEP = 8 };
_Static_assert(TRP_MAX_PANEL % PANEL == 0 && TRP_STRIP_ROWS % TILE_ROWS == 0, "whole tiles");

/* A loop that is unrolled in full, so that the arrays it indexes can live in registers. */
#ifdef __clang__
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif
#define UNROLLED_FOR(i, count) UNROLL for (size_t i = 0; (i) < (count); (i)++)

INLINE void prefetch_line(trp_prefetch *p)
{
    if (p->row >= p->end)
        return;
    __builtin_prefetch((const void *)(p->row + p->done), 0, 2);
    p->done += 64;
    if (p->done >= p->row_bytes) {
        p->row += p->stride;
        p->done = 0;
    }
}

/* Adds a column of a, times a row of b, to the sums. */
INLINE void add_outer_product(vf32 sums[][TILE_VECTORS], const float *a, size_t a_stride,
                              const float *b, size_t height, size_t vectors)
{
    vf32 row[TILE_VECTORS];
    UNROLLED_FOR (v, vectors) {
        row[v] = LOAD(vf32, b + v * FLOATS);
        if (v * WIDTH % 64 == 0)
            prefetch(b, 1024 + v * WIDTH);
    }
    UNROLLED_FOR (r, height)
        UNROLLED_FOR (v, vectors)
            sums[r][v] += a[r * a_stride] * row[v];
}

/* The tile from this row on. */
INLINE void multiply_tile(const trp_panel_product *p, size_t row, size_t height, size_t vectors)
{
    const float *a = p->a + row * p->a_stride, *b = p->b;
    vf32 sums[TILE_ROWS][TILE_VECTORS];
    UNROLLED_FOR (r, height)
        UNROLLED_FOR (v, vectors)
            sums[r][v] = splat(0);
    size_t a_stride = p->a_stride, a_step = p->a_step, left = p->depth;
    for (; left >= PREFETCH_STEP; left -= PREFETCH_STEP) {
        if (p->prefetch) {
            prefetch_line(&p->prefetch[0]);
            prefetch_line(&p->prefetch[1]);
        }
#pragma GCC unroll 1
        for (size_t k = 0; k < PREFETCH_STEP; k++, a += a_step, b += PANEL)
            add_outer_product(sums, a, a_stride, b, height, vectors);
    }
    for (; left; left--, a += a_step, b += PANEL)
        add_outer_product(sums, a, a_stride, b, height, vectors);
    if (p->bias)
        UNROLLED_FOR (r, height)
            UNROLLED_FOR (v, vectors)
                sums[r][v] += LOAD(vf32, p->bias + v * FLOATS);
    bool add = p->add;
    size_t c_stride = p->c_stride;
    float *c = p->c + row * c_stride;
    UNROLLED_FOR (r, height)
        UNROLLED_FOR (v, vectors) {
            float *to = c + r * c_stride + v * FLOATS;
            STORE(to, add ? LOAD(vf32, to) + sums[r][v] : sums[r][v]);
        }
}

/* Heads of 16, 64 and 256 values leave four rows over, so that height has code of its own. */
INLINE void multiply_vectors(const trp_panel_product *p, size_t vectors)
{
    size_t row = 0;
    for (; row + TILE_ROWS <= p->rows; row += TILE_ROWS)
        multiply_tile(p, row, TILE_ROWS, vectors);
    for (; row + 4 <= p->rows; row += 4)
        multiply_tile(p, row, 4, vectors);
    for (; row < p->rows; row++)
        multiply_tile(p, row, 1, vectors);
}

/* Writes c in whole vectors. */
__attribute__((noinline)) static void multiply_padded(const trp_panel_product *p)
{
    size_t vectors = (p->cols + FLOATS - 1) / FLOATS;
    if (vectors >= TILE_VECTORS)
        multiply_vectors(p, TILE_VECTORS);
    else if (TILE_VECTORS > 3 && vectors == 3)
        multiply_vectors(p, 3);
    else if (vectors == 2)
        multiply_vectors(p, 2);
    else
        multiply_vectors(p, 1);
}

/* If the rows of c end within a vector, each tile is computed in a copy. */
static void multiply(const trp_panel_product *p)
{
    if (p->cols % FLOATS == 0) {
        multiply_padded(p);
        return;
    }
    float copy[TILE_ROWS * PANEL];
    trp_panel_product tile = *p;
    tile.c = copy;
    tile.c_stride = PANEL;
    tile.add = false;
    for (size_t row = 0; row < p->rows; row += TILE_ROWS) {
        tile.a = p->a + row * p->a_stride;
        tile.rows = TRP_MIN(TILE_ROWS, p->rows - row);
        multiply_padded(&tile);
        for (size_t r = 0; r < tile.rows; r++) {
            float *to = p->c + (row + r) * p->c_stride;
            for (size_t i = 0; i < p->cols; i++)
                to[i] = p->add ? to[i] + copy[r * PANEL + i] : copy[r * PANEL + i];
        }
    }
}

/* The lanes of a and b in turns, from lane `first` of each on. */
#define ZIP_2(first) (first), (first) + FLOATS
#define ZIP_4(first) ZIP_2(first), ZIP_2((first) + 1)
#define ZIP_8(first) ZIP_4(first), ZIP_4((first) + 2)
#define ZIP_16(first) ZIP_8(first), ZIP_8((first) + 4)
#if WIDTH == 64
#define ZIP_LANES ZIP_16
#elif WIDTH == 32
#define ZIP_LANES ZIP_8
#else
#define ZIP_LANES ZIP_4
#endif
#ifdef __clang__
#define ZIP(a, b, first) __builtin_shufflevector(a, b, ZIP_LANES(first))
#else
#define ZIP(a, b, first) __builtin_shuffle(a, b, (vi32){ZIP_LANES(first)})
#endif

/* Interleaving the upper rows with the lower, log2(FLOATS) times over, transposes a square. */
INLINE void transpose_square(float *to, size_t to_stride, const float *from, size_t from_stride)
{
    vf32 rows[FLOATS], zipped[FLOATS];
    UNROLLED_FOR (i, FLOATS)
        rows[i] = LOAD(vf32, from + i * from_stride);
    UNROLLED_FOR (round, (size_t)__builtin_ctz(FLOATS)) {
        UNROLLED_FOR (i, FLOATS / 2) {
            zipped[2 * i] = ZIP(rows[i], rows[i + FLOATS / 2], 0);
            zipped[2 * i + 1] = ZIP(rows[i], rows[i + FLOATS / 2], FLOATS / 2);
        }
        UNROLLED_FOR (i, FLOATS)
            rows[i] = zipped[i];
    }
    UNROLLED_FOR (i, FLOATS)
        STORE(to + i * to_stride, rows[i]);
}

static void transpose(float *to, size_t to_stride, const float *from, size_t from_stride,
                      size_t rows, size_t cols)
{
    size_t whole_rows = rows - rows % FLOATS, whole_cols = cols - cols % FLOATS;
    for (size_t c = 0; c < whole_cols; c += FLOATS)
        for (size_t r = 0; r < whole_rows; r += FLOATS)
            transpose_square(to + c * to_stride + r, to_stride, from + r * from_stride + c,
                             from_stride);
    for (size_t r = 0; r < rows; r++)
        for (size_t c = r < whole_rows ? whole_cols : 0; c < cols; c++)
            to[c * to_stride + r] = from[r * from_stride + c];
}
