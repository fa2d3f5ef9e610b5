#include "model/tensor_finder.h"

#include <stdlib.h>

#include "base/notice.h"
#include "model/names.h"
#include "record/tensor_name.h"

typedef struct trp_parameter {
    const char *name; /* the tensor's, without the parts that wrappers add */
    const trp_tensor *tensor;
    bool used;
} parameter;

static int by_name(const void *name, const void *item)
{
    return strcmp(name, ((const parameter *)item)->name);
}

/* Of tensors that differ only in their wrappers, the least wrapped comes first. */
static int by_name_then_wrapping(const void *a, const void *b)
{
    const parameter *x = a, *y = b;
    int order = strcmp(x->name, y->name);
    return order ? order : TRP_ORDER(strlen(x->tensor->name), strlen(y->tensor->name));
}

static parameter *list_parameters(const trp_record *checkpoint, trp_arena *arena)
{
    parameter *list = trp_arena_alloc(arena, checkpoint->count, sizeof *list);
    for (size_t i = 0; i < checkpoint->count; i++) {
        const trp_tensor *tensor = &checkpoint->tensors[i];
        list[i] = (parameter){.name = trp_name_unwrapped(tensor->name, arena), .tensor = tensor};
    }
    qsort(list, checkpoint->count, sizeof *list, by_name_then_wrapping);
    return list;
}

trp_tensor_finder trp_tensor_finder_new(const trp_model_spec *spec, const trp_record *checkpoint,
                                        trp_arena *scratch, trp_error *err)
{
    return (trp_tensor_finder){.spec = spec,
                               .layout = spec->layout,
                               .parameters = list_parameters(checkpoint, scratch),
                               .count = checkpoint->count,
                               .scratch = scratch,
                               .err = err};
}

static const char *next_name(const trp_tensor_finder *f, const char **names)
{
    return trp_layout_next_name(names, f->layer, f->scratch);
}

static const char *tensor_name(const trp_tensor_finder *f, const char *module, const char *kind)
{
    return trp_layout_tensor_name(module, kind, f->scratch);
}

/* Marks the tensor as used. NULL if there is none. */
static const trp_tensor *lookup(const trp_tensor_finder *f, const char *prefix, const char *name)
{
    name = trp_arena_printf(f->scratch, "%s%s", prefix, name);
    parameter *found = bsearch(name, f->parameters, f->count, sizeof *found, by_name);
    if (!found)
        return NULL;
    while (found > f->parameters && !by_name(name, found - 1))
        found--;
    found->used = true;
    return found->tensor;
}

/* Tries every spelling, so that none counts as unused. */
const trp_tensor *trp_find_tensor(const trp_tensor_finder *f, const char *modules, const char *kind)
{
    /* TensorFlow's names for a norm's parameters live on in BERT and ESM files. */
    const char *kinds[] = {kind, trp_same(kind, "bias") ? "beta" : "gamma"};
    const trp_tensor *first = NULL;
    while (modules) {
        const char *module = next_name(f, &modules);
        for (size_t i = 0; i < TRP_COUNT(kinds); i++) {
            const char *name = tensor_name(f, module, kinds[i]), *prefixes = f->layout->prefix;
            for (bool more = true; more;) {
                more = prefixes != NULL;
                const trp_tensor *found = lookup(f, more ? next_name(f, &prefixes) : "", name);
                first = first ? first : found;
            }
        }
    }
    return first;
}

static int fail_missing(const trp_tensor_finder *f, const char *module, const char *kind)
{
    const char *name = tensor_name(f, next_name(f, &module), kind);
    return trp_fail(f->err,
                    "the checkpoint has no tensor %s, which a %s model with this config.json needs "
                    "to predict tokens; is it whole, and saved with its language-model head?",
                    name, f->spec->model_type);
}

const trp_tensor *trp_find_shaped(trp_tensor_finder *f, const char *module, const char *kind,
                                  const trp_tensor *expected)
{
    if (!module || f->rc < 0)
        return NULL;
    const trp_tensor *t = trp_find_tensor(f, module, kind);
    if (!t)
        f->rc = fail_missing(f, module, kind);
    else if (!trp_tensor_same_shape(t, expected))
        f->rc = trp_fail(
            f->err, "%s is %s, but config.json makes it %s; do the two belong together?", t->name,
            trp_tensor_shape_text(t, f->scratch), trp_tensor_shape_text(expected, f->scratch));
    else if (t->dtype < TRP_F16 || t->dtype > TRP_F32)
        f->rc = trp_fail(f->err, "%s is %s; save the model in F32, BF16 or F16", t->name,
                         trp_dtype_name(t->dtype));
    return f->rc < 0 ? NULL : t;
}

void trp_warn_of_unused_tensors(const trp_tensor_finder *f)
{
    /* Buffers, heads for other tasks, and Transformer Engine's FP8 scales. */
    static const char *const harmless[] = {
        "inv_freq",        "position_ids",         "token_type_ids", ".attn.bias",
        ".attention.bias", "masked_bias",          "pooler.",        "seq_relationship.",
        "contact_head.",   "position_embeddings.", "_extra_state"};
    const char *name = NULL;
    size_t count = 0;
    for (size_t t = f->count; t--;) {
        bool unused = !f->parameters[t].used && !trp_name_is_for_images(f->parameters[t].name);
        for (size_t i = 0; i < TRP_COUNT(harmless); i++)
            unused &= !strstr(f->parameters[t].name, harmless[i]);
        if (unused)
            name = f->parameters[t].tensor->name, count++;
    }
    if (count)
        trp_notice_once(
            "tensors that a %s model with this config.json does not use: %zu, such as %s",
            f->spec->model_type, count, name);
}
