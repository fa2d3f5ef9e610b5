/* planted BUG: runs a small program with that bug, which the emulation must catch; or "none". */
#include <cublas_v2.h>
#include <mma.h>
#include <stdio.h>

#include <string>
#include <vector>

enum { N = 64 };

/* Turns x round, and swaps neighbours. */
static __global__ void mirror(float *x, int overrun, bool diverge, bool skip_barrier, int misalign)
{
    __shared__ float tile[N];
    __shared__ __align__(32) __nv_bfloat16 matrix[17 * 16];
    tile[threadIdx.x + (overrun == 1)] = x[threadIdx.x + (overrun == 2)];
    if (!skip_barrier)
        __syncthreads();
    float value = tile[N - 1 - threadIdx.x];
    if (!diverge || threadIdx.x % 2)
        value = __shfl_xor_sync(0xffffffff, value, 1);
    x[threadIdx.x] = value;
    nvcuda::wmma::fragment<nvcuda::wmma::matrix_a, 16, 16, 16, __nv_bfloat16,
                           nvcuda::wmma::row_major>
        part;
    nvcuda::wmma::load_matrix_sync(part, matrix + misalign, 16);
}

static int fail(const char *what, const char *why)
{
    fprintf(stderr, "%s: %s\n", what, why);
    return 1;
}

int main(int argc, char **argv)
{
    std::string bug = argc > 1 ? argv[1] : "none";
    static float host[N], *x, *square, one = 1, zero = 0;
    static cudaLaunchConfig_t config = {1, N, bug == "shared-memory" ? 64u << 10 : 0, NULL};
    static cublasHandle_t blas;
    for (int i = 0; i < N; i++)
        host[i] = (float)i + 1;
    cudaStreamCreateWithFlags(&config.stream, cudaStreamNonBlocking);
    cudaMalloc((void **)&x, sizeof host);
    cudaMalloc((void **)&square, sizeof host);
    cublasCreate(&blas);
    cublasSetStream(blas, config.stream);
    if (cudaError_t status = cudaMemcpyAsync(x, bug == "direction" ? square : host, sizeof host,
                                             cudaMemcpyHostToDevice, config.stream))
        return fail("copy", cudaGetErrorString(status));
    int overrun = bug == "shared-overrun" ? 1 : bug == "global-overrun" ? 2 : 0;
    if (cudaError_t status = cudaLaunchKernelEx(
            &config, mirror, bug == "host-pointer" ? host : x, overrun, bug == "divergent-shuffle",
            bug == "missing-barrier", bug == "misaligned-tile" ? 8 : 0))
        return fail("launch", cudaGetErrorString(status));
    if (cublasStatus_t status = cublasGemmEx(
            blas, CUBLAS_OP_N, CUBLAS_OP_N, 8, 8, 8, &one, bug == "host-matrix" ? host : x,
            CUDA_R_32F, bug == "leading-dimension" ? 7 : 8, x, CUDA_R_32F, 8, &zero, square,
            CUDA_R_32F, 8, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT))
        return fail("product", cublasGetStatusString(status));
    cudaMemcpyAsync(host, x, sizeof host, cudaMemcpyDeviceToHost, config.stream);
    if (bug != "missing-wait")
        cudaStreamSynchronize(config.stream);
    for (int i = 0; i < N; i++)
        if (host[i] != (float)(N - (i ^ 1)))
            return fail("result", "wrong");
    return 0;
}
