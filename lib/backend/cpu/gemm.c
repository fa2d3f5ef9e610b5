#include "backend/cpu/gemm.h"

#include <dnnl.h>
#include <dnnl_debug.h>
#include <sched.h>

/* oneDNN asks OpenMP how many threads the calling thread may start. A build on TBB has no such
 * function, and there nested work shares TBB's threads. */
extern void omp_set_num_threads(int threads) __attribute__((weak));

static void disable_openmp(void)
{
    if (omp_set_num_threads)
        omp_set_num_threads(1);
}

/* Under OMP_PROC_BIND or OMP_PLACES, libgomp ties the process to one place as it loads, which would
 * leave our pool one core. So the affinity is saved before any library starts, and restored after.
 */
static cpu_set_t initial_affinity[8];

static void save_affinity(void)
{
    sched_getaffinity(0, sizeof initial_affinity, initial_affinity);
}

__attribute__((used, section(".preinit_array"))) static void (*const first)(void) = save_affinity;

__attribute__((constructor)) static void restore_affinity(void)
{
    sched_setaffinity(0, sizeof initial_affinity, initial_affinity);
}

enum { A, B, C, SCRATCH, OPERANDS };

typedef struct {
    trp_gemm_shape shape;
    dnnl_primitive_t primitive;
    dnnl_exec_arg_t args[OPERANDS];
    size_t scratch_size;
} compiled;

#define TRY(call) (gemm->status = gemm->status ? gemm->status : (int)(call))

typedef dnnl_memory_desc_t layout; /* a struct in oneDNN 2, a handle in 3 */

#if DNNL_VERSION_MAJOR >= 3
#define LAYOUT(l) (l)
#define make_layout dnnl_memory_desc_create_with_strides
#define free_layout dnnl_memory_desc_destroy
#define append_sum(ops) dnnl_post_ops_append_sum(ops, 1, 0, dnnl_data_type_undef)

static dnnl_status_t describe(dnnl_primitive_desc_t *desc, const layout *l, dnnl_engine_t engine,
                              const_dnnl_primitive_attr_t attr)
{
    return dnnl_matmul_primitive_desc_create(desc, engine, l[A], l[B], NULL, l[C], attr);
}
#else
#define LAYOUT(l) (&(l))
#define make_layout dnnl_memory_desc_init_by_strides
#define free_layout(l) (void)(l)
#define append_sum(ops) dnnl_post_ops_append_sum(ops, 1)

static dnnl_status_t describe(dnnl_primitive_desc_t *desc, const layout *l, dnnl_engine_t engine,
                              const_dnnl_primitive_attr_t attr)
{
    dnnl_matmul_desc_t op;
    dnnl_status_t status = dnnl_matmul_desc_init(&op, &l[A], &l[B], NULL, &l[C]);
    return status ? status : dnnl_primitive_desc_create(desc, &op, attr, engine, NULL);
}
#endif

/* We give oneDNN its scratchpad: its own would belong to one system thread, but the pool's thread
 * ids move between those. */
static void compile(trp_gemm *gemm, compiled *c)
{
    static const int roles[] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD};
    trp_gemm_shape s = c->shape;
    dnnl_data_type_t type = s.dtype == TRP_BF16 ? dnnl_bf16 : dnnl_f32;
    layout layouts[3] = {0};
    dnnl_primitive_attr_t attr = NULL;
    dnnl_post_ops_t ops = NULL;
    dnnl_primitive_desc_t desc = NULL;
    if (!gemm->engine) {
        TRY(dnnl_engine_create(&gemm->engine, dnnl_cpu, 0));
        TRY(dnnl_stream_create(&gemm->stream, gemm->engine, dnnl_stream_default_flags));
    }
    TRY(make_layout(&layouts[A], 2, (dnnl_dims_t){s.m, s.k}, type, (dnnl_dims_t){s.k, 1}));
    TRY(make_layout(&layouts[B], 2, (dnnl_dims_t){s.k, s.n}, type,
                    s.transposed ? (dnnl_dims_t){1, s.k} : (dnnl_dims_t){s.n, 1}));
    TRY(make_layout(&layouts[C], 2, (dnnl_dims_t){s.m, s.n}, dnnl_f32, (dnnl_dims_t){s.n, 1}));
    TRY(dnnl_primitive_attr_create(&attr));
    TRY(dnnl_primitive_attr_set_scratchpad_mode(attr, dnnl_scratchpad_mode_user));
    /* ONEDNN_DEFAULT_FPMATH_MODE would otherwise let float32 be rounded to bfloat16. */
    TRY(dnnl_primitive_attr_set_fpmath_mode(attr, dnnl_fpmath_mode_strict));
    if (s.add) {
        TRY(dnnl_post_ops_create(&ops));
        TRY(append_sum(ops));
        TRY(dnnl_primitive_attr_set_post_ops(attr, ops));
    }
    TRY(describe(&desc, layouts, gemm->engine, attr));
    TRY(dnnl_primitive_create(&c->primitive, desc));
    for (int i = A; i <= SCRATCH && !gemm->status; i++) {
        const void *of = i == SCRATCH
                             ? dnnl_primitive_desc_query_md(desc, dnnl_query_scratchpad_md, 0)
                             : LAYOUT(layouts[i]);
        c->args[i].arg = roles[i];
        c->scratch_size = dnnl_memory_desc_get_size(of);
        TRY(dnnl_memory_create(&c->args[i].memory, of, gemm->engine, DNNL_MEMORY_NONE));
    }
    dnnl_primitive_desc_destroy(desc);
    dnnl_post_ops_destroy(ops);
    dnnl_primitive_attr_destroy(attr);
    for (int i = A; i <= C; i++)
        free_layout(layouts[i]);
}

void trp_gemm_run(trp_gemm *gemm, trp_gemm_shape shape, const void *a, const void *b, float *c)
{
    disable_openmp();
    size_t i = 0, count = TRP_LENGTH(gemm->primitives, compiled);
    while (i < count &&
           memcmp(&TRP_ITEMS(gemm->primitives, compiled)[i].shape, &shape, sizeof shape))
        i++;
    if (i == count) {
        compiled fresh = {shape};
        compile(gemm, &fresh);
        trp_buf_add(&gemm->primitives, &fresh, sizeof fresh);
    }
    compiled *found = &TRP_ITEMS(gemm->primitives, compiled)[i];
    char *scratch = trp_buf_room(&gemm->scratch, found->scratch_size + 64);
    void *data[] = {(void *)a, (void *)b, c, scratch + -(uintptr_t)scratch % 64};
    int operands = found->scratch_size ? OPERANDS : SCRATCH;
    for (int k = 0; k < operands; k++)
        TRY(dnnl_memory_set_data_handle(found->args[k].memory, data[k]));
    TRY(dnnl_primitive_execute(found->primitive, gemm->stream, operands, found->args));
    TRY(dnnl_stream_wait(gemm->stream));
}

void trp_gemm_strided(trp_gemm *gemm, trp_gemm_shape s, float scale, const float *a,
                      int64_t a_stride, const float *b, int64_t b_stride, float *c,
                      int64_t c_stride)
{
    disable_openmp();
    TRY(dnnl_sgemm('N', s.transposed ? 'T' : 'N', s.m, s.n, s.k, scale, a, a_stride, b, b_stride,
                   s.add, c, c_stride));
}

void trp_gemm_panel(trp_gemm *gemm, const trp_panel_product *p)
{
    bool transposed = p->a_step != 1;
    disable_openmp();
    TRY(dnnl_sgemm(transposed ? 'T' : 'N', 'N', (int64_t)p->rows, (int64_t)p->cols,
                   (int64_t)p->depth, 1, p->a,
                   (int64_t)(transposed ? p->a_step : TRP_MAX(p->a_stride, p->depth)), p->b,
                   (int64_t)trp_kernel->panel_width, p->add, p->c, (int64_t)p->c_stride));
}

/* Small integers, whose products and sums are exact. */
static bool self_test(trp_gemm *gemm, int16_t transposed)
{
    enum { M = 32, N = 40, K = 24 };
    float a[M * K], b[K * N], c[M * N], want[M * N];
    uint16_t short_a[M * K], short_b[K * N];
    for (int i = 0; i < K * N; i++)
        b[i] = a[i % (M * K)] = (float)(i * i % 23 - 11);
    trp_kernel->to_bf16(short_a, a, TRP_COUNT(a));
    trp_kernel->to_bf16(short_b, b, TRP_COUNT(b));
    for (int16_t add = 0; add < 2; add++) {
        trp_gemm_run(gemm, (trp_gemm_shape){M, N, K, TRP_BF16, transposed, add}, short_a, short_b,
                     c);
        trp_gemm_run(gemm, (trp_gemm_shape){M, N, K, TRP_F32, transposed, add}, a, b, want);
    }
    bool same = !gemm->status;
    for (int i = 0; same && i < M * N; i++)
        same = c[i] == want[i];
    return same;
}

bool trp_gemm_has_bf16(void)
{
    /* Other AVX-512 CPUs accept bfloat16 too, but emulate it more slowly than they do float32. */
    unsigned needed = dnnl_cpu_isa_avx512_core_bf16;
    if (((unsigned)dnnl_get_effective_cpu_isa() & needed) != needed)
        return false;
    trp_gemm gemm = {0};
    bool good = self_test(&gemm, false) && self_test(&gemm, true);
    trp_gemm_free(&gemm);
    return good;
}

int trp_gemm_check(const trp_gemm *gemm, trp_error *err)
{
    if (gemm->status)
        return trp_fail(err, "oneDNN failed: %s", dnnl_status2str((dnnl_status_t)gemm->status));
    return 0;
}

void trp_gemm_free(trp_gemm *gemm)
{
    for (size_t i = 0; i < TRP_LENGTH(gemm->primitives, compiled); i++) {
        compiled *c = &TRP_ITEMS(gemm->primitives, compiled)[i];
        for (int k = 0; k < OPERANDS; k++)
            dnnl_memory_destroy(c->args[k].memory);
        dnnl_primitive_destroy(c->primitive);
    }
    if (gemm->stream)
        dnnl_stream_destroy(gemm->stream);
    if (gemm->engine)
        dnnl_engine_destroy(gemm->engine);
    trp_buf_free(&gemm->primitives);
    trp_buf_free(&gemm->scratch);
}
