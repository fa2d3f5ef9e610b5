/* The CRC-32 of zlib and gzip. */
#pragma once

#include <libdeflate.h>

#include "simd/kernel.h"

/* crc is that of the bytes before, or 0. data is not NULL. */
static inline uint32_t trp_crc32(uint32_t crc, const void *data, size_t size)
{
    char folded[TRP_CRC_FOLDED];
    size_t done = trp_kernel->fold_crc32(crc, data, size, folded);
    if (done)
        crc = libdeflate_crc32(UINT32_MAX, folded, sizeof folded);
    return libdeflate_crc32(crc, (const char *)data + done, size - done);
}
