/* The names of Megatron's pair of files, PREFIX.bin and PREFIX.idx. */
#pragma once

#include "base/memory.h"

/* The name with this ending, given either file or their prefix. */
const char *trp_megatron_name(const char *path, const char *ending, trp_arena *arena);
/* Whether path is no file itself, but path.idx is one. */
bool trp_megatron_is_prefix(const char *path);

/* For a symbolic link to one file of a pair, that file, unless the other lies beside the link too.
 * Else path. */
const char *trp_megatron_follow_link(const char *path, trp_arena *arena);

/* The length of the prefix in either name of a pair. */
size_t trp_megatron_stem(const char *path);
