#include "model/pass.h"

trp_pass trp_pass_begin(const trp_model *model, const trp_micro_batch *batch, trp_arena *arena,
                        trp_error *err)
{
    const trp_model_spec *spec = &model->spec;
    trp_pass p = {.model = model,
                  .batch = batch,
                  .zigzag = trp_zigzag_of(batch, &model->parallel.cp),
                  .arena = arena,
                  .err = err};
    int64_t row_floats = 2 * spec->hidden_size + model->heads.count * spec->head_dim +
                         model->intermediate.count + model->expert_intermediate.count;
    int64_t max_rows = TRP_MIN(batch->max_chunk, model->backend->chunk_floats / row_floats + 1);
    p.chunk = trp_divide_up(p.zigzag.rows, trp_divide_up(p.zigzag.rows, max_rows));
    model->backend->reset(model->device);
    p.x = trp_pass_floats(&p, p.zigzag.rows, spec->hidden_size);
    p.normed = trp_pass_activations(&p, spec->hidden_size);
    return p;
}

static trp_view matrix_of(const trp_pass *p, trp_dtype dtype, int64_t rows, int64_t cols)
{
    void *data = TRP_RUN(p, alloc, (size_t)(rows * cols) * trp_dtype_size(dtype));
    return (trp_view){.data = data, .dtype = dtype, .rows = rows, .cols = cols, .stride = cols};
}

trp_view trp_pass_floats(const trp_pass *p, int64_t rows, int64_t cols)
{
    return matrix_of(p, TRP_F32, rows, cols);
}

trp_view trp_pass_activations(const trp_pass *p, int64_t cols)
{
    return matrix_of(p, p->model->backend->activation_type(p->model->device), p->chunk, cols);
}

void *trp_pass_upload(const trp_pass *p, const void *host, size_t bytes)
{
    void *copy = TRP_RUN(p, alloc, bytes);
    TRP_RUN(p, upload, copy, host, bytes);
    return copy;
}

void *trp_pass_upload_rows(const trp_pass *p, const void *values)
{
    return trp_pass_upload(p, trp_zigzag_take(&p->zigzag, values, p->arena),
                           4 * (size_t)p->zigzag.rows);
}

int trp_pass_download(trp_pass *p, void *host, const void *from, size_t bytes)
{
    trp_error ignored; /* the first error is the one to report */
    if (TRP_RUN(p, download, host, from, bytes, p->rc == 0 ? p->err : &ignored) < 0)
        p->rc = -1;
    return p->rc;
}

trp_view trp_pass_chunk(const trp_pass *p, trp_view matrix, int64_t row)
{
    return trp_view_rows(matrix, row, TRP_MIN(p->chunk, matrix.rows - row));
}

trp_view trp_pass_compact(const trp_pass *p, trp_view matrix, const int32_t *rows, int64_t count)
{
    trp_view kept = trp_view_rows(matrix, 0, count);
    trp_view spare = trp_pass_floats(p, TRP_MIN(p->chunk, count), matrix.cols);
    for (int64_t row = 0; rows && row < count; row += p->chunk) { /* NULL if the GPU is full */
        trp_view to = trp_pass_chunk(p, kept, row), through = trp_view_rows(spare, 0, to.rows);
        TRP_RUN(p, gather, through, matrix, rows + row);
        TRP_RUN(p, gather, to, through, NULL);
    }
    return kept;
}

trp_view trp_pass_normed(const trp_pass *p, trp_view x, const trp_norm *norm)
{
    if (!norm->weight.data)
        return x;
    trp_view out = trp_view_rows(p->normed, 0, x.rows);
    TRP_RUN(p, norm, out, x, norm, false);
    return out;
}

typedef enum { ALL_REDUCE, ALL_GATHER, SEND, RECV } collective;

static int call(collective what, const trp_group *group, int peer, void *data, size_t bytes,
                trp_memory where, trp_error *err)
{
    switch (what) {
    case ALL_REDUCE:
        return trp_all_reduce(group, data, bytes / sizeof(float), where, err);
    case ALL_GATHER:
        return trp_all_gather(group, data, bytes / (size_t)group->size, where, err);
    case SEND:
        return trp_send(group, peer, data, bytes, where, err);
    default:
        return trp_recv(group, peer, data, bytes, where, err);
    }
}

/* Host memory goes over MPI, and GPU memory over NCCL. Without NCCL, as under --device auto, GPU
 * memory is staged through the host. Either way the device finishes its queued work first. */
static void communicate(trp_pass *p, collective what, const trp_group *group, int peer,
                        trp_view matrix)
{
    size_t bytes = (size_t)(matrix.rows * matrix.cols) * sizeof(float);
    bool nccl = trp_group_has_nccl(group), staged = !nccl && p->model->backend != &trp_backend_cpu;
    if (group->size == 1 || !bytes)
        return;
    if (staged && bytes > p->staging_bytes)
        p->staging = trp_arena_alloc(p->arena, p->staging_bytes = bytes, 1);
    void *data = staged ? p->staging : matrix.data;
    if (trp_pass_download(p, data, matrix.data, staged && what != RECV ? bytes : 0) < 0)
        return;
    p->rc = call(what, group, peer, data, bytes, nccl ? TRP_GPU_MEMORY : TRP_HOST_MEMORY, p->err);
    if (staged && what != SEND)
        TRP_RUN(p, upload, matrix.data, data, bytes);
}

void trp_pass_all_reduce(trp_pass *p, const trp_group *group, trp_view matrix)
{
    communicate(p, ALL_REDUCE, group, 0, matrix);
}

void trp_pass_all_gather(trp_pass *p, const trp_group *group, trp_view matrix)
{
    communicate(p, ALL_GATHER, group, 0, matrix);
}

void trp_pass_send(trp_pass *p, const trp_group *group, int peer, trp_view matrix)
{
    communicate(p, SEND, group, peer, matrix);
}

void trp_pass_recv(trp_pass *p, const trp_group *group, int peer, trp_view matrix)
{
    communicate(p, RECV, group, peer, matrix);
}
