/* Memory for hash tables, whose random accesses would miss the TLB in small pages. */
#pragma once

#include <stddef.h>

/* Zeroed, and aligned to a cache line. If it is large, it lies in huge pages, which cost nothing
 * until they are touched. Running out of memory is as in memory.h. */
void *trp_huge_alloc(size_t bytes) __attribute__((returns_nonnull));
/* table may be NULL. */
void trp_huge_free(void *table);
