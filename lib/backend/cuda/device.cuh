/* What the files of the CUDA module share. It is a shared object, and calls nothing of the library.
 * These sources also compile for the CPU, against tests/gpu/emulation. */
#pragma once

#include <cublas_v2.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <math.h>
#include <string.h>

#include <vector>

extern "C" {
#include "backend/backend.h"
}

/* The size of a staging buffer, and of a tile of logits. The tests make it small. */
#ifndef TRP_PIECE_BYTES
#define TRP_PIECE_BYTES (64 << 20)
#endif

typedef __nv_bfloat16 bf16;

/* Memory that grows, and loses its contents when it does. */
struct buffer {
    void *data;
    size_t size;
};

/* One of two staging buffers: a piece is copied through one while a kernel reads the other. */
struct staging_buffer {
    buffer pinned, gpu;
    cudaEvent_t copied, used;
};

struct placed_weight {
    trp_weight host, gpu;
};

struct trp_device {
    trp_dtype operand; /* the type of the inputs of matrix products: F32 or BF16 */
    int major;         /* of the compute capability */
    void (*run_tasks)(size_t count, trp_task *work, void *context);
    cudaStream_t stream, copies;
    cublasHandle_t blas;
    trp_error error; /* the first; once it has a status, nothing more is run */

    std::vector<placed_weight> weights;
    std::vector<buffer> weight_memory;
    std::vector<buffer> buffers; /* of alloc, which takes them in the same order in each pass */
    size_t buffers_used;
    buffer input, weight, product, keys, scores, sums, partial;
    staging_buffer staging[2];
    size_t pieces_staged;
};

bool trp_cuda_check(trp_device *d, cudaError_t status, const char *call);
bool trp_cuda_check(trp_device *d, cublasStatus_t status, const char *call);
void trp_cuda_fail(trp_device *d, const char *format, ...) TRP_PRINTF(2);
/* Makes the call unless an earlier one has failed. True if all is well. */
#define TRY(d, call) (!(d)->error.status && trp_cuda_check(d, call, #call))

/* At least this many bytes on the GPU, or in pinned host memory. NULL after a failure. */
void *trp_cuda_reserve(trp_device *d, buffer *b, size_t bytes, bool pinned = false);
void trp_cuda_upload(trp_device *d, void *to, const void *host, size_t bytes);
/* Waits for all work, and returns the device's error, if any. */
int trp_cuda_download(trp_device *d, void *host, const void *from, size_t bytes, trp_error *err);

template <typename T> T *reserve(trp_device *d, buffer *b, int64_t count)
{
    return (T *)trp_cuda_reserve(d, b, (size_t)count * sizeof(T));
}

enum { WARP = 32, THREADS = 256, WARPS = THREADS / WARP };
#define ALL_LANES 0xffffffffu

struct launch_shape {
    int64_t blocks;
    unsigned threads = THREADS;
    size_t shared_bytes = 0;
};

template <typename... Parameters, typename... Arguments>
void launch(trp_device *d, void (*kernel)(Parameters...), launch_shape shape,
            Arguments... arguments)
{
    if (shape.blocks > INT32_MAX)
        trp_cuda_fail(d, "the input is too large for one kernel");
    if (shape.shared_bytes)
        (void)TRY(d, cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                          (int)shape.shared_bytes));
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3((unsigned)shape.blocks);
    config.blockDim = dim3(shape.threads);
    config.dynamicSmemBytes = shape.shared_bytes;
    config.stream = d->stream;
    if (shape.blocks > 0)
        (void)TRY(d, cudaLaunchKernelEx(&config, kernel, arguments...));
}

__host__ __device__ inline int64_t ceil_div(int64_t n, int64_t size)
{
    return (n + size - 1) / size;
}

__host__ __device__ inline int64_t min64(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

__host__ __device__ inline int64_t max64(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

__host__ __device__ inline int64_t dtype_size(trp_dtype dtype)
{
    return dtype == TRP_F32 ? 4 : 2;
}

__device__ inline float float_at(const void *data, trp_dtype dtype, int64_t i)
{
    return dtype == TRP_F32   ? ((const float *)data)[i]
           : dtype == TRP_F16 ? __half2float(((const __half *)data)[i])
                              : __bfloat162float(((const bf16 *)data)[i]);
}

template <typename T> __device__ inline T *row_of(const trp_view &view, int64_t row)
{
    return (T *)view.data + row * view.stride;
}

/* N values that one instruction loads or stores, or two if they take 32 bytes. */
template <typename T, int N> struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) packed {
    T at[N];
};

/* x = the N values from p on, of which only the first count exist; the others read as 0. */
template <typename T, int N> __device__ inline void load(float (&x)[N], const T *p, int64_t count)
{
    if (count >= N && (uintptr_t)p % alignof(packed<T, N>) == 0) {
        packed<T, N> all = *(const packed<T, N> *)p;
#pragma unroll
        for (int i = 0; i < N; i++)
            x[i] = float(all.at[i]);
    } else {
#pragma unroll
        for (int i = 0; i < N; i++)
            x[i] = i < count ? float(p[i]) : 0;
    }
}

/* Writes at most count values. */
template <typename T, int N> __device__ inline void store(T *p, const float (&x)[N], int64_t count)
{
    packed<T, N> all;
#pragma unroll
    for (int i = 0; i < N; i++)
        all.at[i] = T(x[i]);
    if (count >= N && (uintptr_t)p % alignof(packed<T, N>) == 0) {
        *(packed<T, N> *)p = all;
    } else {
#pragma unroll
        for (int i = 0; i < N; i++)
            if (i < count)
                p[i] = all.at[i];
    }
}

__device__ inline int64_t global_thread()
{
    return (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
}

/* Over each group of LANES neighbouring lanes, always in the same order. */
template <int LANES> __device__ inline float group_sum(float x)
{
#pragma unroll
    for (int step = LANES / 2; step; step /= 2)
        x += __shfl_xor_sync(ALL_LANES, x, step);
    return x;
}

/* weights.cu. On the GPU a weight is dense and row-major, a vector is F32, and a fused linear
 * layer has one part. */
void trp_cuda_place(trp_device *d, trp_weight *weight);
void trp_cuda_place_linear(trp_device *d, trp_fused_linear *linear);

/* rows.cu */
void trp_cuda_gather(trp_device *d, trp_view out, trp_view in, const int32_t *rows);
void trp_cuda_scatter_add(trp_device *d, trp_view out, trp_view in, const int32_t *rows,
                          const float *scales);
void trp_cuda_embed(trp_device *d, trp_view out, const trp_weight *table, int64_t first_id,
                    const int32_t *ids, const float *scales);
void trp_cuda_norm(trp_device *d, trp_view out, trp_view in, const trp_norm *norm, bool add);
void trp_cuda_rope_table(trp_device *d, trp_view cos_sin, const int32_t *positions,
                         const float *inv_freq, float scale);
void trp_cuda_rope(trp_device *d, trp_view x, trp_view cos_sin, int64_t head_dim);

/* linear.cu */
void trp_cuda_linear(trp_device *d, trp_view out, trp_view in, const trp_fused_linear *linear,
                     bool add);

/* attention_f32.cu and attention_bf16.cu, for heads of up to MAX_HEAD_DIM values. */
enum { QUERY_BLOCK = 128, MAX_HEAD_DIM = 256 };
void trp_cuda_attend_f32(trp_device *d, trp_view out, const trp_attention *attention);
void trp_cuda_pack_keys(trp_device *d, const trp_attention *attention);
void trp_cuda_attend_bf16(trp_device *d, trp_view out, const trp_attention *attention);

/* reduce.cu: on the GPU's memory, with rows that start at multiples of 16 bytes, pitch apart. */
void trp_cuda_add_moments(trp_device *d, const void *data, trp_dtype dtype, int64_t rows,
                          int64_t cols, int64_t pitch, trp_moments by_row, trp_moments by_col);
/* Adds each row, of the logits of n ids from first on, to its score. */
void trp_cuda_add_differences(trp_device *d, trp_score *differences, trp_view logits,
                              trp_view reference);
void trp_cuda_add_logits(trp_device *d, trp_score *scores, const void *logits, trp_dtype dtype,
                         int64_t rows, int64_t first, int64_t n, int64_t pitch);

/* host_reduce.cu */
int trp_cuda_moments(trp_device *d, const void *data, trp_dtype dtype, int64_t rows, int64_t cols,
                     trp_moments by_row, trp_moments by_col, trp_error *err);
int trp_cuda_add_host_logits(trp_device *d, trp_score *scores, int64_t count,
                             const trp_logits *logits, trp_error *err);
