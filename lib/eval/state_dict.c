#include "eval/state_dict.h"

#include "base/notice.h"
#include "checkpoint/embedding.h"
#include "checkpoint/torchtitan.h"
#include "model/names.h"
#include "record/tensor_name.h"

/* Where a model lies among a checkpoint's names, once their wrappers are dropped. */
typedef struct {
    const char *prefix; /* NULL if no model was found */
    bool torchtitan;
} location;

/* The model whose first o_proj has this name, under the shortest prefix that fits. */
static location locate(const char *name, const trp_model_spec *spec, trp_arena *arena)
{
    for (const char *rest = name; rest; rest = strchr(rest, '.'), rest += rest != NULL) {
        /* InternLM2 shares this name with torchtitan, and has its own layout. */
        bool own = trp_name_is_first_o_proj(spec, rest, arena);
        if (own || trp_torchtitan_is_first_o_proj(rest))
            return (location){trp_arena_copy(arena, name, (size_t)(rest - name)), !own};
    }
    return (location){0};
}

/* A model without a prefix wins over any other. */
static int find_model(location *model, const trp_record *saved, const trp_model_spec *spec,
                      trp_arena *arena, trp_error *err)
{
    const char *other = NULL;
    *model = (location){0};
    for (const trp_tensor *t = saved->tensors; t < saved->tensors + saved->count; t++) {
        if (!trp_ends_with(t->name, "weight") || trp_name_kind_of(t->name) == TRP_NAME_COPY)
            continue;
        location found = locate(trp_name_unwrapped(t->name, arena), spec, arena);
        if (!found.prefix || trp_same(found.prefix, model->prefix))
            continue;
        other = model->prefix;
        *model = found;
        if (!*found.prefix)
            return 0;
    }
    return other ? trp_fail(err, "it holds several models, under %s and %s; save the one alone",
                            other, model->prefix)
                 : 0;
}

static int refuse_names(const trp_record *saved, const trp_model_spec *spec, trp_error *err)
{
    const char *example = NULL;
    for (const trp_tensor *t = saved->tensors; t < saved->tensors + saved->count; t++) {
        if (trp_name_kind_of(t->name) == TRP_NAME_COPY)
            continue;
        if (strstr(t->name, "self_attention.linear_qkv.") ||
            (strstr(t->name, "encoder.layers.") && strstr(t->name, "attention.query_key_value.")))
            return trp_fail(err,
                            "%s is a name of Megatron's, under which the order of q and k depends "
                            "on how it was trained; export it for Hugging Face",
                            t->name);
        example = example ? example : t->name;
    }
    return trp_fail(err,
                    "its tensors%s%s%s do not have the names that transformers, Transformer Engine "
                    "or torchtitan gives a %s model; is the config this checkpoint's, and is the "
                    "checkpoint whole?",
                    example ? ", such as " : "", example ? example : "", example ? "," : "",
                    spec->model_type);
}

/* What trainers save beside a model that has no prefix. */
static bool is_trainer_state(const char *name)
{
    static const char *const keys[] = {"train_state.", "dataloader.", "lr_scheduler.", "rng_state"};
    for (size_t i = 0; i < TRP_COUNT(keys); i++)
        if (!strncmp(name, keys[i], strlen(keys[i])))
            return true;
    return trp_name_kind_of(name) == TRP_NAME_COPY;
}

int trp_state_dict_find(trp_record *weights, trp_checkpoint *checkpoint, const trp_model_spec *spec,
                        trp_error *err)
{
    const trp_record *saved = &checkpoint->weights;
    trp_arena *arena = &checkpoint->arena;
    location model;
    if (find_model(&model, saved, spec, arena, err) < 0)
        return -1;
    if (!model.prefix)
        return refuse_names(saved, spec, err);
    size_t length = strlen(model.prefix);
    const char *left_out = NULL;
    *weights = (trp_record){0};
    for (trp_tensor *t = saved->tensors; t < saved->tensors + saved->count; t++) {
        const char *name = trp_name_unwrapped(t->name, arena);
        if (is_trainer_state(name))
            continue;
        if (strncmp(name, model.prefix, length) != 0) {
            left_out = !left_out && trp_ends_with(name, ".weight") ? t->name : left_out;
            continue;
        }
        if (trp_checkpoint_gather(checkpoint, t, err) < 0)
            return -1;
        trp_tensor own = *t;
        own.name = length || model.torchtitan ? name + length : t->name;
        trp_record_append(weights, own, arena);
    }
    if (left_out)
        trp_notice("the model is read from the tensors under %s; others, such as %s, are not used",
                   model.prefix, left_out);
    trp_torchtitan_model shape = {spec->model_type, spec->num_heads, spec->num_kv_heads,
                                  spec->head_dim};
    return model.torchtitan ? trp_torchtitan_convert(weights, shape, arena, err) : 0;
}
