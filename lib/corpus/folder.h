/* The files that the inputs of a command stand for, where an input may be a folder of shards. */
#pragma once

#include "base/memory.h"

/* Whether path is a folder, but not one that the datasets library saved. */
bool trp_folder_holds_shards(const char *path);

/* Iterates over inputs. In place of a folder come the data files in it and below it, in byte order
 * of their paths; a datasets folder counts as one file. */
typedef struct {
    trp_strings paths, listed; /* what is left of the inputs, and of the current folder */
    int flags;
    trp_arena arena;
} trp_inputs;

enum {
    TRP_INPUTS_MEGATRON = 1, /* x stands for x.bin and x.idx, even if there is a folder x */
    TRP_INPUTS_QUIET = 2,    /* no warnings, for a look ahead */
};

/* paths is borrowed. */
static inline trp_inputs trp_inputs_new(trp_strings paths, int flags)
{
    return (trp_inputs){.paths = paths, .flags = flags};
}

/* Returns 1 and a path that lasts until trp_inputs_free, or 0 at the end. Errors name their
 * file; a folder without data is one. */
TRP_CHECKED int trp_inputs_next(trp_inputs *inputs, const char **path, trp_error *err);
/* Lists the data files that a path, a folder or a shell's pattern stands for, in byte order. A
 * relative one starts at base, which is empty or ends with a slash. It is an error if there is
 * none. The cache of io/listing.h must be on. */
TRP_CHECKED int trp_inputs_match(const char *base, const char *pattern, trp_strings *files,
                                 trp_arena *arena, trp_error *err);
void trp_inputs_free(trp_inputs *inputs);
