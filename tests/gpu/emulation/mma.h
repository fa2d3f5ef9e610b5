/* Fragments of 16 by 16 by 16 for bfloat16. None of these calls orders a warp's memory accesses, so
 * a load happens before its lanes meet and a store after. */
#pragma once

#include <array>

#include "cuda_bf16.h"

namespace nvcuda::wmma
{

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major };

/* Lane i has elements 8 i to 8 i + 7, counted along the rows. */
template <typename Use, int M, int N, int K, typename T, typename Order = void> struct fragment {
    static_assert(M == 16 && N == 16 && K == 16);
    std::array<float, 8> part;
};

template <typename T> void check_tile(const T *tile, unsigned pitch, int line)
{
    if ((uintptr_t)tile % 32 || pitch * sizeof(T) % 16)
        emulated::fault("line %d: a tile must start at a multiple of 32 bytes, with rows a "
                        "multiple of 16 apart",
                        line);
    if (emulated::exchange((const void *)tile, line)[0] != tile)
        emulated::fault("line %d: the lanes of a warp name different tiles", line);
}

template <typename Use, typename Order>
void load_matrix_sync(fragment<Use, 16, 16, 16, __nv_bfloat16, Order> &to,
                      const __nv_bfloat16 *tile, unsigned pitch, int line = __builtin_LINE())
{
    for (unsigned i = 0, row = threadIdx.x % 32 / 2, col = threadIdx.x % 2 * 8; i < 8; i++, col++)
        to.part[i] = __bfloat162float(
            tile[std::is_same_v<Order, row_major> ? row * pitch + col : col * pitch + row]);
    check_tile(tile, pitch, line);
}

typedef fragment<accumulator, 16, 16, 16, float> sums;

inline void store_matrix_sync(float *tile, const sums &from, unsigned pitch, layout_t,
                              int line = __builtin_LINE())
{
    check_tile(tile, pitch, line);
    /* Not the lane's own row, as on hardware it may be any. */
    unsigned lane = (threadIdx.x + 5) % 32;
    std::array<float, 8> part = emulated::exchange(from.part, line)[lane];
    for (unsigned i = 0; i < 8; i++)
        tile[lane / 2 * pitch + lane % 2 * 8 + i] = part[i];
}

inline void fill_fragment(sums &to, float value)
{
    to.part.fill(value);
}

template <typename A, typename B>
void mma_sync(sums &to, const fragment<matrix_a, 16, 16, 16, __nv_bfloat16, A> &a,
              const fragment<matrix_b, 16, 16, 16, __nv_bfloat16, B> &b, const sums &c,
              int line = __builtin_LINE())
{
    auto *all = emulated::exchange(std::array{a.part, b.part}, line);
    unsigned row = threadIdx.x % 32 / 2, half = threadIdx.x % 2;
    for (unsigned i = 0; i < 8; i++) {
        float sum = c.part[i];
        for (unsigned k = 0; k < 16; k++)
            sum += all[2 * row + k / 8][0][k % 8] * all[2 * k + half][1][i];
        to.part[i] = sum;
    }
}

} // namespace nvcuda::wmma
