/* The grammar of scan_ints in kernel.h, on bit masks. A block begins with an item of a JSON array,
 * and bit i of each mask stands for its byte i. */
#pragma once

#include <stdint.h>

typedef struct {
    uint64_t digit, zero, comma, space, minus;
} trp_item_classes;

/* The lowest bit set is a byte of the first item that scan_ints does not take. */
static inline uint64_t trp_item_faults(trp_item_classes c)
{
    /* Where a space, a minus and a first digit may stand. */
    uint64_t item = c.comma << 1 | 1;
    uint64_t number = (item & ~c.space) | c.space << 1;
    uint64_t first = (number & ~c.minus) | c.minus << 1;
    uint64_t two = c.digit & c.digit >> 1, four = two & two >> 2, eight = four & four >> 4;
    return ~(c.digit | c.comma | c.space | c.minus) | (c.space & ~item) | (c.minus & ~number) |
           (first & ~c.digit) | (first & c.zero & two) | eight;
}
