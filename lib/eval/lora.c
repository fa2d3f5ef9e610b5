#include "eval/lora.h"

#include <stdlib.h>

#include "backend/cpu/gemm.h"
#include "base/pool.h"
#include "model/layout.h"
#include "model/names.h"
#include "record/tensor_name.h"

/* What a tensor of the adapter is, in the order in which they are applied. */
typedef enum {
    BASE_TENSOR,  /* loaded into the base model's own, and so into any that is tied to that */
    SAVED_TENSOR, /* of a module's trained copy, which is tied to nothing */
    LORA_A,
    LORA_B,
} entry_kind;

typedef struct {
    const trp_tensor *tensor;
    entry_kind kind;
    const char *module; /* for LORA_A and LORA_B */
    const char *target; /* the canonical name of the tensor that it changes */
    bool embedding;     /* B A is [hidden, vocabulary] */
} entry;

typedef struct {
    const trp_adapter *adapter;
    trp_model_spec *spec;
    trp_record weights; /* under canonical names */
    entry *entries;
    size_t count;
    trp_arena *arena;
} merger;

static entry parse_entry(const merger *m, const trp_tensor *tensor)
{
    static const char prefix[] = "base_model.model.";
    static const struct {
        const char *ending;
        entry_kind kind;
        bool embedding;
    } factors[] = {{".lora_A.weight", LORA_A},
                   {".lora_B.weight", LORA_B},
                   {".lora_embedding_A", LORA_A, true},
                   {".lora_embedding_B", LORA_B, true}};
    const char *name = trp_name_unwrapped(tensor->name, m->arena);
    name += strncmp(name, prefix, strlen(prefix)) ? 0 : strlen(prefix);
    entry e = {.tensor = tensor,
               .kind = trp_adapter_saves(m->adapter, name) ? SAVED_TENSOR : BASE_TENSOR};
    for (size_t i = 0; i < TRP_COUNT(factors) && !e.module; i++) {
        if (!trp_ends_with(name, factors[i].ending))
            continue;
        e.kind = factors[i].kind;
        e.embedding = factors[i].embedding;
        e.module = trp_arena_copy(m->arena, name, strlen(name) - strlen(factors[i].ending));
        name = trp_arena_printf(m->arena, "%s.weight", e.module);
    }
    /* peft's wrappers keep the module that they wrap, and its copy, under these names. */
    static const char *const inner[] = {".base_layer.", ".original_module.",
                                        ".modules_to_save.default.", ".modules_to_save."};
    for (size_t i = 0; i < TRP_COUNT(inner) && !e.module; i++) {
        const char *at = strstr(name, inner[i]);
        if (!at)
            continue;
        e.kind = strstr(inner[i], "modules_to_save") ? SAVED_TENSOR : BASE_TENSOR;
        name = trp_arena_printf(m->arena, "%.*s.%s", (int)(at - name), name, at + strlen(inner[i]));
    }
    e.target = trp_name_canonical(m->spec, name, m->arena);
    return e;
}

static const entry *find_entry(const merger *m, entry_kind kind, const char *target)
{
    for (const entry *e = m->entries; e < m->entries + m->count; e++)
        if (e->kind == kind && trp_same(e->target, target))
            return e;
    return NULL;
}

/* The other of the embedding and the head, if the two are tied; else NULL. */
static const char *twin_of(const merger *m, const char *target)
{
    if (!m->spec->tie_word_embeddings)
        return NULL;
    return trp_same(target, TRP_EMBEDDING_WEIGHT) ? TRP_HEAD_WEIGHT
           : trp_same(target, TRP_HEAD_WEIGHT)    ? TRP_EMBEDDING_WEIGHT
                                                  : NULL;
}

static void put(merger *m, const char *name, trp_tensor tensor)
{
    tensor.name = name;
    trp_record_put(&m->weights, tensor, m->arena);
}

/* Gives the base's tensors their canonical names, and a tied pair both of its own. */
static void list_base(merger *m, const trp_record *base)
{
    for (const trp_tensor *t = base->tensors; t < base->tensors + base->count; t++)
        put(m, trp_name_canonical(m->spec, t->name, m->arena), *t);
    const char *pair[] = {TRP_EMBEDDING_WEIGHT, TRP_HEAD_WEIGHT};
    for (size_t i = 0; m->spec->tie_word_embeddings && i < 2; i++)
        if (trp_record_find(&m->weights, pair[i]) && !trp_record_find(&m->weights, pair[1 - i]))
            put(m, pair[1 - i], *trp_record_find(&m->weights, pair[i]));
}

static bool is_real(const trp_tensor *t)
{
    return t->dtype >= TRP_F16 && t->dtype <= TRP_F32;
}

static int replace(merger *m, const entry *e, const trp_tensor *base, trp_error *err)
{
    trp_tensor resized = *base;
    if (trp_same(e->target, TRP_EMBEDDING_WEIGHT) || trp_same(e->target, TRP_HEAD_WEIGHT) ||
        trp_same(e->target, TRP_HEAD_BIAS))
        resized.shape[0] = e->tensor->shape[0];
    if (!trp_tensor_same_shape(e->tensor, &resized) || !trp_tensor_count(e->tensor) ||
        resized.shape[0] > INT32_MAX)
        return trp_fail(err, "%s is %s, but %s in the base model; is that the adapter's base?",
                        e->tensor->name, trp_tensor_shape_text(e->tensor, m->arena),
                        trp_tensor_shape_text(base, m->arena));
    if (resized.shape[0] != base->shape[0])
        m->spec->vocab_size = m->spec->padded_vocab_size = resized.shape[0];
    const char *twin = twin_of(m, e->target);
    put(m, e->target, *e->tensor);
    if (twin && e->kind == BASE_TENSOR)
        put(m, twin, *e->tensor);
    return 0;
}

enum { TASK_ROWS = 256 };

/* merged [rows, cols] = base + scale * left [rows, rank] right. */
typedef struct {
    const trp_tensor *base;
    const float *left, *right;
    bool right_transposed; /* right is stored as [cols, rank] */
    int64_t rank;
    float scale;
    float *merged;
    trp_gemm *gemms; /* one for each thread */
} update;

static void update_rows(void *context, size_t task, int thread_id)
{
    const update *u = context;
    int64_t first = (int64_t)task * TASK_ROWS, cols = u->base->shape[1];
    int64_t rows = TRP_MIN(TASK_ROWS, u->base->shape[0] - first);
    float *merged = u->merged + first * cols;
    trp_convert(merged, TRP_F32,
                (const char *)u->base->data +
                    (size_t)(first * cols) * trp_dtype_size(u->base->dtype),
                u->base->dtype, (size_t)(rows * cols));
    trp_gemm_shape shape = {rows, cols, u->rank, TRP_F32, u->right_transposed, .add = true};
    trp_gemm_strided(&u->gemms[thread_id], shape, u->scale, u->left + first * u->rank, u->rank,
                     u->right, u->right_transposed ? u->rank : cols, merged, cols);
}

static const float *transpose(const float *matrix, int64_t rows, int64_t cols, trp_arena *arena)
{
    float *result = trp_arena_alloc(arena, (size_t)(rows * cols), sizeof *result);
    for (int64_t r = 0; r < rows; r++)
        for (int64_t c = 0; c < cols; c++)
            result[c * rows + r] = matrix[r * cols + c];
    return result;
}

/* Adds scale * B A to the weight, or its transpose. */
static int add_product(trp_tensor *weight, const trp_tensor *a, const trp_tensor *b, float scale,
                       bool transposed, trp_arena *arena, trp_error *err)
{
    trp_arena scratch = {0};
    trp_tensor base = *weight;
    const float *a_values = trp_tensor_as(a, TRP_F32, &scratch);
    const float *b_values = trp_tensor_as(b, TRP_F32, &scratch);
    size_t threads = (size_t)trp_pool_threads();
    weight->dtype = TRP_F32;
    update u = {.base = &base,
                .left =
                    transposed ? transpose(a_values, a->shape[0], a->shape[1], &scratch) : b_values,
                .right = transposed ? b_values : a_values,
                .right_transposed = transposed,
                .rank = a->shape[0],
                .scale = scale,
                .merged = trp_tensor_alloc(weight, arena),
                .gemms = trp_arena_zeroed(&scratch, threads, sizeof(trp_gemm))};
    trp_pool_run((size_t)trp_divide_up(base.shape[0], TASK_ROWS), update_rows, &u);
    int rc = 0;
    for (size_t i = 0; i < threads; trp_gemm_free(&u.gemms[i++]))
        rc = rc < 0 ? rc : trp_gemm_check(&u.gemms[i], err);
    trp_arena_free(&scratch);
    return rc;
}

static int merge_pair(merger *m, const entry *e, trp_tensor *weight, trp_error *err)
{
    const trp_tensor *a = e->tensor, *b = find_entry(m, LORA_B, e->target)->tensor;
    bool transposed =
        e->embedding || (m->spec->layout->transposed && !trp_same(e->target, TRP_HEAD_WEIGHT));
    /* Transformer Engine's fused modules hand LoRA their input from before the norm. */
    if (strstr(e->module, ".layernorm_"))
        return trp_fail(err, "LoRA on %s, which begins with a norm, is not implemented", e->module);
    if (a->ndim != 2 || b->ndim != 2 || weight->ndim != 2 || !trp_tensor_count(a) ||
        !trp_tensor_count(b) || a->shape[0] != b->shape[1] ||
        b->shape[0] != weight->shape[transposed] || a->shape[1] != weight->shape[!transposed])
        return trp_fail(err,
                        "%s has A of %s and B of %s, which do not fit the base model's %s; is that "
                        "the adapter's base?",
                        e->module, trp_tensor_shape_text(a, m->arena),
                        trp_tensor_shape_text(b, m->arena),
                        trp_tensor_shape_text(weight, m->arena));
    double rank = trp_adapter_rank(m->adapter, e->module);
    if (rank != (double)a->shape[0])
        return trp_fail(err, "%s is %s, but adapter_config.json gives it a rank of %g", a->name,
                        trp_tensor_shape_text(a, m->arena), rank);
    if (!is_real(weight))
        return trp_fail(err, "the base model has %s in %s, not in F32, BF16 or F16", e->module,
                        trp_dtype_name(weight->dtype));
    return add_product(weight, a, b, (float)trp_adapter_scale(m->adapter, e->module), transposed,
                       m->arena, err);
}

static int apply(merger *m, const entry *e, trp_error *err)
{
    const char *name = e->tensor->name;
    trp_tensor *base = trp_record_find(&m->weights, e->target);
    if (!base)
        return trp_fail(err,
                        "%s belongs to no tensor of the %s base model; is that the adapter's base, "
                        "and was the adapter trained to predict tokens?",
                        name, m->spec->model_type);
    if (!is_real(e->tensor))
        return trp_fail(err, "%s is %s; save the adapter in F32, BF16 or F16", name,
                        trp_dtype_name(e->tensor->dtype));
    if (!e->module)
        return replace(m, e, base, err);
    const entry *first = find_entry(m, e->kind, e->target);
    if (first != e)
        return trp_fail(err, "%s and %s are for the same tensor", first->tensor->name, name);
    if (!find_entry(m, e->kind == LORA_A ? LORA_B : LORA_A, e->target))
        return trp_fail(err, "%s lacks its other factor", name);
    return e->kind == LORA_A ? merge_pair(m, e, base, err) : 0;
}

int trp_lora_merge(trp_record *weights, trp_model_spec *spec, const trp_adapter *adapter,
                   trp_arena *arena, trp_error *err)
{
    const trp_record *saved = &adapter->checkpoint.weights;
    merger m = {.adapter = adapter,
                .spec = spec,
                .entries = trp_arena_alloc(arena, saved->count, sizeof(entry)),
                .arena = arena};
    list_base(&m, weights);
    for (const trp_tensor *t = saved->tensors; t < saved->tensors + saved->count; t++)
        if (!trp_name_is_for_images(t->name))
            m.entries[m.count++] = parse_entry(&m, t);
    for (entry_kind kind = BASE_TENSOR; kind <= LORA_B; kind++)
        for (const entry *e = m.entries; e < m.entries + m.count; e++)
            if (e->kind == kind && apply(&m, e, err) < 0)
                return -1;
    *weights = m.weights;
    for (trp_tensor *t = weights->tensors; t < weights->tensors + weights->count; t++)
        t->name = trp_name_in_layout(spec, t->name, arena);
    return 0;
}
