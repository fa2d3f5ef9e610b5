/* What the files of the CPU backend share. */
#pragma once

#include "backend/backend.h"
#include "backend/cpu/gemm.h"

enum { TRP_CPU_QUERY_BLOCK = 96 };

typedef struct {
    _Alignas(64) trp_gemm gemm;
    trp_arena arena; /* for one task */
} trp_cpu_scratch;

struct trp_device {
    bool bf16, native_bf16;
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

void trp_cpu_linear(trp_device *device, trp_view out, trp_view in, const trp_fused_linear *linear,
                    bool add);
void trp_cpu_attend(trp_device *device, trp_view out, const trp_attention *attention);
