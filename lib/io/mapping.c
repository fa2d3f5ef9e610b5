#include "io/mapping.h"

#include <sys/mman.h>

enum { RELEASE_STEP = 4 << 20 };

void trp_mapping_release(trp_mapping *map, const void *upto)
{
    size_t behind = (size_t)((const char *)upto - map->data) & -(size_t)RELEASE_STEP;
    if (behind <= map->released)
        return;
    /* A step too many, since reading a page also brings back those just before it. */
    size_t from = map->released ? map->released - RELEASE_STEP : 0;
    madvise(map->data + from, behind - from, MADV_DONTNEED);
    map->released = behind;
}

void trp_mappings_release(trp_buf *maps, const void *upto)
{
    trp_mapping *all = TRP_ITEMS(*maps, trp_mapping);
    size_t done = 0;
    for (; !trp_mapping_holds(&all[done], upto); done++)
        munmap(all[done].data, all[done].size);
    trp_mapping_release(&all[done], upto);
    trp_buf_shift(maps, done * sizeof *all);
}

void trp_mappings_free(trp_buf *maps)
{
    const trp_mapping *all = TRP_ITEMS(*maps, trp_mapping);
    for (size_t i = 0; i < TRP_LENGTH(*maps, trp_mapping); i++)
        munmap(all[i].data, all[i].size);
    trp_buf_free(maps);
}
