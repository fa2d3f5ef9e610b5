/* What the files of the CPU backend share. */
#pragma once

#include "backend/backend.h"
#include "backend/cpu/gemm.h"

typedef struct {
    _Alignas(64) trp_gemm gemm;
    trp_arena arena; /* for one task */
} trp_cpu_scratch;

struct trp_device {
    bool bf16, native_bf16;
    bool vectors;         /* the kernels have a vector level; else oneDNN does all products */
    int64_t cache_floats; /* how many weights a core's second-level cache keeps during a product */
    trp_cpu_scratch *per_thread;
    trp_arena own, buffers;
};

/* Rows first to first + n - 1 of a vector [size, 1], as floats; NULL if it is absent. */
float *trp_cpu_vector(const trp_weight *vector, int64_t first, int64_t n, trp_arena *arena);

/* x = cap * tanh(x / cap) */
void trp_cpu_softcap(float *x, int64_t n, float cap);

static inline float *trp_cpu_row(trp_view view, int64_t row)
{
    return (float *)view.data + row * view.stride;
}

/* Rows of a view, which may lie past its end. */
static inline trp_prefetch trp_cpu_prefetch(trp_view view, int64_t first, int64_t count)
{
    size_t stride = (size_t)view.stride * sizeof(float);
    uintptr_t row = (uintptr_t)view.data + (size_t)first * stride;
    return (trp_prefetch){row, row + (size_t)count * stride, (size_t)view.cols * sizeof(float),
                          stride};
}

static inline void trp_cpu_prefetch_now(trp_prefetch rows)
{
    for (; rows.row < rows.end; rows.row += rows.stride)
        for (size_t at = 0; at < rows.row_bytes; at += 64)
            __builtin_prefetch((const void *)(rows.row + at), 0, 2);
}

void trp_cpu_linear(trp_device *device, trp_view out, trp_view in, const trp_fused_linear *linear,
                    bool add);
void trp_cpu_attend(trp_device *device, trp_view out, const trp_attention *attention);
