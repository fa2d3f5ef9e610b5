/* Read-only mappings of files, kept in a trp_buf in the order in which they were made. */
#pragma once

#include <stdbool.h>

#include "base/memory.h"

typedef struct {
    char *data;
    size_t size;
    size_t released; /* bytes from the start */
} trp_mapping;

static inline bool trp_mapping_holds(const trp_mapping *map, const void *data)
{
    return (uintptr_t)data - (uintptr_t)map->data < map->size;
}

/* Pages that were read count as this process's memory. This gives up those well before upto, which
 * the mapping holds. If they are read after all, they come back from the page cache. */
void trp_mapping_release(trp_mapping *map, const void *upto);

/* The same for the mapping in a list that holds upto. Those before it are unmapped and removed. */
void trp_mappings_release(trp_buf *maps, const void *upto);
/* Unmaps all, and frees the list. */
void trp_mappings_free(trp_buf *maps);
