/* Files that are one JSON document, such as a model's index. */
#pragma once

#include <cjson/cJSON.h>

#include "base/memory.h"

/* Gives the file's object, for cJSON_Delete. Errors name the file. */
TRP_CHECKED int trp_json_load(const char *path, cJSON **object, trp_error *err);

const char *trp_path_join(const char *folder, const char *name, trp_arena *arena);
