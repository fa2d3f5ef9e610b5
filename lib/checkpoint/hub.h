/* Models in the local Hugging Face cache, by their hub names: openai-community/gpt2, or with a
 * branch, tag or commit, EleutherAI/pythia-14m@step1000. Nothing is downloaded. */
#pragma once

#include "base/memory.h"

/* The folder of the cached snapshot. Returns the pointer name itself if a file or folder has that
 * name, or if the cache has no such model. */
const char *trp_hub_resolve(const char *name, trp_arena *arena);

/* Ends the message of an error about name with the `hf download` line, if name is no file or folder
 * and may be a hub name. The cache may lack the model or only some of its files. Returns -1. */
int trp_hub_add_hint(const char *name, trp_error *err);
