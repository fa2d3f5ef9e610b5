/* Matrix products on one thread, through oneDNN 2 or 3, for what our kernels lack: bfloat16
 * instructions, and CPUs without a vector level. Our own pool supplies the threads, so that
 * oneDNN's never compete with it. */
#pragma once

#include "base/dtype.h"
#include "base/memory.h"
#include "simd/kernel.h"

/* One thread's primitives. Start with zeros. */
typedef struct {
    struct dnnl_engine *engine;
    struct dnnl_stream *stream;
    trp_buf primitives, scratch;
    int status; /* of the first call that failed */
} trp_gemm;

/* c [m, n] = a [m, k] b, or c += that if add; b is [k, n], or stored as [n, k] if transposed. All
 * are dense, and c is float32. Each new shape is compiled, so keep them few. */
typedef struct {
    int64_t m, n, k;
    int32_t dtype; /* of a and b: TRP_F32 or TRP_BF16 */
    int16_t transposed, add;
} trp_gemm_shape;

void trp_gemm_run(trp_gemm *gemm, trp_gemm_shape shape, const void *a, const void *b, float *c);

/* The same in float32 for any shapes and row strides, with nothing to compile; the product is
 * multiplied by scale. */
void trp_gemm_strided(trp_gemm *gemm, trp_gemm_shape shape, float scale, const float *a,
                      int64_t a_stride, const float *b, int64_t b_stride, float *c,
                      int64_t c_stride);

/* As multiply in trp_kernels, with nothing to compile. a_stride or a_step is 1. */
void trp_gemm_panel(trp_gemm *gemm, const trp_panel_product *product);

/* Whether this CPU multiplies bfloat16 itself, and passes a self-test in it. */
bool trp_gemm_has_bf16(void);

TRP_CHECKED int trp_gemm_check(const trp_gemm *gemm, trp_error *err);
void trp_gemm_free(trp_gemm *gemm);
