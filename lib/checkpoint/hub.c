#include "checkpoint/hub.h"

#include <ctype.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"

#define WORD "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

/* As Python's os.path.expanduser. */
static const char *expand_user(const char *path, trp_arena *arena)
{
    if (*path != '~')
        return path;
    size_t length = strcspn(path + 1, "/");
    const char *home = length ? NULL : getenv("HOME");
    if (!home) {
        const struct passwd *user =
            length ? getpwnam(trp_arena_copy(arena, path + 1, length)) : getpwuid(getuid());
        home = user ? user->pw_dir : NULL;
    }
    return home ? trp_arena_printf(arena, "%s%s", home, path + 1 + length) : path;
}

/* As Python's os.path.expandvars: $NAME and ${NAME}, where that variable is set. */
static const char *expand_variables(const char *path, trp_arena *arena)
{
    const char *done = "";
    for (const char *dollar; (dollar = strchr(path, '$'));) {
        bool braces = dollar[1] == '{';
        const char *name = dollar + 1 + braces, *end = name + strspn(name, WORD);
        const char *value = braces && *end != '}'
                                ? NULL
                                : getenv(trp_arena_copy(arena, name, (size_t)(end - name)));
        done = trp_arena_printf(arena, "%s%.*s%s", done, (int)(dollar - path), path,
                                value ? value : "$");
        path = value ? end + braces : dollar + 1;
    }
    return trp_arena_printf(arena, "%s%s", done, path);
}

static const char *cache_folder(trp_arena *arena)
{
    /* The first variable that is set decides, as in huggingface_hub. */
    static const char *const places[][2] = {{"HF_HUB_CACHE", ""},
                                            {"HUGGINGFACE_HUB_CACHE", ""},
                                            {"HF_HOME", "hub"},
                                            {"XDG_CACHE_HOME", "huggingface/hub"}};
    const char *folder = "~/.cache/huggingface/hub";
    for (size_t i = TRP_COUNT(places); i--;) {
        const char *value = getenv(places[i][0]);
        if (value)
            folder = *value ? trp_path_join(value, places[i][1], arena) : places[i][1];
    }
    return expand_variables(expand_user(folder, arena), arena);
}

typedef struct {
    const char *owner; /* NULL in an old name such as gpt2 */
    const char *model;
    const char *revision; /* or NULL */
} hub_name;

static bool is_name_part(const char *part)
{
    size_t length = strlen(part);
    return length && length <= 96 && strspn(part, WORD ".-") == length && strchr(WORD, *part) &&
           strchr(WORD, part[length - 1]) && !strstr(part, "--") && !strstr(part, "..");
}

/* False if name is that of a file or folder, or cannot be a hub name. */
static bool parse_name(const char *name, hub_name *parsed, trp_arena *arena)
{
    struct stat status;
    char *text = trp_arena_text(arena, name), *at = strchr(text, '@');
    if (at)
        *at = 0;
    char *slash = strchr(text, '/');
    if (slash)
        *slash = 0;
    *parsed = (hub_name){slash ? text : NULL, slash ? slash + 1 : text, at ? at + 1 : NULL};
    return lstat(name, &status) < 0 && is_name_part(text) && is_name_part(parsed->model) &&
           (!at || (at[1] && !strstr(at + 1, "..")));
}

/* The snapshot's folder, or NULL if the cache lacks it. refs/REVISION holds the commit of a branch
 * or a tag. */
static const char *find_snapshot(hub_name name, trp_arena *arena)
{
    const char *repo =
        trp_path_join(cache_folder(arena),
                      trp_arena_printf(arena, "models--%s%s%s", name.owner ? name.owner : "",
                                       name.owner ? "--" : "", name.model),
                      arena);
    const char *revision = name.revision ? name.revision : "main";
    char commit[128] = "";
    FILE *ref = fopen(trp_arena_printf(arena, "%s/refs/%s", repo, revision), "re");
    if (ref) {
        if (fgets(commit, sizeof commit, ref))
            commit[strspn(commit, WORD)] = 0;
        fclose(ref);
    }
    const char *snapshot =
        trp_arena_printf(arena, "%s/snapshots/%s", repo, *commit ? commit : revision);
    return trp_path_is_folder(snapshot) ? snapshot : NULL;
}

const char *trp_hub_resolve(const char *name, trp_arena *arena)
{
    hub_name parsed;
    const char *snapshot = parse_name(name, &parsed, arena) ? find_snapshot(parsed, arena) : NULL;
    return snapshot ? snapshot : name;
}

/* A missing file is likelier than a model where the name has an ending such as .json or .pt, and
 * either no owner or one that is a folder here. */
static bool looks_like_a_file(hub_name name)
{
    const char *dot = strrchr(name.model, '.');
    bool has_ending = dot && islower((uint8_t)dot[1]) && !strpbrk(dot, "-_");
    return has_ending && (!name.owner || trp_path_is_folder(name.owner));
}

int trp_hub_add_hint(const char *name, trp_error *err)
{
    trp_arena arena = {0};
    hub_name parsed;
    if (parse_name(name, &parsed, &arena)) {
        const char *cause = trp_arena_text(&arena, err->message);
        const char *command = trp_arena_printf(
            &arena, "hf download %.*s%s%s", (int)strcspn(name, "@"), name,
            parsed.revision ? " --revision " : "", parsed.revision ? parsed.revision : "");
        if (find_snapshot(parsed, &arena))
            trp_error_set(err, err->status, "%s; if the cache has only some of its files, run: %s",
                          cause, command);
        else if (!looks_like_a_file(parsed))
            trp_error_set(err, err->status,
                          "%s; it is not in the Hugging Face cache %s either; if it is a hub name, "
                          "run: %s",
                          cause, cache_folder(&arena), command);
    }
    trp_arena_free(&arena);
    return -1;
}
