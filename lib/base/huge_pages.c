#include "base/huge_pages.h"

#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/memory.h"

enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20, LARGE = HUGE_PAGE / 4 };

/* The pointer to free is kept just before the table. */
void *trp_huge_alloc(size_t bytes)
{
    size_t align = bytes >= LARGE ? HUGE_PAGE : CACHE_LINE, units = (bytes + align - 1) / align;
    char *memory = trp_alloc(units + 1, align), *table = memory + align - (uintptr_t)memory % align;
    if (align == HUGE_PAGE)
        madvise(table, units * align, MADV_HUGEPAGE);
    memcpy(table - sizeof memory, &memory, sizeof memory);
    return table;
}

void trp_huge_free(void *table)
{
    if (table)
        free(((void **)table)[-1]);
}
