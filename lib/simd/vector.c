/* The kernels on vectors. Compiled once for each instruction set; see simd.h. */
#include "simd/vector_layer.h"
#include "simd/vector_reduce.h"
#include "simd/vector_text.h"

static size_t choose(uint64_t key, uint32_t first, size_t n, uint32_t threshold, uint32_t *chosen)
{
    vu32 position;
    for (uint32_t i = 0; i < FLOATS; i++)
        position[i] = first + i;
    size_t count = 0;
    for (size_t at = 0; at < n; at += 64) {
        uint64_t bits = 0;
        for (int i = 0; i < 64; i += FLOATS, position += FLOATS) {
            vu32 x = position ^ (uint32_t)key;
            TRP_MIX32(x);
            x += (uint32_t)(key >> 32);
            TRP_MIX32(x);
            bits |= lane_bits((vi32)(x >> 1) <= (int32_t)((int64_t)threshold - 1)) << i;
        }
        if (n - at < 64)
            bits &= (1ull << (n - at)) - 1;
        for (; bits; bits &= bits - 1)
            chosen[count++] = (uint32_t)(at + trailing_zeros(bits));
    }
    return count;
}

const trp_kernels ISA_TABLE = {ISA_NAME, scan_ints, word_ends, lookup_bytes, choose,      moments,
                               softmax,  to_f32,    to_bf16,   activate,     softmax_step};
