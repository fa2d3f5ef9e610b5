#include "model/layout.h"

#include <inttypes.h>

const char *trp_layout_next_name(const char **names, int64_t layer, trp_arena *arena)
{
    const char *name = *names;
    int length = (int)strcspn(name, "|"), before = (int)strcspn(name, "#|");
    *names = name[length] ? name + length + 1 : NULL;
    if (before == length)
        return trp_arena_copy(arena, name, (size_t)length);
    return trp_arena_printf(arena, "%.*s%" PRId64 "%.*s", before, name, layer, length - before - 1,
                            name + before + 1);
}

const char *trp_layout_tensor_name(const char *module, const char *kind, trp_arena *arena)
{
    const char *dot = !*kind || trp_ends_with(module, "_") ? "" : ".";
    return trp_arena_printf(arena, "%s%s%s", module, dot, kind);
}
