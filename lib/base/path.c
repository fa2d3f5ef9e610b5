#include "base/path.h"

#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

bool trp_path_is_folder(const char *path)
{
    struct stat status;
    return !trp_same(path, "-") && stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool trp_path_is_file(const char *path)
{
    struct stat status;
    return !trp_same(path, "-") && stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

const char *trp_path_join(const char *folder, const char *name, trp_arena *arena)
{
    return trp_arena_printf(arena, "%s%s%s", folder, trp_ends_with(folder, "/") ? "" : "/", name);
}

const char *trp_path_folder(const char *path, trp_arena *arena)
{
    return dirname(trp_arena_text(arena, path));
}

const char *trp_path_full(const char *path, trp_arena *arena)
{
    char folder[PATH_MAX];
    return realpath(trp_path_folder(path, arena), folder)
               ? trp_path_join(folder, basename(trp_arena_text(arena, path)), arena)
               : path;
}

const char *trp_path_link_target(const char *path, trp_arena *arena)
{
    char target[PATH_MAX];
    ssize_t size = trp_path_descriptor(path) < 0 ? readlink(path, target, sizeof target) : -1;
    if (size <= 0 || access(path, F_OK) < 0) /* access fails for a loop of links */
        return NULL;
    const char *name = trp_arena_copy(arena, target, (size_t)size);
    return *name == '/' ? name : trp_path_join(trp_path_folder(path, arena), name, arena);
}

int trp_path_descriptor(const char *path)
{
    static const char *const standard[] = {"/dev/stdin", "/dev/stdout", "/dev/stderr", NULL};
    if (strncmp(path, "/dev/fd/", 8) != 0)
        return trp_choice(standard, path);
    char *end;
    long fd = strtol(path + 8, &end, 10);
    return end > path + 8 && !*end && fd >= 0 && fd <= INT_MAX ? (int)fd : -1;
}
