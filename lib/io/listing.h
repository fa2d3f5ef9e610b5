/* Questions about the names of files, answered from one listing of each folder.
 *
 * Finding a token file's sidecars takes dozens of such questions, each a round trip on a network
 * file system. So whoever opens many files turns the cache on. For the main thread only. */
#pragma once

#include "base/memory.h"

/* Between these calls, a folder is read once, and changes to it go unseen. Outside them, every
 * question goes to the file system. */
void trp_listing_cache_start(void);
void trp_listing_cache_stop(void);

/* Whether there is anything of this name, even a broken link. */
bool trp_listing_has(const char *path);

/* As trp_path_link_target. */
const char *trp_listing_link_target(const char *path, trp_arena *arena);

/* Appends the paths that match a shell's pattern, in which a part ** stands for any number of
 * folders. A relative pattern starts at folder, which is empty or ends with a slash. The cache must
 * be on. */
void trp_listing_glob(const char *folder, const char *pattern, trp_strings *paths,
                      trp_arena *arena);
