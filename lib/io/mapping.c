#include "io/mapping.h"

#include <libdeflate.h>
#include <signal.h>
#include <sys/mman.h>

enum { RELEASE_STEP = 4 << 20, WATCHED = 4096 };

static uint32_t crc_of_end(const trp_mapping *map)
{
    return libdeflate_crc32(0, map->data + map->size - map->watched, map->watched);
}

trp_mapping trp_mapping_watch(char *data, size_t size)
{
    trp_mapping map = {data, size, .watched = TRP_MIN(size, WATCHED)};
    map.crc = crc_of_end(&map);
    return map;
}

void trp_mapping_close(const trp_mapping *map)
{
    if (crc_of_end(map) != map->crc)
        raise(SIGBUS);
    munmap(map->data, map->size);
}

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
        trp_mapping_close(&all[done]);
    trp_mapping_release(&all[done], upto);
    trp_buf_shift(maps, done * sizeof *all);
}

void trp_mappings_free(trp_buf *maps)
{
    const trp_mapping *all = TRP_ITEMS(*maps, trp_mapping);
    for (size_t i = 0; i < TRP_LENGTH(*maps, trp_mapping); i++)
        trp_mapping_close(&all[i]);
    trp_buf_free(maps);
}
