/* Linear layers, through cuBLAS. */
#include "backend/cuda/device.cuh"

enum { VECTOR = 8 }; /* the values that a thread takes */

template <typename To, typename From>
static __global__ void convert(To *to, const From *from, int64_t n)
{
    int64_t at = global_thread() * VECTOR;
    float x[VECTOR];
    if (at < n) {
        load(x, from + at, n - at);
        store(to + at, x, n - at);
    }
}

/* n values in the type of the products: themselves, or a copy in spare. Under bfloat16 only F32
 * inputs need one, and under float32 only 16-bit weights. */
static const void *operand(trp_device *d, buffer *spare, const void *data, trp_dtype dtype,
                           int64_t n)
{
    if (dtype == d->operand)
        return data;
    launch_shape shape = {ceil_div(n, THREADS * VECTOR)};
    void *copy = reserve<char>(d, spare, n * dtype_size(d->operand));
    if (dtype == TRP_F32)
        launch(d, convert<bf16, float>, shape, (bf16 *)copy, (const float *)data, n);
    else if (dtype == TRP_F16)
        launch(d, convert<float, __half>, shape, (float *)copy, (const __half *)data, n);
    else
        launch(d, convert<float, bf16>, shape, (float *)copy, (const bf16 *)data, n);
    return copy;
}

static cudaDataType cuda_type(trp_dtype dtype)
{
    return dtype == TRP_BF16 ? CUDA_R_16BF : CUDA_R_32F;
}

/* out = in w', or out += in w' if add. cuBLAS is column-major, so it computes the transpose,
 * w in'. The pedantic mode keeps an environment variable from turning on TF32. */
static void multiply(trp_device *d, trp_view out, const void *in, const trp_weight &w, bool add)
{
    const void *weights = operand(d, &d->weight, w.data, w.dtype, w.rows * w.cols);
    cudaDataType type = cuda_type(d->operand);
    const float one = 1, keep = add;
    (void)TRY(d, cublasGemmEx(d->blas, CUBLAS_OP_T, CUBLAS_OP_N, (int)w.rows, (int)out.rows,
                              (int)w.cols, &one, weights, type, (int)w.cols, in, type, (int)w.cols,
                              &keep, out.data, cuda_type(out.dtype), (int)out.stride,
                              type == CUDA_R_32F ? CUBLAS_COMPUTE_32F_PEDANTIC : CUBLAS_COMPUTE_32F,
                              CUBLAS_GEMM_DEFAULT));
}

static __device__ float activated(float x, trp_activation activation)
{
    switch (activation) {
    case TRP_RELU:
        return x < 0 ? 0 : x;
    case TRP_RELU2:
        return x < 0 ? 0 : x * x;
    case TRP_SILU:
        return x / (1 + expf(-x));
    case TRP_QUICK_GELU:
        return x / (1 + expf(-1.702f * x));
    case TRP_GELU_TANH:
        return x / 2 * (1 + tanhf(0.7978845608f * (x + 0.044715f * x * x * x)));
    case TRP_GELU:
        return x / 2 * erfcf(x * -0.7071067812f);
    default:
        return x;
    }
}

/* What follows a product. If gated, the product has twice the columns of the output. */
struct epilogue {
    const float *bias; /* or NULL */
    trp_activation activation;
    bool gated, add;
    float scale, softcap;
};

template <typename T>
static __device__ void load_biased(float (&x)[VECTOR], const T *row, const float *bias, int64_t col,
                                   int64_t count)
{
    float more[VECTOR];
    load(x, row + col, count);
    if (!bias)
        return;
    load(more, bias + col, count);
#pragma unroll
    for (int i = 0; i < VECTOR; i++)
        x[i] += more[i];
}

/* Each row takes whole blocks. out may be product. */
template <typename T> static __global__ void finish(trp_view out, trp_view product, epilogue e)
{
    unsigned per_row = (unsigned)ceil_div(out.cols, THREADS * VECTOR);
    int64_t row = blockIdx.x / per_row;
    int64_t col = (blockIdx.x % per_row * THREADS + threadIdx.x) * VECTOR, count = out.cols - col;
    if (count <= 0)
        return;
    T *to = row_of<T>(out, row) + col;
    float x[VECTOR], up[VECTOR] = {}, before[VECTOR] = {};
    load_biased(x, row_of<T>(product, row), e.bias, col, count);
    if (e.gated)
        load_biased(up, row_of<T>(product, row), e.bias, out.cols + col, count);
    if (e.add)
        load(before, to, count);
#pragma unroll
    for (int i = 0; i < VECTOR; i++) {
        float y = activated(x[i], e.activation) * (e.gated ? up[i] : 1) * e.scale;
        x[i] = (e.softcap != 0 ? e.softcap * tanhf(y / e.softcap) : y) + before[i];
    }
    store(to, x, count);
}

void trp_cuda_linear(trp_device *d, trp_view out, trp_view in, const trp_fused_linear *linear,
                     bool add)
{
    const void *input = operand(d, &d->input, in.data, in.dtype, in.rows * in.cols);
    const trp_weight &weight = linear->parts->weight;
    epilogue e = {(const float *)linear->parts->bias.data, linear->activation, linear->gated, add,
                  linear->scale != 0 ? linear->scale : 1,  linear->softcap};
    if (!e.bias && e.activation == TRP_IDENTITY && !e.gated && e.scale == 1 && e.softcap == 0)
        return multiply(d, out, input, weight, add);
    trp_view product = out;
    if (e.gated || add) {
        product.cols = product.stride = weight.rows;
        product.data =
            reserve<char>(d, &d->product, out.rows * weight.rows * dtype_size(out.dtype));
    }
    multiply(d, product, input, weight, false);
    launch(d, out.dtype == TRP_BF16 ? finish<bf16> : finish<float>,
           {out.rows * ceil_div(out.cols, THREADS * VECTOR)}, out, product, e);
}
