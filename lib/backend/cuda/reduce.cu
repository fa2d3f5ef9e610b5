/* The one-pass reductions. Rows are read 16 bytes at a time, up to the end of their last 16;
 * what lies past the data there is ignored. No atomics, so sums always come out the same. */
#include "backend/cuda/device.cuh"

/* The values in 16 bytes. */
template <trp_dtype DTYPE> struct pack {
    static constexpr int COUNT = DTYPE == TRP_F32 ? 4 : 8;
    float at[COUNT];

    __device__ static uint4 load(const char *row, int64_t first)
    {
        return *(const uint4 *)(row + first * dtype_size(DTYPE));
    }

    __device__ pack(uint4 bits)
    {
        const unsigned words[] = {bits.x, bits.y, bits.z, bits.w};
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            unsigned short half = (unsigned short)(words[i / 2] >> i % 2 * 16);
            at[i] = DTYPE == TRP_F32   ? __uint_as_float(words[i % 4])
                    : DTYPE == TRP_F16 ? __half2float(__ushort_as_half(half))
                                       : __uint_as_float((unsigned)half << 16);
        }
    }
};

/* A warp asks for several rows before it uses one, or it would mostly wait for memory. */
enum { BAND = 256, AT_ONCE = 4 };

/* Sums each of 8 values over the warp, and gives lane i the sum of x[i / 4]. At each step a lane
 * hands half of what it has left to its partner, which takes 9 shuffles and not 40. */
static __device__ double warp_sums(double (&x)[8])
{
#pragma unroll
    for (int step = WARP / 2; step >= 4; step /= 2) {
        bool upper = threadIdx.x & step;
#pragma unroll
        for (int i = 0; i < step / 4; i++) {
            double low = x[i], high = x[i + step / 4];
            x[i] = (upper ? high : low) + __shfl_xor_sync(ALL_LANES, upper ? low : high, step);
        }
    }
    x[0] += __shfl_xor_sync(ALL_LANES, x[0], 2);
    return x[0] + __shfl_xor_sync(ALL_LANES, x[0], 1);
}

/* A warp takes a strip, as wide as its lanes' packs, of a band of rows. It leaves the sums of its
 * rows in by_row [2, strips, rows] and those of its columns in by_col [2, bands, cols]. */
template <trp_dtype DTYPE>
static __global__ void sum_tile(const char *data, int64_t rows, int64_t cols, int64_t pitch,
                                const double *row_shift, const double *col_shift, double *by_row,
                                double *by_col)
{
    constexpr int N = pack<DTYPE>::COUNT;
    int64_t strips = ceil_div(cols, WARP * N), bands = ceil_div(rows, BAND),
            lane = threadIdx.x % WARP;
    int64_t strip = global_thread() / WARP % strips, band = global_thread() / WARP / strips;
    if (band >= bands)
        return;
    int64_t col = (strip * WARP + lane) * N;
    int inside = (int)max64(min64(cols - col, N), 0);
    double shift[N], sum[N] = {}, squares[N] = {};
#pragma unroll
    for (int i = 0; i < N; i++)
        shift[i] = i < inside ? col_shift[col + i] : 0;
    for (int64_t first = band * BAND; first < min64(rows, (band + 1) * BAND); first += AT_ONCE) {
        uint4 bits[AT_ONCE];
        double center[AT_ONCE], of_rows[2 * AT_ONCE] = {}; /* sums, then squares */
#pragma unroll
        for (int r = 0; r < AT_ONCE; r++) {
            int64_t row = min64(first + r, rows - 1);
            bits[r] = pack<DTYPE>::load(data + row * pitch, inside ? col : 0);
            center[r] = row_shift[row];
        }
        __syncwarp(); /* keeps the compiler from moving each load down to its use */
#pragma unroll
        for (int r = 0; r < AT_ONCE; r++) {
            if (first + r >= rows)
                break;
            pack<DTYPE> values(bits[r]);
#pragma unroll
            for (int i = 0; i < N; i++) {
                double down = values.at[i] - shift[i],
                       across = i < inside ? values.at[i] - center[r] : 0;
                sum[i] += down;
                squares[i] += down * down;
                of_rows[r] += across;
                of_rows[AT_ONCE + r] += across * across;
            }
        }
        double total = warp_sums(of_rows);
        int64_t which = lane / 4 / AT_ONCE, row = first + lane / 4 % AT_ONCE;
        if (lane % 4 == 0 && row < rows)
            by_row[(which * strips + strip) * rows + row] = total;
    }
#pragma unroll
    for (int i = 0; i < N; i++) {
        if (i < inside) {
            by_col[band * cols + col + i] = sum[i];
            by_col[(bands + band) * cols + col + i] = squares[i];
        }
    }
}

/* Sums partial [2, parts, n] over its parts. */
static __global__ void add_parts(double *sum, double *squares, const double *partial, int64_t parts,
                                 int64_t n, bool add)
{
    int64_t i = global_thread() % n, which = global_thread() / n;
    if (which >= 2)
        return;
    double *to = which ? squares : sum, total = add ? to[i] : 0;
#pragma unroll 16 /* the columns have few threads and many parts, so their loads must overlap */
    for (int64_t part = 0; part < parts; part++)
        total += partial[(which * parts + part) * n + i];
    to[i] = total;
}

void trp_cuda_add_moments(trp_device *d, const void *data, trp_dtype dtype, int64_t rows,
                          int64_t cols, int64_t pitch, trp_moments by_row, trp_moments by_col)
{
    int64_t strips = ceil_div(cols * dtype_size(dtype), WARP * 16), bands = ceil_div(rows, BAND);
    double *row_parts = reserve<double>(d, &d->partial, 2 * (strips * rows + bands * cols));
    if (!row_parts)
        return;
    double *col_parts = row_parts + 2 * strips * rows;
    auto kernel = dtype == TRP_F32   ? sum_tile<TRP_F32>
                  : dtype == TRP_F16 ? sum_tile<TRP_F16>
                                     : sum_tile<TRP_BF16>;
    launch(d, kernel, {ceil_div(strips * bands, WARPS)}, (const char *)data, rows, cols, pitch,
           by_row.shift, by_col.shift, row_parts, col_parts);
    launch(d, add_parts, {ceil_div(2 * rows, THREADS)}, by_row.sum, by_row.squares, row_parts,
           strips, rows, false);
    launch(d, add_parts, {ceil_div(2 * cols, THREADS)}, by_col.sum, by_col.squares, col_parts,
           bands, cols, true);
}

/* As trp_score_merge; of equal logits the lower id wins. */
static __device__ trp_softmax merged(trp_softmax a, trp_softmax b)
{
    bool wins = b.max > a.max || (b.max == a.max && b.argmax < a.argmax);
    trp_softmax top = wins ? b : a, other = wins ? a : b;
    if (other.sum != 0)
        top.sum += other.sum * expf(other.max - top.max);
    return top;
}

static __device__ trp_softmax merged_over_warp(trp_softmax own)
{
    for (int step = WARP / 2; step; step /= 2)
        own = merged(own, {__shfl_xor_sync(ALL_LANES, own.max, step),
                           __shfl_xor_sync(ALL_LANES, own.sum, step),
                           __shfl_xor_sync(ALL_LANES, (long long)own.argmax, step)});
    return own;
}

/* The result is that of thread 0. */
static __device__ trp_softmax merged_over_block(trp_softmax own)
{
    __shared__ trp_softmax of_warp[WARPS];
    trp_softmax all = merged_over_warp(own);
    if (threadIdx.x % WARP == 0)
        of_warp[threadIdx.x / WARP] = all;
    __syncthreads();
    for (unsigned warp = 1; !threadIdx.x && warp < blockDim.x / WARP; warp++)
        all = merged(all, of_warp[warp]);
    return all;
}

/* A block for each row. */
template <trp_dtype DTYPE>
static __global__ void add_logits(trp_score *scores, const char *logits, int64_t first, int64_t n,
                                  int64_t pitch)
{
    constexpr int N = pack<DTYPE>::COUNT;
    const char *row = logits + blockIdx.x * pitch;
    float max = -FLT_MAX, sum = 0;
    int64_t argmax = 0;
    for (int64_t at = threadIdx.x * N; at < n; at += (int64_t)blockDim.x * N) {
        pack<DTYPE> values(pack<DTYPE>::load(row, at));
        float top = max;
        int place = 0, inside = (int)min64(n - at, N);
#pragma unroll
        for (int i = 0; i < N; i++) {
            values.at[i] = i < inside ? values.at[i] : -INFINITY;
            if (values.at[i] > top)
                top = values.at[i], place = i;
        }
        if (top > max)
            sum *= expf(max - top), max = top, argmax = at + place;
#pragma unroll
        for (int i = 0; i < N; i++)
            sum += exp2f((values.at[i] - max) * 1.442695041f);
    }
    trp_softmax all = merged_over_block({max, sum, first + argmax});
    if (threadIdx.x)
        return;
    trp_score *score = &scores[blockIdx.x];
    score->softmax = merged(score->softmax, all);
    if (score->target >= first && score->target - first < n)
        score->target_logit += float_at(row, DTYPE, score->target - first);
}

void trp_cuda_add_logits(trp_device *d, trp_score *scores, const void *logits, trp_dtype dtype,
                         int64_t rows, int64_t first, int64_t n, int64_t pitch)
{
    auto kernel = dtype == TRP_F32   ? add_logits<TRP_F32>
                  : dtype == TRP_F16 ? add_logits<TRP_F16>
                                     : add_logits<TRP_BF16>;
    int64_t warps = min64(ceil_div(n * dtype_size(dtype), WARP * 16), WARPS);
    launch(d, kernel, {rows, (unsigned)warps * WARP}, scores, (const char *)logits, first, n,
           pitch);
}

/* A block for each row. */
static __global__ void add_differences(trp_score *differences, trp_view logits, trp_view reference)
{
    const float *m = row_of<float>(logits, blockIdx.x), *r = row_of<float>(reference, blockIdx.x);
    trp_softmax own = {-FLT_MAX, 0, 0};
    for (int64_t at = threadIdx.x; at < logits.cols; at += blockDim.x)
        own = merged(own, {r[at], r[at] - m[at], 0});
    trp_softmax all = merged_over_block(own);
    if (!threadIdx.x)
        differences[blockIdx.x].softmax = merged(differences[blockIdx.x].softmax, all);
}

void trp_cuda_add_differences(trp_device *d, trp_score *differences, trp_view logits,
                              trp_view reference)
{
    launch(d, add_differences, {logits.rows, THREADS}, differences, logits, reference);
}
