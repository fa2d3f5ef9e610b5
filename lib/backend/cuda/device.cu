/* The GPU: its errors, its memory, and the module's table. */
#include <stdarg.h>
#include <stdio.h>

#include "backend/cuda/device.cuh"

void trp_cuda_fail(trp_device *d, const char *format, ...)
{
    if (d->error.status)
        return;
    va_list args;
    va_start(args, format);
    vsnprintf(d->error.message, sizeof d->error.message, format, args);
    va_end(args);
    d->error.status = TRP_BAD_DATA;
}

static const char OUT_OF_MEMORY[] =
    "the GPU is out of memory; lower --micro-batch-tokens, or if the weights "
    "do not fit, spread them over several GPUs with --mpi and --pp-size or --tp-size";

bool trp_cuda_check(trp_device *d, cudaError_t status, const char *call)
{
    if (status == cudaErrorMemoryAllocation)
        trp_cuda_fail(d, "%s", OUT_OF_MEMORY);
    else if (status != cudaSuccess)
        trp_cuda_fail(d, "%.*s: %s", (int)strcspn(call, "("), call, cudaGetErrorString(status));
    return status == cudaSuccess;
}

bool trp_cuda_check(trp_device *d, cublasStatus_t status, const char *call)
{
    if (status == CUBLAS_STATUS_ALLOC_FAILED)
        trp_cuda_fail(d, "%s", OUT_OF_MEMORY);
    else if (status != CUBLAS_STATUS_SUCCESS)
        trp_cuda_fail(d, "%.*s: %s", (int)strcspn(call, "("), call, cublasGetStatusString(status));
    return status == CUBLAS_STATUS_SUCCESS;
}

static int result(const trp_device *d, trp_error *err)
{
    if (d->error.status)
        *err = d->error;
    return d->error.status ? -1 : 0;
}

/* Frees the buffer even after a failure, so that another device can have the memory. */
static void release(trp_device *d, buffer *b, bool pinned)
{
    if (b->data)
        trp_cuda_check(d, pinned ? cudaFreeHost(b->data) : cudaFree(b->data), "cudaFree");
    *b = buffer{};
}

void *trp_cuda_reserve(trp_device *d, buffer *b, size_t bytes, bool pinned)
{
    if (bytes > b->size && TRY(d, cudaDeviceSynchronize())) {
        release(d, b, pinned);
        if (pinned ? TRY(d, cudaMallocHost(&b->data, bytes)) : TRY(d, cudaMalloc(&b->data, bytes)))
            b->size = bytes;
    }
    return d->error.status ? NULL : b->data;
}

void trp_cuda_upload(trp_device *d, void *to, const void *host, size_t bytes)
{
    if (bytes)
        (void)TRY(d, cudaMemcpyAsync(to, host, bytes, cudaMemcpyHostToDevice, d->stream));
}

int trp_cuda_download(trp_device *d, void *host, const void *from, size_t bytes, trp_error *err)
{
    if (bytes)
        (void)TRY(d, cudaMemcpyAsync(host, from, bytes, cudaMemcpyDeviceToHost, d->stream));
    (void)TRY(d, cudaStreamSynchronize(d->stream));
    return result(d, err);
}

static void select_gpu(trp_device *d, trp_device_options *options)
{
    int count = 0;
    cudaError_t status = cudaGetDeviceCount(&count);
    if (status != cudaSuccess || !count)
        return trp_cuda_fail(d, "there is no usable GPU and driver (see nvidia-smi): %s",
                             cudaGetErrorString(status));
    if (options->gpu < 0)
        options->gpu = options->local_rank % count;
    if (options->gpu >= count)
        trp_cuda_fail(d, "there is no GPU %d; they are numbered from 0 to %d", options->gpu,
                      count - 1);
    if (TRY(d,
            cudaDeviceGetAttribute(&d->major, cudaDevAttrComputeCapabilityMajor, options->gpu)) &&
        d->major < 8)
        trp_cuda_fail(d, "GPU %d has compute capability %d, but 8 is needed", options->gpu,
                      d->major);
    (void)TRY(d, cudaSetDevice(options->gpu));
}

static int open_device(trp_device **out, trp_device_options *options, trp_error *err)
{
    trp_device *d = *out = new trp_device();
    d->operand = options->bf16 ? TRP_BF16 : TRP_F32;
    d->run_tasks = options->run_tasks;
    select_gpu(d, options);
    (void)TRY(d, cudaStreamCreateWithFlags(&d->stream, cudaStreamNonBlocking));
    (void)TRY(d, cudaStreamCreateWithFlags(&d->copies, cudaStreamNonBlocking));
    for (staging_buffer &s : d->staging) {
        (void)TRY(d, cudaEventCreateWithFlags(&s.copied, cudaEventDisableTiming));
        (void)TRY(d, cudaEventCreateWithFlags(&s.used, cudaEventDisableTiming));
    }
    (void)TRY(d, cublasCreate(&d->blas));
    (void)TRY(d, cublasSetStream(d->blas, d->stream));
    /* Else a product with a bfloat16 result may add its partial sums in bfloat16. */
    (void)TRY(d, cublasSetMathMode(d->blas, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
    return result(d, err);
}

/* All results have been checked by now, so a failure here is not reported. */
static void close_device(trp_device *d)
{
    if (d->stream)
        trp_cuda_check(d, cudaDeviceSynchronize(), "cudaDeviceSynchronize");
    d->buffers.insert(d->buffers.end(), d->weight_memory.begin(), d->weight_memory.end());
    d->buffers.insert(d->buffers.end(),
                      {d->input, d->weight, d->product, d->keys, d->scores, d->sums, d->partial,
                       d->staging[0].gpu, d->staging[1].gpu});
    for (buffer &b : d->buffers)
        release(d, &b, false);
    for (staging_buffer &s : d->staging) {
        release(d, &s.pinned, true);
        for (cudaEvent_t event : {s.copied, s.used})
            if (event)
                trp_cuda_check(d, cudaEventDestroy(event), "cudaEventDestroy");
    }
    if (d->blas)
        trp_cuda_check(d, cublasDestroy(d->blas), "cublasDestroy");
    for (cudaStream_t stream : {d->stream, d->copies})
        if (stream)
            trp_cuda_check(d, cudaStreamDestroy(stream), "cudaStreamDestroy");
    delete d;
}

static trp_dtype activation_type(const trp_device *d)
{
    return d->operand;
}

static void *alloc(trp_device *d, size_t bytes)
{
    if (d->buffers_used == d->buffers.size())
        d->buffers.push_back({});
    return trp_cuda_reserve(d, &d->buffers[d->buffers_used++], bytes);
}

static void reset(trp_device *d)
{
    d->buffers_used = 0;
}

static void zero(trp_device *d, trp_view out)
{
    (void)TRY(
        d, cudaMemsetAsync(out.data, 0, (size_t)(out.rows * out.cols) * sizeof(float), d->stream));
}

static void prepare_keys(trp_device *d, const trp_attention *attention)
{
    if (attention->head_dim > MAX_HEAD_DIM)
        trp_cuda_fail(d,
                      "heads of more than %d values are not implemented on the GPU; use "
                      "--device cpu",
                      MAX_HEAD_DIM);
    if (d->operand == TRP_BF16)
        trp_cuda_pack_keys(d, attention);
}

static void attend(trp_device *d, trp_view out, const trp_attention *attention)
{
    if (d->operand == TRP_BF16)
        trp_cuda_attend_bf16(d, out, attention);
    else
        trp_cuda_attend_f32(d, out, attention);
}

static void add_logits(trp_device *d, trp_score *scores, trp_view logits, int64_t first_id)
{
    trp_cuda_add_logits(d, scores, logits.data, TRP_F32, logits.rows, first_id, logits.cols,
                        logits.stride * (int64_t)sizeof(float));
}

extern "C" const trp_backend trp_cuda = {
    .version = TRP_BACKEND_VERSION,
    .chunk_floats = 1 << 30,
    .logits_floats = TRP_PIECE_BYTES / sizeof(float),
    .query_block = QUERY_BLOCK,
    .open = open_device,
    .close = close_device,
    .activation_type = activation_type,
    .place = trp_cuda_place,
    .place_linear = trp_cuda_place_linear,
    .alloc = alloc,
    .reset = reset,
    .upload = trp_cuda_upload,
    .download = trp_cuda_download,
    .zero = zero,
    .gather = trp_cuda_gather,
    .scatter_add = trp_cuda_scatter_add,
    .embed = trp_cuda_embed,
    .norm = trp_cuda_norm,
    .linear = trp_cuda_linear,
    .rope_table = trp_cuda_rope_table,
    .rope = trp_cuda_rope,
    .prepare_keys = prepare_keys,
    .attend = attend,
    .add_logits = add_logits,
    .add_differences = trp_cuda_add_differences,
    .moments = trp_cuda_moments,
    .add_host_logits = trp_cuda_add_host_logits,
};
