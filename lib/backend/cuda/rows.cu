/* The operations that work row by row. */
#include "backend/cuda/device.cuh"

static __global__ void gather(trp_view out, trp_view in, const int32_t *rows)
{
    int64_t row = global_thread() / out.cols, col = global_thread() % out.cols;
    if (row < out.rows)
        row_of<float>(out, row)[col] = row_of<float>(in, rows ? rows[row] : row)[col];
}

void trp_cuda_gather(trp_device *d, trp_view out, trp_view in, const int32_t *rows)
{
    launch(d, gather, {ceil_div(out.rows * out.cols, THREADS)}, out, in, rows);
}

static __global__ void scatter_add(trp_view out, trp_view in, const int32_t *rows,
                                   const float *scales)
{
    int64_t row = global_thread() / in.cols, col = global_thread() % in.cols;
    if (row < in.rows)
        row_of<float>(out, rows ? rows[row] : row)[col] +=
            row_of<float>(in, row)[col] * (rows ? scales[row] : 1);
}

void trp_cuda_scatter_add(trp_device *d, trp_view out, trp_view in, const int32_t *rows,
                          const float *scales)
{
    launch(d, scatter_add, {ceil_div(in.rows * in.cols, THREADS)}, out, in, rows, scales);
}

static __global__ void embed(trp_view out, trp_weight table, int64_t first_id, const int32_t *ids,
                             const float *scales)
{
    int64_t row = global_thread() / out.cols, col = global_thread() % out.cols;
    int64_t id = row < out.rows ? ids[row] - first_id : -1;
    if (id >= 0 && id < table.rows)
        row_of<float>(out, row)[col] +=
            float_at(table.data, table.dtype, id * table.cols + col) * (scales ? scales[row] : 1);
}

void trp_cuda_embed(trp_device *d, trp_view out, const trp_weight *table, int64_t first_id,
                    const int32_t *ids, const float *scales)
{
    launch(d, embed, {ceil_div(out.rows * out.cols, THREADS)}, out, *table, first_id, ids, scales);
}

enum { VECTOR = 4 }; /* the values that a thread takes at a time */

/* The sum over the block, in every thread. */
static __device__ float block_sum(float x)
{
    __shared__ float of_warp[WARPS];
    x = group_sum<WARP>(x);
    __syncthreads(); /* an earlier sum has been read */
    if (threadIdx.x % WARP == 0)
        of_warp[threadIdx.x / WARP] = x;
    __syncthreads();
    float sum = 0;
    for (unsigned warp = 0; warp < blockDim.x / WARP; warp++)
        sum += of_warp[warp];
    return sum;
}

/* The mean of x - center, or of its square. */
static __device__ float mean_of(const float *x, int size, float center, bool squared)
{
    float sum = 0, values[VECTOR];
#pragma unroll 4
    for (int at = (int)threadIdx.x * VECTOR; at < size; at += (int)blockDim.x * VECTOR) {
        load(values, x + at, size - at);
#pragma unroll
        for (int i = 0; i < VECTOR; i++)
            if (at + i < size)
                sum += (values[i] - center) * (squared ? values[i] - center : 1);
    }
    return block_sum(sum) / (float)size;
}

/* A block for each group of values that is normalized by itself. A thread writes only what it has
 * read itself, so the output may be the input. */
template <typename T>
static __global__ void normalize(trp_view output, trp_view input, trp_norm norm, bool add)
{
    int size = (int)norm.weight.rows;
    unsigned groups = (unsigned)input.cols / (unsigned)size;
    const float *in = row_of<float>(input, blockIdx.x / groups) + blockIdx.x % groups * size;
    T *out = row_of<T>(output, blockIdx.x / groups) + blockIdx.x % groups * size;
    float mean = norm.rms ? 0 : mean_of(in, size, 0, false);
    float scale = 1 / sqrtf(mean_of(in, size, mean, true) + norm.epsilon);
    for (int at = (int)threadIdx.x * VECTOR; at < size; at += (int)blockDim.x * VECTOR) {
        float x[VECTOR], weight[VECTOR], bias[VECTOR] = {}, before[VECTOR] = {};
        load(x, in + at, size - at);
        load(weight, (const float *)norm.weight.data + at, size - at);
        if (norm.bias.data)
            load(bias, (const float *)norm.bias.data + at, size - at);
        if (add)
            load(before, out + at, size - at);
#pragma unroll
        for (int i = 0; i < VECTOR; i++)
            x[i] = (x[i] - mean) * scale * (weight[i] + norm.weight_offset) + bias[i] + before[i];
        store(out + at, x, size - at);
    }
}

void trp_cuda_norm(trp_device *d, trp_view out, trp_view in, const trp_norm *norm, bool add)
{
    int64_t size = norm->weight.rows, warps = min64(ceil_div(size, WARP * VECTOR), WARPS);
    launch(d, out.dtype == TRP_BF16 ? normalize<bf16> : normalize<float>,
           {in.rows * in.cols / size, (unsigned)warps * WARP}, out, in, *norm, add);
}

static __global__ void rope_table(trp_view cos_sin, const int32_t *positions, const float *inv_freq,
                                  float scale)
{
    int64_t pairs = cos_sin.cols / 2, pair = global_thread() % pairs, row = global_thread() / pairs;
    if (row >= cos_sin.rows)
        return;
    float angle = (float)positions[row] * inv_freq[pair];
    row_of<float>(cos_sin, row)[pair] = cosf(angle) * scale;
    row_of<float>(cos_sin, row)[pairs + pair] = sinf(angle) * scale;
}

void trp_cuda_rope_table(trp_device *d, trp_view cos_sin, const int32_t *positions,
                         const float *inv_freq, float scale)
{
    launch(d, rope_table, {ceil_div(cos_sin.rows * cos_sin.cols / 2, THREADS)}, cos_sin, positions,
           inv_freq, scale);
}

/* A block for each token. */
static __global__ void rope(trp_view tokens, trp_view table, int head_dim)
{
    int heads = (int)tokens.cols / head_dim, pairs = (int)table.cols / 2;
    int per_head = (int)ceil_div(pairs, VECTOR);
    float *x = row_of<float>(tokens, blockIdx.x);
    const float *cos_sin = row_of<float>(table, blockIdx.x);
    for (int piece = (int)threadIdx.x; piece < heads * per_head; piece += (int)blockDim.x) {
        int pair = piece % per_head * VECTOR, count = pairs - pair;
        float *low = x + piece / per_head * head_dim + pair, *high = low + pairs;
        float a[VECTOR], b[VECTOR], cosine[VECTOR], sine[VECTOR];
        load(a, low, count);
        load(b, high, count);
        load(cosine, cos_sin + pair, count);
        load(sine, cos_sin + pairs + pair, count);
#pragma unroll
        for (int i = 0; i < VECTOR; i++) {
            float rotated = a[i] * cosine[i] - b[i] * sine[i];
            b[i] = b[i] * cosine[i] + a[i] * sine[i];
            a[i] = rotated;
        }
        store(low, a, count);
        store(high, b, count);
    }
}

void trp_cuda_rope(trp_device *d, trp_view x, trp_view cos_sin, int64_t head_dim)
{
    int64_t pieces = x.cols / head_dim * ceil_div(cos_sin.cols / 2, VECTOR);
    int64_t warps = min64(ceil_div(pieces, WARP), WARPS);
    launch(d, rope, {x.rows, (unsigned)warps * WARP}, x, cos_sin, (int)head_dim);
}
