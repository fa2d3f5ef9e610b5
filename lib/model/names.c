#include "model/names.h"

#include "model/layout.h"
#include "record/tensor_name.h"

static const char *without_prefix(const trp_weight_layout *layout, const char *name,
                                  trp_arena *arena)
{
    size_t longest = 0;
    for (const char *prefixes = layout->prefix; prefixes;) {
        const char *prefix = trp_layout_next_name(&prefixes, 0, arena);
        if (!strncmp(name, prefix, strlen(prefix)))
            longest = TRP_MAX(longest, strlen(prefix));
    }
    return name + longest;
}

/* Whether name is the weight or bias of one of the alternatives in modules, in the first layer. */
static bool is_of(const char *name, const char *modules, const char *kind, trp_arena *arena)
{
    while (modules)
        if (trp_same(name,
                     trp_layout_tensor_name(trp_layout_next_name(&modules, 0, arena), kind, arena)))
            return true;
    return false;
}

typedef struct {
    const char *canonical, *modules, *kind;
} role;

enum { ROLES = 3 };

static role role_at(const trp_weight_layout *layout, int index)
{
    const role roles[ROLES] = {{TRP_EMBEDDING_WEIGHT, layout->embed_tokens, "weight"},
                               {TRP_HEAD_WEIGHT, layout->lm_head, "weight"},
                               {TRP_HEAD_BIAS, layout->lm_head_bias, "bias"}};
    return roles[index];
}

const char *trp_name_canonical(const trp_model_spec *spec, const char *name, trp_arena *arena)
{
    name = without_prefix(spec->layout, trp_name_unwrapped(name, arena), arena);
    const char *dot = strrchr(name, '.');
    if (trp_same(dot, ".gamma") || trp_same(dot, ".beta"))
        name = trp_arena_printf(arena, "%.*s.%s", (int)(dot - name), name,
                                trp_same(dot, ".beta") ? "bias" : "weight");
    for (int i = 0; i < ROLES; i++) {
        role r = role_at(spec->layout, i);
        if (is_of(name, r.modules, r.kind, arena))
            return r.canonical;
    }
    return name;
}

const char *trp_name_in_layout(const trp_model_spec *spec, const char *canonical, trp_arena *arena)
{
    for (int i = 0; i < ROLES; i++) {
        role r = role_at(spec->layout, i);
        if (r.modules && trp_same(canonical, r.canonical))
            return trp_layout_tensor_name(trp_layout_next_name(&r.modules, 0, arena), r.kind,
                                          arena);
    }
    return canonical;
}

bool trp_name_is_for_images(const char *name)
{
    return strstr(name, "vision_tower.") || strstr(name, "multi_modal_projector.");
}

bool trp_name_is_first_o_proj(const trp_model_spec *spec, const char *name, trp_arena *arena)
{
    const trp_weight_layout *layouts[] = {spec->layout, spec->other_layout};
    for (size_t i = 0; i < TRP_COUNT(layouts); i++)
        if (layouts[i] &&
            is_of(without_prefix(layouts[i], name, arena), layouts[i]->o_proj, "weight", arena))
            return true;
    return false;
}
