/* The names of files. "-" stands for a standard stream. Results live in the arena. */
#pragma once

#include "base/memory.h"

/* What messages and reports call an input. */
static inline const char *trp_path_name(const char *path)
{
    return trp_same(path, "-") ? "stdin" : path;
}

bool trp_path_is_folder(const char *path);
/* Whether path names a regular file. False for "-". */
bool trp_path_is_file(const char *path);
const char *trp_path_join(const char *folder, const char *name, trp_arena *arena);
/* As dirname(3). */
const char *trp_path_folder(const char *path, trp_arena *arena);
/* The path with its folder resolved by realpath(3), or unchanged if that fails. The file need not
 * exist. */
const char *trp_path_full(const char *path, trp_arena *arena);
/* What a symbolic link names, which may be a link too. NULL if path is no link, or leads nowhere.
 */
const char *trp_path_link_target(const char *path, trp_arena *arena);
/* The descriptor that a name such as /dev/stdout or /dev/fd/3 stands for, or -1. */
int trp_path_descriptor(const char *path);
